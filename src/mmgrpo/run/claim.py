"""One live run a folder.

A file lock settles it at once, and the kernel frees a dead run's. But a bucket mount has no locks, or locks that other
machines don't see. So the holder also rewrites a heartbeat, and a successor elsewhere waits to see it stand still.
"""

import errno
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mmgrpo.files import write_atomically

BEAT_SECONDS = 5.0
# Long enough for a few beats to pass through a mount's cache.
SILENT_SECONDS = 90.0
# Beyond any difference between two machines' clocks.
LONG_DEAD_SECONDS = 600
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


class Taken(Exception):
    """Its text names the holder's machine."""


class Claim:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._heartbeat = folder / ".heartbeat"
        self._stop = folder / ".stop"
        self._token = secrets.token_hex(8)
        self.lost = False
        """Set if this run was paused for so long that another took the folder."""
        self.stop_is_asked = False

    @contextmanager
    def held(self, say: Callable[[str], None] = lambda _: None) -> Iterator[None]:
        with self._locked() as lock_scope:
            self._wait_out_holder(lock_scope, say)
            self._beat(lock_scope)
            released = threading.Event()
            beating = threading.Thread(target=self._keep_beating, args=(lock_scope, released), daemon=True)
            beating.start()
            try:
                yield
            finally:
                released.set()
                beating.join(BEAT_SECONDS)
                with suppress(OSError):
                    if not self.lost:
                        self._heartbeat.unlink()
                        self._stop.unlink(missing_ok=True)

    def ask_holder_to_stop(self) -> None:
        """From any machine. It names the present holder, so that a later run is not stopped."""
        write_atomically(self._stop, str(self._read().get("token")))

    def holder_is_alive(self) -> bool:
        """Without waiting, and so trusting the holder's clock."""
        beat = self._read()
        if not beat.get("lock_scope") or beat["lock_scope"] != self._scope():
            return time.time() - float(beat.get("time", 0)) < SILENT_SECONDS
        try:
            with self._locked(shared=True):
                return False
        except Taken:
            return True

    @contextmanager
    def _locked(self, shared: bool = False) -> Iterator[str]:
        """Yields where the lock is seen: nowhere, if there is none."""
        import fcntl

        with (self._folder / ".lock").open("r" if shared else "a") as file:
            scope = self._scope()
            # Twice, since `mmgrpo status` holds it for an instant.
            for pause in (0.2, None):
                try:
                    fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                except BlockingIOError:
                    if pause is None:
                        raise Taken(self._read().get("host", "this machine")) from None
                    time.sleep(pause)
                    continue
                except OSError as error:
                    if error.errno not in NO_LOCKS:
                        raise
                    scope = ""
                break
            yield scope

    def _scope(self) -> str:
        """This kernel, and this mount of the folder."""
        with suppress(OSError):
            return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {self._folder.stat().st_dev}"
        return ""

    def _wait_out_holder(self, lock_scope: str, say: Callable[[str], None]) -> None:
        seen = self._read()
        if not seen or (lock_scope and seen.get("lock_scope") == lock_scope):
            return
        if time.time() - seen.get("time", 0) > LONG_DEAD_SECONDS:
            return
        say(f"Waiting up to {SILENT_SECONDS:g} s, to see whether the run on {seen.get('host')} is still alive")
        deadline = time.monotonic() + SILENT_SECONDS
        while time.monotonic() < deadline and self._heartbeat.exists():
            time.sleep(BEAT_SECONDS / 10)
            if self._read() not in (seen, {}):
                raise Taken(seen.get("host", "another machine"))

    def _keep_beating(self, lock_scope: str, released: threading.Event) -> None:
        while not released.wait(BEAT_SECONDS):
            if self._read().get("token", self._token) != self._token:
                self.lost = True
                return
            with suppress(OSError):  # a full disk is told by what matters more
                self._beat(lock_scope)
            with suppress(OSError):
                self.stop_is_asked |= self._stop.read_bytes() == self._token.encode()

    def _beat(self, lock_scope: str) -> None:
        beat = {"token": self._token, "host": socket.gethostname(), "lock_scope": lock_scope, "time": time.time()}
        write_atomically(self._heartbeat, json.dumps(beat))

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._heartbeat.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
