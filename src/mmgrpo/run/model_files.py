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

TINY_SOURCES = ("training/tiny/__main__.py", "training/tiny/architecture.py", "training/tiny/warm_up.py")
HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja"]


def fetch_model(model: str, logs: Path, say: Callable[[str], None]) -> Path:
    if model in TINY_MODELS:
        return _tiny_model(model, logs, say)
    if folder := model_folder(model):
        return folder
    say(f"Fetching {model}, unless it is cached. Progress: {logs / 'model.log'}")
    # In a child, since a signal can't interrupt the download's threads.
    _run("model download", [__name__, model], logs)
    return Path(snapshot_download(model, allow_patterns=HUB_FILES, local_files_only=True))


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
    log = logs / "model.log"
    with scratch_folder() as scratch, Child(name, module, log, stack_environment("cpu", scratch)) as child:
        if child.wait() != 0:
            raise child.death()


if __name__ == "__main__":
    snapshot_download(sys.argv[1], allow_patterns=HUB_FILES)
