"""Downloads a model's files, or builds a tiny model. As a program, it downloads: python -m ... MODEL PATTERN..."""

import argparse
import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import psutil
from filelock import FileLock
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import HfHubHTTPError

from mmgrpo.data.readers.hub_requests import (
    CACHED_ANSWER_SECONDS,
    WAITING,
    HubUnavailable,
    say_to_stderr,
    waiting_for_hub,
    why_refused,
)
from mmgrpo.errors import ExitCode, RunError
from mmgrpo.files import cache_dir
from mmgrpo.inputs.download_progress import DOWNLOADED, LoggedProgress, megabytes_in
from mmgrpo.inputs.hub_model import cached_folder
from mmgrpo.meter import Meter
from mmgrpo.models.registry import TINY_MODELS
from mmgrpo.processes.child import Child, scratch_folder
from mmgrpo.processes.environment import STACK_PYTHON, stack_environment
from mmgrpo.settings.installation import require_stack
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.pins import installed_version

TINY_MODULES = (
    *("__main__", "architecture", "lessons", "motion_lesson", "warm_up"),
    *("form_lessons", "form_warm_up", "zoom_lesson", "zoom_warm_up"),
)
TINY_SOURCES = tuple(f"tiny/{name}.py" for name in TINY_MODULES)
SMALL_FILES = ["*.json", "*.txt", "*.jinja"]
HUB_FILES = [*SMALL_FILES, "*.safetensors"]
DOWNLOAD_STALL_SECONDS = 600
BUILD_SECONDS = 1800
LOOK_SECONDS = 1
LAST_TRY_SECONDS = 60
GAVE_UP = "Gave up: "
# A child that has written this many bytes has made progress. Fewer may be only its log.
MORE_THAN_LOGGING = 100_000


def fetch_model(
    model: str,
    logs: Path,
    say: Callable[[str], None],
    weights: bool = True,
    stall_seconds: float | None = None,
    revision: str | None = None,
) -> Path:
    """Returns the folder of a tiny model, a local model or a Hub model, after building or downloading it if need be.

    Without `weights`, it downloads only the config and the tokenizer. The child's output goes into the folder `logs`.
    Raises a RunError if a download fails, or if it writes nothing or the Hub is down for `stall_seconds`.
    `revision` is a Hub model's branch, tag or commit.
    """
    if model in TINY_MODELS:
        return _tiny_model(model, logs, say)
    folder = model_folder(model)
    if folder:
        return folder
    patterns = HUB_FILES if weights else SMALL_FILES
    if weights:
        say(f"Fetching {model}, unless it is cached")
    # In a child, since a signal can't interrupt the download's threads.
    # It runs in this Python, so that one version of the Hub's client both writes the cache and reads it.
    in_this_python = {STACK_PYTHON: sys.executable}
    seconds = stall_seconds or DOWNLOAD_STALL_SECONDS
    command = [__name__, f"--seconds={seconds}", f"--revision={revision or ''}", model, *patterns]
    _run("model download", command, logs, seconds, in_this_python, say)
    return Path(snapshot_download(model, revision=revision, allow_patterns=patterns, local_files_only=True))


def _tiny_model(name: str, logs: Path, say: Callable[[str], None]) -> Path:
    # The folder's name hashes the code that builds the model, so that an upgrade never reuses a stale one.
    digest = hashlib.sha256(f"{installed_version('transformers', 'cpu')} {TINY_MODELS[name].tiny}".encode())
    for source in (*TINY_SOURCES, "data/circles.py", "data/clips.py", "episodes/zoom.py"):
        digest.update(files("mmgrpo").joinpath(source).read_bytes())
    folder = cache_dir() / "models" / f"{name}-{digest.hexdigest()[:12]}"
    if folder.exists():
        return folder
    if not (installed_version("torch", "cpu") and installed_version("transformers", "cpu")):
        require_stack()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            say(f"Building the {name} model. This happens once, and takes about a minute.")
            partial = Path(f"{folder}.partial")
            _run("tiny model's builder", ["mmgrpo.tiny", name, str(partial)], logs, BUILD_SECONDS, {}, say)
            partial.rename(folder)
    return folder


