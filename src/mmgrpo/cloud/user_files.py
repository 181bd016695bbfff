"""How the user's data, reward, agent and model reach a job, and where its run folder lies."""

import os
import re
import shutil
import subprocess
from pathlib import Path, PurePosixPath

from mmgrpo.cloud.job import STORAGE, Platform, Share
from mmgrpo.errors import InputError
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.paths import absolute_paths, hub_dataset, moved_paths
from mmgrpo.settings.schema import Settings

UPLOADS = PurePosixPath("/inputs")
PLAIN_PATH = re.compile(r"[\w./+@=-]+")


class UserFiles:
    def __init__(self, platform: Platform, storage_root: PurePosixPath) -> None:
        self._platform, self._root = platform, storage_root
        self._shares: dict[Path, PurePosixPath] = {}

    @property
    def shares(self) -> tuple[Share, ...]:
        return tuple(Share(*places) for places in self._shares.items())

    def as_the_job_sees(self, settings: Settings, name: str) -> Settings:
        local = dict(settings) | absolute_paths(dict(settings))
        moved = moved_paths(local, lambda path: path if hub_dataset(path) else self._reach(Path(path)))
        if not self.on_storage(settings.model) and (folder := model_folder(settings.model)):
            moved["model"] = self._reach(folder)
        return settings.model_copy(update={**moved, "run_dir": Path(self._run_dir(settings, name))})

    def on_storage(self, path: str | Path) -> bool:
        """Then only the job can see it."""
        return self._platform.local_files != "mount" and _normal(path).is_relative_to(STORAGE)

    def _run_dir(self, settings: Settings, name: str) -> PurePosixPath:
        run_dir = _normal(settings.run_dir)
        if settings.run_dir == Settings(device=settings.device).run_dir:
            return self._root / "runs" / name
        if run_dir.is_relative_to(self._root):
            return run_dir
        if run_dir.is_relative_to(here := _normal(Path.cwd())):
            return self._root / run_dir.relative_to(here)
        if self._platform.local_files == "mount":
            return run_dir
        raise InputError(
            f"The run folder {run_dir} would be lost with the job's machine.",
            f"Give a relative run_dir or one below {STORAGE}, or leave it unset.",
        )

    def _reach(self, path: Path) -> str:
        if self.on_storage(path):
            return str(_normal(path))
        if not os.path.exists(path):  # noqa: PTH110  Path.exists raises at a name that is too long
            elsewhere = f" For one on the job's storage, write {STORAGE}/…" * (self._platform.local_files != "mount")
            raise InputError(f"There is no {path}.", f"Correct the path.{elsewhere}")
        if self._platform.local_files == "refuse":
            raise InputError(
                f"{path} is on this machine, and a {self._platform.name} job can't reach it.",
                f"Copy it to the job's storage, with any pictures, and name it as {STORAGE}/{path.name}; "
                f"docs/cloud/{self._platform.name}.md shows how. Or use a Hub name.",
            )
        path = Path(os.path.normpath(path))
        # A table's pictures lie beside it.
        whole = path.is_dir() or (path.suffix == ".py" and self._platform.local_files == "upload")
        shared = path if whole else path.parent
        if self._platform.local_files == "mount":
            self._shares[shared] = _normal(shared)
            return str(path)
        _require_fit_to_upload(shared)
        remote = self._shares.setdefault(shared, UPLOADS / str(len(self._shares)) / shared.name)
        return str(remote / path.relative_to(shared))


def _normal(path: str | Path) -> PurePosixPath:
    return PurePosixPath(Path(os.path.normpath(path)).as_posix())


def _require_fit_to_upload(path: Path) -> None:
    instead = f"or copy it to the bucket and name it below {STORAGE}."
    if not PLAIN_PATH.fullmatch(path.as_posix()):
        cause = f"SkyPilot's uploads pass through a shell, and the path {str(path)!r} has more than letters and ./+@=-"
        raise InputError(f"{cause} in it.", f"Move it, {instead}")
    if not path.is_dir():
        return
    if Path.home().is_relative_to(path) or (path / ".env").exists():
        raise InputError(
            f"All of {path} would be uploaded, and it may hold secrets.",
            f"Give the data a folder of its own, {instead}",
        )
    if not (path / ".skyignore").exists() and (ignored := _ignored_by_git(path)):
        raise InputError(
            f"SkyPilot would leave out what git ignores in {path}, such as {ignored}.",
            f"Put an empty file named .skyignore there, {instead}",
        )


def _ignored_by_git(folder: Path) -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "-C", str(folder), "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"]
    listed = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
    return next((name for name in listed.splitlines() if "__pycache__" not in name), "")
