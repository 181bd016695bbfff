"""Bringing the model's files onto this machine."""

import hashlib
import sys
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download

from mmgrpo.files import cache_dir
from mmgrpo.run.environment import stack_environment
from mmgrpo.run.processes import Child, scratch_folder
from mmgrpo.settings.families import TINY_MODELS
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.pins import installed_version

TINY_SOURCES = tuple(f"training/tiny/{name}.py" for name in ("__main__", "architecture", "lessons", "warm_up"))
SMALL_FILES = ["*.json", "*.txt", "*.jinja"]
HUB_FILES = [*SMALL_FILES, "*.safetensors"]


def fetch_model(model: str, logs: Path, say: Callable[[str], None], weights: bool = True) -> Path:
    if model in TINY_MODELS:
        return _tiny_model(model, logs, say)
    if folder := model_folder(model):
        return folder
    patterns = HUB_FILES if weights else SMALL_FILES
    if weights:
        say(f"Fetching {model}, unless it is cached. Progress: {logs / 'model.log'}")
    # In a child, since a signal can't interrupt the download's threads.
    _run("model download", [__name__, model, *patterns], logs)
    return Path(snapshot_download(model, allow_patterns=patterns, local_files_only=True))


def _tiny_model(name: str, logs: Path, say: Callable[[str], None]) -> Path:
    # Keyed by the code that builds it, so that an upgrade never reuses a stale one.
    digest = hashlib.sha256(f"{installed_version('transformers')}".encode())
    for source in (*TINY_SOURCES, "data/circles.py"):
        digest.update(files("mmgrpo").joinpath(source).read_bytes())
    folder = cache_dir() / "models" / f"{name}-{digest.hexdigest()[:12]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            say(f"Building the {name} model. This happens once, and takes about a minute.")
            partial = Path(f"{folder}.partial")
            _run("tiny model's builder", ["mmgrpo.training.tiny", name, str(partial)], logs)
            partial.rename(folder)
    return folder


def _run(name: str, module: list[str], logs: Path) -> None:
    logs.mkdir(parents=True, exist_ok=True)
    log = logs / "model.log"
    with scratch_folder() as scratch, Child(name, module, log, stack_environment("cpu", scratch)) as child:
        if child.wait() != 0:
            raise child.death()


if __name__ == "__main__":
    snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:] or HUB_FILES)
