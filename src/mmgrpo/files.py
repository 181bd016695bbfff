"""Where caches live, and how a file is written so that readers see all of it or none."""

import errno
import os
import secrets
import shutil
from pathlib import Path

# How bucket mounts refuse a rename.
NO_RENAME = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "mmgrpo"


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
