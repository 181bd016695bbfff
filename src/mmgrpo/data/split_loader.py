"""Loads the files of a dataset, and sorts their rows into training, validation and unused rows."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmgrpo.data.image_cache import ImageCache, Prepared
from mmgrpo.data.layout import LayoutFinder
from mmgrpo.data.loading import Loaded, load_rows
from mmgrpo.data.notes import file_notes, layout_notes
from mmgrpo.data.readers.source import find_parts
from mmgrpo.data.records import Fault, Part
from mmgrpo.data.sample import Split
from mmgrpo.data.split_names import HELD_OUT, split_name, unshared_split_words
from mmgrpo.data.splits import USUAL_MOST_HELD_OUT, at_most, hold_out, split_roles
from mmgrpo.data.text_only import without_lost_images
from mmgrpo.errors import InputError
from mmgrpo.meter import Meter
from mmgrpo.settings.schema import Settings
from mmgrpo.wording import Say

ALL_SPLITS = "all"
RowsBySplit = dict[str, list[Loaded]]


class SplitLoader:
    """Loads the data that the settings name. It collects the rows, the bad rows and the notes in its attributes."""

    def __init__(self, settings: Settings, cache: ImageCache, say: Say, asked_split: str | None = None) -> None:
        self.rows: list[Loaded] = []
        self.faults: list[Fault] = []
        self.unused_faults: list[Fault] = []
        self.notes: list[str] = []
        self._settings = settings
        self._cache = cache
        self._say = say
        self._parts = self._find_parts(settings.data_path)
        self._layouts = LayoutFinder(self._parts, settings, asked_split, say)

    def version(self, with_val_data: bool) -> str | None:
        """Returns text that differs whenever the tables do, or None if a part has no version. It reads no rows."""
        parts = [*self._parts, *self._val_parts] if with_val_data else self._parts
        if any(part.version is None for part in parts):
            return None
        return ascii([[(part.name, part.split, part.folders, part.version) for part in parts], self.notes])

    def load_for_training(self, with_unused: bool) -> dict[Split, list[Loaded]]:
        """Returns the training and the held-out rows, and `with_unused` the rows of other splits as `test`."""
        settings = self._settings
        given, train_name, val_name = self._load_given_splits(with_unused)
        train = given.pop(train_name or "", [])
        val = given.pop(val_name or "", [])
        if settings.val_data:
            val = self._load_val_data(settings.val_data)
        elif not val_name and settings.train_size == 0:  # It is a source that is only validated on.
            train, val = [], train
        elif not val_name:
            train, val = self._hold_out(train)
        elif val_name != "val":
            self.notes.append(f"The split {val_name!r} is held out for validation.")
        if given:
            self.notes.append(f"Splits that a run leaves alone: {', '.join(name[:60] for name in given)}.")
        return {
            "train": self._limited(train, "train", settings.train_size),
            "val": self._limited(val, "val", settings.val_size or USUAL_MOST_HELD_OUT),
            "test": [row for rows in given.values() for row in rows] if with_unused else [],
        }

    def load_one_split(self, name: str) -> dict[Split, list[Loaded]]:
        """Returns the rows of the named split, or of `all`, as the held-out rows."""
        return {"val": self._limited(self._load_split(self._parts, name), "val", self._settings.val_size)}

    @functools.cached_property
    def _val_parts(self) -> list[Part]:
        return self._find_parts(self._settings.val_data) if self._settings.val_data else []

    def _find_parts(self, data: str) -> list[Part]:
        """Returns the parts of a source. A split's name that is in every file's path decides no file's split."""
        parts = find_parts(data, self._settings, self.notes.append)
        files = [part for part in parts if part.split and part.folders]
        splits = {}
        for part, words in zip(files, unshared_split_words([Path(part.name) for part in files]), strict=True):
            if words:
                splits[id(part)] = words[-1]
            if len(set(words)) > 1:
                self.notes.append(
                    f"Warning: {part.name} is named for both {' and '.join(dict.fromkeys(words))}, and counts as "
                    f"{words[-1]}. Rename it if that is wrong."
                )
        return [replace(part, split=splits.get(id(part), part.split)) for part in parts]

    def _load_given_splits(self, with_unused: bool) -> tuple[RowsBySplit, str | None, str | None]:
        """Returns the rows by the data's own splits, and the names of the splits to train and to validate on."""
        if not _are_named_for_splits(self._parts):
            given = self._load(self._parts, use_row_splits=True)
            train_name, val_name = split_roles(given, self._settings) if given else (None, None)
            return given, train_name, val_name
        train_name, val_name = split_roles({part.split for part in self._parts if part.split}, self._settings)
        given = self._load([part for part in self._parts if part.split in (train_name, val_name)])
        for part in self._parts:
            if part.split in (train_name, val_name):
                continue
            if with_unused:
                self._load_unused(part, given)
            else:
                self.notes.append(f"Not read: {part.name}, since a run leaves the split {part.split} alone.")
        return given, train_name, val_name

    def _load_unused(self, part: Part, given: RowsBySplit) -> None:
        try:
            rows = self._load_part(part, self.unused_faults, use_row_splits=False)
        except InputError as error:  # A test split often has no answers.
            self.unused_faults.append(Fault(part.name, error.cause))
        else:
            given.setdefault(part.split or "train", []).extend(rows)

    def _load_split(self, parts: Sequence[Part], name: str) -> list[Loaded]:
        name = split_name(name)
        part_splits = {part.split for part in parts if part.split}
        if _are_named_for_splits(parts):
            given = self._load([part for part in parts if name in (part.split, ALL_SPLITS)])
        else:
            given = self._load(parts, use_row_splits=True)
        if name == ALL_SPLITS:
            return [row for rows in given.values() for row in rows]
        if name not in given and not self.faults:
            listed = ", ".join(sorted(part_splits | set(given)))
            raise InputError(f"The data has no split {name}; it has: {listed}.", f"Choose one, or {ALL_SPLITS}.")
        return given.get(name, [])

    def _load_val_data(self, data: str) -> list[Loaded]:
        parts = self._val_parts
        self._layouts.add_parts(parts)
        part_splits = {part.split for part in parts}
        wanted = self._settings.val_split or next((name for name in HELD_OUT if name in part_splits), ALL_SPLITS)
        self.notes.append(f"The held-out rows come from val_data, {data}:")
        start = len(self.rows)
        chosen = {id(row) for row in self._load_split(parts, wanted)}
        # Its files may have the same names as the training files, and ids must differ.
        self.rows[start:] = [replace(row, id=f"val:{row.id}") for row in self.rows[start:] if id(row) in chosen]
        return self.rows[start:]

    def _load(self, parts: Sequence[Part], use_row_splits: bool = False) -> RowsBySplit:
        given: RowsBySplit = {}
        for part in parts:
            for row in self._load_part(part, self.faults, use_row_splits):
                own_split = row.split if use_row_splits else None
                given.setdefault(own_split or part.split or "train", []).append(row)
        return given

    def _load_part(self, part: Part, faults: list[Fault], use_row_splits: bool) -> list[Loaded]:
        """Returns the part's good rows, and adds its bad rows to `faults`."""
        layout = self._layouts.layout_of(part)
        first_fault = len(faults)
        rows: list[Loaded] = []
        items = load_rows(part, layout.columns if layout else None, self._settings, self._cache, use_row_splits)
        with Meter(f"Preparing the data of {part.name}", "rows", self._say) as meter:
            for done, item in enumerate(items, 1):
                if isinstance(item, Fault):
                    faults.append(item)
                else:
                    rows.append(item)
                meter.show(done, layout.survey.row_count if layout else None)
        if not use_row_splits:
            rows = _without_held_out_rows(part, rows, faults)
        if layout and self._settings.text_only_rows == "auto":
            rows, warnings = without_lost_images(part, rows, layout.columns, faults)
            self.notes += warnings
        self.rows += rows
        self.notes += file_notes(part, rows, len(faults) - first_fault, use_row_splits)
        if layout:
            self.notes += layout_notes(layout, self._settings)
        return rows

    def _hold_out(self, rows: list[Loaded]) -> tuple[list[Loaded], list[Loaded]]:
        """Divides the rows into training and held-out rows."""
        held = hold_out([_identity(row) for row in rows], self._settings.val_size)
        if held:
            self.notes.append(f"No split is there for validation, so {len(held):,} of {len(rows):,} rows are held out.")
        train = [row for index, row in enumerate(rows) if index not in held]
        return train, [rows[index] for index in sorted(held)]

    def _limited(self, rows: list[Loaded], split: Split, limit: int | None) -> list[Loaded]:
        kept = at_most(range(len(rows)), [_identity(row) for row in rows], limit)
        if 0 < len(kept) < len(rows):
            self.notes.append(f"{len(kept):,} of {len(rows):,} {split} rows are used; {split}_size sets that.")
        return [rows[index] for index in kept]


