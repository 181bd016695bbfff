"""JSON Lines and JSON. Numbers keep their spelling, since 1.50 may be the answer."""

import itertools
import json
import os
import re
from collections.abc import Generator, Iterator
from typing import Any, TextIO

from mmgrpo.data.limits import MAX_JSON_FILE_BYTES, MAX_ROW_BYTES, MB
from mmgrpo.data.readers.text import NOT_TEXT, TOO_LARGE, UNDECODED, lines_within_limit
from mmgrpo.data.records import Fault, Place, Record
from mmgrpo.data.split_names import known_split
from mmgrpo.errors import InputError

BETWEEN_VALUES = re.compile(r"[\s,:\ufeff]*")
# Under these, an object holds rows rather than a row's own list.
ROW_LISTS = ("data", "rows", "items", "records", "examples", "samples", "annotations")


class Spelled(float):
    """A number that prints as it was written."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


def _spelled(text: str) -> Spelled:
    number = Spelled(text)
    number.spelling = text
    return number


DECODER = json.JSONDecoder(parse_float=_spelled, strict=False)


def read_json_lines(file: TextIO, name: str) -> Iterator[Record | Fault]:
    start = file.read(MB).lstrip()
    file.seek(0)
    if start.startswith("[") or re.match(r"\{\s*\n", start):
        yield from read_json(file, name)  # an array, or indented objects, whatever the file is called
        return
    for number, line in enumerate(lines_within_limit(file), start=1):
        place = Place(name, number)
        if line is None:
            yield Fault(place, TOO_LARGE)
        elif line := line.strip().removesuffix(","):
            try:
                yield _record(place, DECODER.decode(line), line)
            except (ValueError, RecursionError) as error:
                yield Fault(place, f"it is not JSON ({_reason(error)})")


def read_json(file: TextIO, name: str) -> Iterator[Record | Fault]:
    """An array of rows, an object with such arrays under `data` or the splits' names, or rows one after another."""
    if os.fstat(file.fileno()).st_size > MAX_JSON_FILE_BYTES:
        raise InputError(f"{name} is over {MAX_JSON_FILE_BYTES // MB} MB.", "Save it as JSON Lines or Parquet.")
    walk = _Walk(file.read(), name)
    try:
        yield from walk.records()
    except (ValueError, RecursionError) as error:
        line = error.lineno if isinstance(error, json.JSONDecodeError) else walk.line()
        raise InputError(f"{name}, line {line}: it is not JSON ({_reason(error)}).", "Mend that line.") from error


class _Walk:
    """Decodes a row at a time, to know its line, and to hold no more than one."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._at = self._counted_to = 0
        self._line = 1
        self._rows = itertools.count(1)

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def records(self) -> Iterator[Record | Fault]:
        while character := self._peek():
            if character == "[":
                yield from self._array(None)
            elif character != "{" or not (yield from self._wrapped_arrays()):
                yield self._row(None)

    def _wrapped_arrays(self) -> Generator[Record | Fault, None, bool]:
        start, found = self._at, False
        self._at += 1
        while self._peek() != "}":
            key = str(self._value())
            split = known_split(key)
            if self._peek() == "[" and (split or key.lower() in ROW_LISTS) and self._holds_objects():
                found = True
                yield from self._array(split)
            else:
                self._value()
        self._at = self._at + 1 if found else start
        return found

    def _holds_objects(self) -> bool:
        return re.compile(r"\[\s*\{").match(self._text, self._at) is not None

    def _array(self, split: str | None) -> Iterator[Record | Fault]:
        self._at += 1
        while self._peek() != "]":
            yield self._row(split)
        self._at += 1

    def _row(self, split: str | None) -> Record | Fault:
        start, place = self._at, Place(self._name, self.line(), next(self._rows))
        value = self._value()
        if self._at - start > MAX_ROW_BYTES:
            return Fault(place, TOO_LARGE)
        return _record(place, value, self._text[start : self._at], split)

    def _value(self) -> Any:
        value, self._at = DECODER.raw_decode(self._text, self._at)
        return value

    def _peek(self) -> str:
        gap = BETWEEN_VALUES.match(self._text, self._at)
        assert gap is not None
        self._at = gap.end()
        return self._text[self._at : self._at + 1]


def _record(place: Place, value: Any, source: str, split: str | None = None) -> Record | Fault:
    if not source.isascii() and UNDECODED.search(source):
        return Fault(place, NOT_TEXT)
    if not isinstance(value, dict):
        return Fault(place, "it is not an object with named columns")
    return Record(place, value, split)


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:100]
