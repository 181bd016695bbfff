"""Opening a text file in the encoding that it was saved in."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from mmgrpo.data.limits import MAX_ROW_BYTES, MB
from mmgrpo.errors import InputError

UNDECODED = re.compile("[\udc80-\udcff]")
# Western words have an accent here and there; other scripts fill whole words with such bytes.
OTHER_SCRIPT = re.compile("[\udc80-\udcff]{4}")
NOT_TEXT = "it holds bytes that are not text in the file's encoding; save the file as UTF-8, or set data_encoding"
TOO_LARGE = f"it is over the limit of {MAX_ROW_BYTES // MB} MB a row; keep images in files of their own"


def open_text(path: Path, encoding: str | None, note: Callable[[str], None]) -> TextIO:
    """Bytes that don't decode come through as lone surrogates, so that they spoil their own row alone."""
    return path.open(encoding=encoding or _encoding_of(path, note), errors="surrogateescape")


def lines_within_limit(file: TextIO) -> Iterator[str | None]:
    """None stands for a line that is too long."""
    while line := file.readline(MAX_ROW_BYTES):
        if line.endswith("\n") or len(line) < MAX_ROW_BYTES:
            yield line.lstrip("\ufeff")  # files that were joined have one each
            continue
        while (rest := file.readline(MB)) and not rest.endswith("\n"):
            pass
        yield None


def _encoding_of(path: Path, note: Callable[[str], None]) -> str:
    with path.open("rb") as file:
        if (encoding := json.detect_encoding(file.read(4))) != "utf-8":
            return encoding
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while (text := file.read(MB)).isascii() and text:
            pass
    if not UNDECODED.sub("", text).isascii() or not text:
        return "utf-8"
    if OTHER_SCRIPT.search(text):
        raise InputError(f"{path} is not UTF-8.", "Save it as UTF-8, or set data_encoding, such as cp1251 or gbk.")
    note(f"{path.name} is not UTF-8, and was read as Windows-1252. If its accents look wrong, set data_encoding.")
    return "cp1252"
