"""Runs one command, and ends all that it started when it ends: python -m ... COMMAND...

Ray and vLLM start processes that outlive their parents. As their subreaper, the keeper inherits those, so
its descendants are exactly the command's processes. It also ends them when its standard input closes,
which the kernel does for a supervisor that was killed.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.1
SHARED_MEMORY = "/dev/shm/"


def keep(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A scheduler may signal every process; the keeper has to outlive its charges.
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(signal_number, lambda *_: None)
    older_files = set(Path(SHARED_MEMORY).glob("*"))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    try:
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child.pid:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
        return 128 + signal.SIGKILL
    finally:
        for file in _end_descendants() - older_files:
            with suppress(OSError):
                file.unlink()


def _end_descendants() -> set[Path]:
    """Returns the shared-memory files that they had mapped, which a killed process can't remove."""
    mapped: set[Path] = set()
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(OSError):
                maps = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
                mapped |= {Path(line[line.index(SHARED_MEMORY) :]) for line in maps if f" {SHARED_MEMORY}" in line}
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    return mapped


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))
