"""The settings that name the user's own files, and where those files are."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmgrpo.settings.reward_spec import with_files_moved

CIRCLES, CLUTTERED_CIRCLES = "circles", "cluttered-circles"
# The values of `data` whose images are drawn at start-up.
BUILT_IN_TASKS = (CIRCLES, CLUTTERED_CIRCLES)
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow")
HUB_DATASET = re.compile(r"(?P<prefix>hf://datasets/)?(?P<name>\w[\w.-]*/\w[\w.-]*)(?::(?P<subset>[^/:]+))?")


def hub_dataset(data: str) -> tuple[str, str | None] | None:
    """The name and subset in `owner/name:subset`, or None where `data` is a path, even a mistyped one."""
    if not (match := HUB_DATASET.fullmatch(data)):
        return None
    looks_local = Path(data.partition("/")[0]).exists() or data.lower().endswith(TABLE_SUFFIXES)
    return None if looks_local and not match["prefix"] else (match["name"], match["subset"])


def beside_recipe(values: Mapping[str, Any], recipe: Path) -> dict[str, Any]:
    """A path that leads nowhere from the working folder is tried from the recipe's own."""

    def find(path: str) -> str:
        candidates = (path, str(recipe.parent / path), str(recipe.parent / path.replace("\\", "/")))
        return next((candidate for candidate in candidates if os.path.lexists(candidate)), path)

    return {**values, **moved_paths(values, find)}


def absolute_paths(values: Mapping[str, Any]) -> dict[str, str]:
    """The changes after which the settings mean the same from any working folder."""
    return moved_paths(values, lambda path: path if hub_dataset(path) else str(_expanded(path).absolute()))


def _expanded(path: str) -> Path:
    with suppress(RuntimeError):  # no such user: then it is a name like any other
        return Path(path).expanduser()
    return Path(path)


def moved_paths(values: Mapping[str, Any], move: Callable[[str], str]) -> dict[str, str]:
    """The settings that name files, with `move` applied to each path and to each Hub dataset."""
    given = {name: value for name, value in values.items() if isinstance(value, str) and value}
    moved: dict[str, str] = {
        name: move(given[name])
        for name in ("data", "val_data")
        if name in given and given[name].lower() not in BUILT_IN_TASKS
    }
    with suppress(KeyError, ValueError):  # the settings' own check explains a bad one
        moved["reward"] = with_files_moved(given["reward"], move)
    file, _, name = given.get("agent", "").rpartition(":")
    if file.endswith(".py"):
        moved["agent"] = f"{move(file)}:{name}"
    return moved