def _run(
    name: str,
    module: list[str],
    logs: Path,
    stall_seconds: float,
    variables: dict[str, str],
    say: Callable[[str], None],
) -> None:
    """Runs the module to its end, unless it writes nothing for `stall_seconds`. `say` is told of its waits."""
    logs.mkdir(parents=True, exist_ok=True)
    log = logs / "model.log"
    with (
        scratch_folder() as scratch,
        Child(name, module, log, stack_environment("cpu", scratch) | variables) as child,
        Meter("Downloading", "MB", say) as meter,
    ):
        bytes_at_last_progress = 0
        deadline = time.monotonic() + stall_seconds
        said = None
        while child.wait(LOOK_SECONDS) is None:
            waiting = _last_line_with(WAITING, child)
            if waiting and waiting != said:
                say(waiting)
                said = waiting
                # The child gives up by itself, and says why.
                deadline = time.monotonic() + stall_seconds + LAST_TRY_SECONDS
            downloaded = _last_line_with(DOWNLOADED, child)
            if downloaded:
                meter.show(*megabytes_in(downloaded))
            written = _bytes_written(child)
            # Where the kernel doesn't count the bytes, nothing is taken for a stall.
            if written is None or written > bytes_at_last_progress + MORE_THAN_LOGGING:
                bytes_at_last_progress = written or bytes_at_last_progress
                deadline = time.monotonic() + stall_seconds
            elif time.monotonic() > deadline:
                fix = f"Read {log} and start again. If it is only slow, raise `download` in deadlines."
                raise RunError(f"The {name} made no progress for {stall_seconds:g} s.", fix, "stall")
        if child.exit_code() != 0:
            raise _failure(child)


def _failure(child: Child) -> RunError:
    outage = _last_line_with(GAVE_UP, child)
    return HubUnavailable(outage.removeprefix(GAVE_UP)) if outage else child.death()


def _last_line_with(start: str, child: Child) -> str | None:
    """Returns the child's last output from `start` to the end of its line. A progress bar may stand before it."""
    lines = [line[line.index(start) :] for line in child.tail() if start in line]
    return lines[-1] if lines else None


def _bytes_written(child: Child) -> int | None:
    with suppress(psutil.Error, ValueError, RuntimeError, AttributeError):
        return sum(process.io_counters().write_chars for process in child.processes())
    return None


def _download(model: str, revision: str | None, patterns: list[str], seconds: float) -> None:
    """Waits up to `seconds` for a Hub that is busy or down, unless the cache has the files."""
    is_cached = cached_folder(model, revision, weights="*.safetensors" in patterns) is not None
    if not is_cached:
        with waiting_for_hub(model, seconds, say_to_stderr):
            snapshot_download(model, revision=revision, allow_patterns=patterns, tqdm_class=LoggedProgress)
    elif not constants.HF_HUB_OFFLINE:
        with suppress(HubUnavailable), waiting_for_hub(model, 0, say_to_stderr, CACHED_ANSWER_SECONDS):
            snapshot_download(model, revision=revision, allow_patterns=patterns)


def _main() -> ExitCode:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=DOWNLOAD_STALL_SECONDS)
    parser.add_argument("--revision")
    parser.add_argument("model")
    parser.add_argument("patterns", nargs="*", default=HUB_FILES)
    given = parser.parse_args()
    try:
        _download(given.model, given.revision or None, given.patterns, given.seconds)
    except HubUnavailable as error:
        say_to_stderr(f"{GAVE_UP}{error.cause}")
        return ExitCode.FAILED
    except HfHubHTTPError as error:
        say_to_stderr(f"Error: Can't get {given.model} from the Hugging Face Hub: {why_refused(error)}.")
        return ExitCode.BAD_INPUT
    return ExitCode.FINISHED


if __name__ == "__main__":
    sys.exit(_main())
