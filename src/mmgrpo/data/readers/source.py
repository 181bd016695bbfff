"""Finding the tables that a `data` setting names."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from mmgrpo.data.columns import known_columns
from mmgrpo.data.readers.delimited import read_delimited
from mmgrpo.data.readers.json_text import read_json, read_json_lines
from mmgrpo.data.readers.text import open_text
from mmgrpo.data.records import Fault, Part, Record
from mmgrpo.data.split_names import split_in_path
from mmgrpo.errors import InputError
from mmgrpo.settings.paths import TABLE_SUFFIXES, hub_dataset
from mmgrpo.settings.schema import Settings

FORMATS = "CSV, TSV, JSON Lines, JSON or Parquet"
NOT_ROWS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
FOLDER_DEPTH = 3
Note = Callable[[str], None]


def find_parts(data: str, settings: Settings, note: Note) -> list[Part]:
    if on_hub := hub_dataset(data):
        from mmgrpo.data.readers.hub import hub_parts

        return hub_parts(*on_hub)
    path = Path(data).expanduser().absolute()

    def part(file: Path, name: str, split: str | None) -> Part:
        read = functools.partial(_read, file, name, settings, note)
        root = path if path.is_dir() else file.parent
        # LLaVA's paths start in an image folder beside the file.
        return Part(name, split, read, tuple(dict.fromkeys([file.parent, root, root / "images"])))

    if path.is_dir():
        return [part(path / file, str(file), split_in_path(file)) for file in _tables_in(path, note)]
    if not path.is_file():
        raise InputError(
            f"There is no file or folder {path}.",
            "Check the path; in a container, put your files in ./data. A Hub dataset is named owner/name.",
        )
    if path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt", ".tab"):
        raise InputError(f"{path} is not {FORMATS}, by its name.", "Unpack it, or save it as one of those.")
    return [part(path, path.name, None)]


def _tables_in(folder: Path, note: Note) -> list[Path]:
    tables = sorted(Path(file).relative_to(folder) for file in _walk(str(folder), FOLDER_DEPTH))
    if not tables:
        raise InputError(
            f"{folder} holds no {FORMATS} file.",
            "Add a metadata.csv with the columns file_name, question and answer.",
        )
    chosen = [table for table in tables if table.stem.lower() == "metadata"] or tables
    chosen = [table for table in chosen if split_in_path(table)] or chosen
    if others := [table for table in tables if table not in chosen]:
        note(f"Not read, being neither a metadata file nor named for a split: {_listed(others)}.")
    for split in {split_in_path(table) for table in chosen}:
        same = [table for table in chosen if split_in_path(table) == split]
        if len({table.suffix.lower() for table in same}) > 1:
            raise InputError(
                f"{folder} holds tables of several formats, perhaps with the same rows: {_listed(same)}.",
                "Name the file to read, or move the others away.",
            )
    return chosen


def _walk(folder: str, depth: int) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "__", "~$")) or entry.name in NOT_ROWS:
                continue
            if entry.name.lower().endswith(TABLE_SUFFIXES) and entry.is_file():
                yield entry.path
            elif depth and entry.is_dir() and os.access(entry.path, os.R_OK):
                yield from _walk(entry.path, depth - 1)


def _listed(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:5])) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")


def _read(path: Path, name: str, settings: Settings, note: Note) -> Iterator[Record | Fault]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".arrow"):
        from mmgrpo.data.readers.arrow import read_arrow_file

        yield from read_arrow_file(path, name)
        return
    try:
        with open_text(path, settings.data_encoding, note) as file:
            if suffix == ".json":
                yield from read_json(file, name)
            elif suffix in (".jsonl", ".ndjson"):
                yield from read_json_lines(file, name)
            else:
                yield from read_delimited(file, name, known_columns(settings))
    except UnicodeError as error:
        raise InputError(f"Can't decode {path}: {error}.", "Save it as UTF-8, or set data_encoding.") from error
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.", "Make it readable.") from error
