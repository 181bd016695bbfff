"""CSV and TSV, as spreadsheets save them. Every cell stays text."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TextIO

from mmgrpo.data.limits import MAX_ROW_BYTES
from mmgrpo.data.readers.text import NOT_TEXT, TOO_LARGE, UNDECODED, lines_within_limit
from mmgrpo.data.records import Fault, Place, Record, column_key
from mmgrpo.errors import InputError

SEPARATORS = ",\t;|"
LINES_BEFORE_HEADER = 30
HEADER_CHARACTERS = 10_000


def read_delimited(file: TextIO, name: str, known_columns: Collection[str]) -> Iterator[Record | Fault]:
    csv.field_size_limit(MAX_ROW_BYTES)
    lines = _lines(file, name)
    head = list(itertools.islice(lines, LINES_BEFORE_HEADER))
    if not any(map(str.strip, head)):
        return
    above, separator = _find_header(head, known_columns)
    rest = itertools.chain(head[above + 1 :], lines)
    header = [cell.strip() for cell in _cells(head[above], separator)]
    if twice := [key for key, count in Counter(map(column_key, header)).items() if key and count > 1]:
        raise InputError(f"{name}, line {above + 1}: two columns are named {twice[0]}.", "Rename one of them.")
    reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=True)
    while True:
        first_line = above + 2 + reader.line_num
        place = Place(name, first_line)
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cause = f"its quotes don't pair up ({error}); quote the whole cell, and double each \" in it"
            if above + 1 + reader.line_num > first_line:  # it swallowed the rows below, which no skipping may hide
                raise InputError(f"{place}: {cause}.", "Mend that line.") from error
            yield Fault(place, cause)
            continue
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or stripped == header:
            continue
        if any(stripped[len(header) :]):
            yield Fault(place, f"it has {len(cells)} cells for {len(header)} columns; quote those with a {separator!r}")
        elif any(map(UNDECODED.search, cells)):
            yield Fault(place, NOT_TEXT)
        else:
            yield Record(place, {key: cell for key, cell in itertools.zip_longest(header, cells, fillvalue="") if key})


def _lines(file: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(lines_within_limit(file), start=1):
        if line is None:  # its quotes are lost with it, so the rows below can't be told apart
            raise InputError(f"{name}, line {number}: {TOO_LARGE}.", "Shorten or remove that line.")
        yield line


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True), [])


def _find_header(head: list[str], known_columns: Collection[str]) -> tuple[int, str]:
    """The first line that fills the table's width, unless one with more of the usual column names is there."""

    def likeness(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = candidate
        keys = set(map(column_key, _cells(head[index], separator))) - {""}
        known = len(keys & set(known_columns))
        # One such name proves little: it may be a title's, or an answer.
        return known if known > 1 else 0, min(len(keys), usual_width[separator]), -index

    def width(line: str, separator: str) -> int:
        return sum(bool(cell.strip()) for cell in _cells(line, separator))

    usual_width = {}
    for separator in SEPARATORS:
        widths = Counter(filter(None, (width(line, separator) for line in head)))
        usual_width[separator] = max(widths, key=lambda cells: (widths[cells], cells), default=0)
    return max(itertools.product(range(len(head)), SEPARATORS), key=likeness)
