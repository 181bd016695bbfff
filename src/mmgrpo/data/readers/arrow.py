"""Parquet and Arrow, a few rows at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from mmgrpo.data.limits import MB
from mmgrpo.data.records import Place, Record
from mmgrpo.errors import InputError

ROWS_AT_A_TIME = 16


def read_arrow_file(path: Path, name: str) -> Iterator[Record]:
    try:
        if path.suffix.lower() == ".parquet":
            # With a buffer, it reads a page at a time rather than a row group with all its images.
            with pyarrow.parquet.ParquetFile(path, buffer_size=MB, pre_buffer=False) as file:
                yield from records_in(file.iter_batches(ROWS_AT_A_TIME, use_threads=False), file.schema_arrow, name)
        else:
            with pyarrow.ipc.open_stream(path) as stream:
                yield from records_in(stream, stream.schema, name)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"Can't read {path}: {str(error).splitlines()[0]}",
            "Download or write it again; a clone without Git LFS holds only pointers.",
        ) from error


def records_in(batches: Iterable[Any], schema: Any, name: str) -> Iterator[Record]:
    labels = _class_names(schema)
    rows = (row for batch in batches for row in _rows(batch))
    for number, row in enumerate(rows, start=1):
        for column, names in labels.items():
            if isinstance(index := row.get(column), int):
                row[column] = names[index] if 0 <= index < len(names) else None
        yield Record(Place(name, row=number), row)


def _rows(batch: Any) -> list[dict[str, Any]]:
    for index, field in enumerate(batch.schema):
        if pyarrow.types.is_float32(field.type):  # widened directly, 0.1 becomes 0.10000000149
            batch = batch.set_column(index, field.name, batch.column(index).cast("string").cast("float64"))
    return list(batch.to_pylist())


def _class_names(schema: Any) -> dict[str, list[str]]:
    """`datasets` stores a class label as its number, and the names beside the table."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {column: kind["names"] for column, kind in features.items() if isinstance(kind, dict) and "names" in kind}
