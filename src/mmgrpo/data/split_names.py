"""The names that splits go by."""

import re
from pathlib import Path

USUAL_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "testmini": "testmini",
}
# In the order in which they are taken for validation.
HELD_OUT = ("val", "testmini", "test")


def known_split(name: str) -> str | None:
    return USUAL_NAMES.get(name.strip().lower())


def split_name(name: str) -> str:
    return known_split(name) or name.strip().lower()


def split_in_path(path: Path) -> str | None:
    """As in train/metadata.csv or data/val-00000-of-00002.parquet. The name nearest to the file counts."""
    words = re.findall(r"[a-z]+", str(path.with_suffix("")).lower())
    return next(filter(None, map(known_split, reversed(words))), None)
