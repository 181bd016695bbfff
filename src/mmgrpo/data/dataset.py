"""The user's data as samples, with the rows that could not become one."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmgrpo.data.image_cache import ImageCache
from mmgrpo.data.loading import Loaded, load_part
from mmgrpo.data.readers.source import find_parts
from mmgrpo.data.records import Fault, Part, Place
from mmgrpo.data.sample import Sample, Split
from mmgrpo.data.split_names import HELD_OUT, split_name
from mmgrpo.data.splits import USUAL_MOST_HELD_OUT, at_most, hold_out, split_roles
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import Settings

PROGRESS_SECONDS = 5
FAULTS_IN_AN_ERROR = 10
ALL_SPLITS = "all"
Say = Callable[[str], None]


@dataclass
class Dataset:
    samples: list[Sample] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    unused_faults: list[Fault] = field(default_factory=list)
    """In splits that a run does not read."""
    notes: list[str] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)
    """By sample id."""
    source_sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    newly_prepared: int = 0

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def count(self, split: Split) -> int:
        return sum(sample.split == split for sample in self.samples)

    def reject(self, cause_of: Callable[[Sample], str | None]) -> None:
        """Turn the samples for which there is a cause into faults."""
        kept = []
        for sample in self.samples:
            if cause := cause_of(sample):
                faults = self.unused_faults if sample.split == "test" else self.faults
                faults.append(Fault(self.places.get(sample.id, sample.id), cause))
            else:
                kept.append(sample)
        self.samples = kept

    def require_no_faults(self, settings: Settings) -> None:
        if self.faults and not settings.skip_bad_rows:
            count, shown = len(self.faults), self.faults[:FAULTS_IN_AN_ERROR]
            lines = [f"{count:,} bad row{'s' * (count > 1)} in {settings.data}:", *(f"  {fault}" for fault in shown)]
            raise InputError(
                "\n".join(lines), "Mend them, or set --skip-bad-rows. `mmgrpo data check` lists every one."
            )


def load_dataset(
    settings: Settings,
    grid_pixels: int,
    image_folder: Path,
    say: Say = lambda _: None,
    *,
    with_unused: bool = False,
    only_split: str | None = None,
) -> Dataset:
    """The rows that a run uses; `with_unused` adds the other splits as `test`. `only_split` gives one, as `val`."""
    dataset = Dataset()
    with ImageCache(image_folder, grid_pixels, settings.image_size**2) as cache:
        loader = _Loader(settings, cache, dataset, say)
        parts = find_parts(settings.data, settings, dataset.note)
        if only_split:
            chosen = {"val": _limited(loader.one_split(parts, only_split), settings.val_size)}
        else:
            chosen = loader.by_role(parts, with_unused)
        dataset.newly_prepared = cache.newly_prepared
    if not any(chosen.values()) and not dataset.faults:
        raise InputError(f"{settings.data} holds no rows.", "Give data with an image, a question and an answer a row.")
    paths: dict[str, Path] = {}
    roles = {id(row): split for split, rows in chosen.items() for row in rows}
    for row in loader.rows:
        if id(row) in roles:
            for image in row.images:
                if image.name not in paths:
                    paths[image.name] = image_folder / image.name
                    dataset.source_sizes[image.width, image.height] += 1
            content = {name: getattr(row, name) for name in ("id", "question", "answers", "prompt", "columns")}
            images = tuple(paths[image.name] for image in row.images)
            dataset.samples.append(Sample.model_validate(content | {"split": roles[id(row)], "images": images}))
            dataset.places[row.id] = row.place
    return dataset


class _Loader:
    def __init__(self, settings: Settings, cache: ImageCache, dataset: Dataset, say: Say) -> None:
        self._settings, self._cache, self._dataset, self._say = settings, cache, dataset, say
        self._said_at = time.monotonic()
        self.rows: list[Loaded] = []

    def by_role(self, parts: list[Part], with_unused: bool) -> dict[str, list[Loaded]]:
        settings, dataset = self._settings, self._dataset
        if _named_for_splits(parts):
            train_name, val_name = split_roles({part.split for part in parts if part.split}, settings)
            given = self._by_split(part for part in parts if part.split in (train_name, val_name))
            unused = [part for part in parts if part.split not in (train_name, val_name)]
            given |= self._by_split(unused if with_unused else (), dataset.unused_faults)
        else:
            given = self._by_split(parts, from_rows=True)
            train_name, val_name = split_roles(given, settings) if given else (None, None)
        train, val = given.pop(train_name or "", []), given.pop(val_name or "", [])
        if settings.val_data:
            val = self._from_val_data(settings.val_data)
        elif val_name and val_name != "val":
            dataset.note(f"The split {val_name} is used for validation.")
        elif not val_name:
            held = hold_out([row.images for row in train], settings.val_size)
            train, val = ([row for index, row in enumerate(train) if (index in held) is side] for side in (False, True))
        limited = {"train": settings.train_size, "val": settings.val_size or USUAL_MOST_HELD_OUT}
        chosen = {"train": _limited(train, limited["train"]), "val": _limited(val, limited["val"])}
        for split, rows in (("train", train), ("val", val)):
            if len(chosen[split]) < len(rows):
                dataset.note(f"{len(chosen[split]):,} of {len(rows):,} {split} rows are used; {split}_size sets that.")
        return chosen | {"test": [row for rows in given.values() for row in rows] if with_unused else []}

    def one_split(self, parts: list[Part], name: str) -> list[Loaded]:
        name, names = split_name(name), {part.split for part in parts if part.split}
        if named := _named_for_splits(parts):
            parts = [part for part in parts if name in (part.split, ALL_SPLITS)]
        given = self._by_split(parts, from_rows=not named)
        if name != ALL_SPLITS and name not in given and not self._dataset.faults:
            listed = ", ".join(sorted(names | set(given)))
            raise InputError(f"The data has no split {name}; it has: {listed}.", f"Choose one, or {ALL_SPLITS}.")
        return [row for split, rows in given.items() if name in (split, ALL_SPLITS) for row in rows]

    def _from_val_data(self, data: str) -> list[Loaded]:
        parts = find_parts(data, self._settings, self._dataset.note)
        names = {part.split for part in parts}
        wanted = self._settings.val_split or next((name for name in HELD_OUT if name in names), ALL_SPLITS)
        start = len(self.rows)
        rows = {id(row) for row in self.one_split(parts, wanted)}
        # Its files may be named like the others.
        self.rows[start:] = [replace(row, id=f"val:{row.id}") for row in self.rows[start:] if id(row) in rows]
        return self.rows[start:]

    def _by_split(
        self, parts: Iterable[Part], faults: list[Fault] | None = None, from_rows: bool = False
    ) -> dict[str, list[Loaded]]:
        faults = self._dataset.faults if faults is None else faults
        given: dict[str, list[Loaded]] = {}
        for part in parts:
            try:
                for row in load_part(part, self._settings, self._cache, lambda c: self._dataset.note(f"Columns: {c}.")):
                    if isinstance(row, Fault):
                        faults.append(row)
                    else:
                        given.setdefault((from_rows and row.split) or part.split or "train", []).append(row)
                        self.rows.append(row)
                    self._report_progress()
            except InputError as error:
                if faults is self._dataset.faults:
                    raise
                faults.append(Fault(part.name, error.cause))  # a test split often has no answers
        return given

    def _report_progress(self) -> None:
        if time.monotonic() - self._said_at > PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            self._say(f"Preparing the data: {len(self.rows):,} rows read, {self._cache.newly_prepared:,} new images")


def _named_for_splits(parts: list[Part]) -> bool:
    """Otherwise the rows' own `split` column has the say."""
    return len({part.split for part in parts}) > 1


def _limited(rows: list[Loaded], limit: int | None) -> list[Loaded]:
    return [rows[index] for index in at_most(range(len(rows)), [row.images for row in rows], limit)]
