"""Where caches live, and how our files are read, and written so that readers see all of one or none."""

import errno
import json
import os
import re
import secrets
import shutil
from pathlib import Path

# How bucket mounts refuse a rename.
NO_RENAME = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "mmgrpo"


def read_saved_text(path: Path) -> str:
    """A file that we wrote, even after an editor has given it another Unicode encoding or other line ends."""
    content = path.read_bytes()
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), errors="replace"))


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        try:
            partial.replace(path)
        except OSError as error:
            if error.errno not in NO_RENAME:
                raise
            shutil.copyfile(partial, path)  # there, a file appears whole when it is closed
    finally:
        partial.unlink(missing_ok=True)