def _identity(row: Loaded) -> tuple[Prepared, ...]:
    """Returns what decides the row's side of the split: its images, or without any, a stand-in made from its text."""
    if row.has_clip:  # Different clips may have a frame in common, and then share its file.
        return tuple(image._replace(name=image.picture.hex()) for image in row.images)
    if row.images:
        return row.images
    digest = hashlib.sha256(json.dumps([row.question, row.answers]).encode(errors="replace"))
    return (Prepared(digest.hexdigest(), digest.digest(), width=0, height=0),)


def _without_held_out_rows(part: Part, rows: list[Loaded], faults: list[Fault]) -> list[Loaded]:
    """Moves the rows that a training file itself sets apart as held out to `faults`, and returns the others.

    A Hub dataset's column is often left from an earlier division, and the user can't remove it, so it is passed over.
    """
    if part.split != "train" or not part.folders or not any(row.split == "train" for row in rows):
        return rows
    for row in rows:
        if row.split in HELD_OUT:
            cause = f"its split is {row.split}, but its file is named for train; move the row, or remove that column"
            faults.append(Fault(row.place, cause))
    return [row for row in rows if row.split not in HELD_OUT]


def _are_named_for_splits(parts: Sequence[Part]) -> bool:
    """Whether the parts' names decide the splits. If not, the rows' own split column does."""
    return len({part.split for part in parts}) > 1
