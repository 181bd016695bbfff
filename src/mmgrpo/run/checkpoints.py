"""Checkpoints that are whole or absent.

verl writes shards in place, so a folder counts only once its seal lists every file with its size, and the
files agree. That holds on a bucket mount too, where the seal can arrive before the shards.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mmgrpo.files import write_atomically
from mmgrpo.run.metrics import Line

SEAL = "complete.json"
SHARDS = "actor"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    shards: Path
    metrics: Line
    """The step's own, in case the run ended before they reached metrics.jsonl."""


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path

    def newest_whole(self) -> Checkpoint | None:
        return next(filter(None, (_open(step, folder) for step, folder in self._newest_first())), None)

    def whole(self) -> list[Checkpoint]:
        """The newest first."""
        return list(filter(None, (_open(step, folder) for step, folder in self._newest_first())))

    def any_sealed(self) -> bool:
        return any((folder / SEAL).exists() for _, folder in self._newest_first())

    def broken(self) -> list[int]:
        """The steps whose files don't match their seal."""
        return [step for step, folder in self._newest_first() if (folder / SEAL).exists() and not _open(step, folder)]

    def remove_unsealed(self) -> None:
        """What a save that was cut short left. It may be what fills the disk."""
        for _, folder in self._newest_first():
            if not (folder / SEAL).exists():
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def writing(self, step: int, metrics: Line, keep: int) -> Iterator[Path]:
        """Yields the folder for the shards. Older checkpoints go only after this one is sealed."""
        folder = self.path / f"global_step_{step}"
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        yield folder / SHARDS
        sizes = {str(file.relative_to(folder)): _size_on_disk(file) for file in folder.rglob("*") if file.is_file()}
        write_atomically(folder / SEAL, json.dumps({"files": sizes, "metrics": metrics}))
        for other_step, other in self._newest_first():
            if keep and _open(other_step, other):
                keep -= 1
            else:
                shutil.rmtree(other)

    def _newest_first(self) -> list[tuple[int, Path]]:
        matches = ((re.fullmatch(r"global_step_(\d+)", path.name), path) for path in self.path.glob("*"))
        return sorted(((int(match[1]), path) for match, path in matches if match), reverse=True)


def _size_on_disk(file: Path) -> int:
    """Flushed first: after a power cut, a file can have its size and not its content."""
    with file.open("rb") as opened, suppress(OSError):
        os.fsync(opened.fileno())
    return file.stat().st_size


def _open(step: int, folder: Path) -> Checkpoint | None:
    try:
        seal = json.loads((folder / SEAL).read_bytes())
        whole = all((folder / name).stat().st_size == size for name, size in seal["files"].items())
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return Checkpoint(step, folder / SHARDS, seal["metrics"]) if whole else None
