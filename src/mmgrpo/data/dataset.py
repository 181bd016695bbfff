"""The user's data as samples, with the bad rows and the notes on how it was read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmgrpo.data import memo
from mmgrpo.data.image_cache import ImageCache
from mmgrpo.data.loading import Loaded
from mmgrpo.data.notes import row_notes
from mmgrpo.data.records import Fault, Place
from mmgrpo.data.sample import Sample, Split
from mmgrpo.data.split_loader import ALL_SPLITS, SplitLoader
from mmgrpo.data.stamps import WatchedFiles
from mmgrpo.errors import InputError
from mmgrpo.settings.mixture import describe_data
from mmgrpo.settings.schema import Settings
from mmgrpo.wording import Say, counted

__all__ = ["ALL_SPLITS", "Dataset", "Say", "load_dataset"]

FAULTS_IN_AN_ERROR = 10


@dataclass
class Dataset:
    """The result of reading the user's data."""

    samples: list[Sample] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """The bad rows, each with its place and its cause."""
    unused_faults: list[Fault] = field(default_factory=list)
    """The bad rows of splits that a run does not read."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user about what was read, left out or guessed."""
    places: dict[str, Place] = field(default_factory=dict)
    """Where each sample was read, by its id."""
    source_sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many different images had each width and height before they were prepared."""
    newly_prepared: int = 0
    """How many images were not in the cache yet."""

    def note(self, text: str) -> None:
        """Adds a note, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)

    def count(self, split: Split) -> int:
        """Returns the number of samples in a split."""
        return sum(sample.split == split for sample in self.samples)

    def reject(self, cause_of: Callable[[Sample], str | None]) -> None:
        """Turns each sample for which `cause_of` returns a cause into a bad row."""
        kept = []
        for sample in self.samples:
            cause = cause_of(sample)
            if cause:
                faults = self.unused_faults if sample.split == "test" else self.faults
                faults.append(Fault(self.places.get(sample.id, sample.id), cause))
            else:
                kept.append(sample)
        self.samples = kept

    def require_no_faults(self, settings: Settings) -> None:
        """Raises `InputError` with the first bad rows, unless there are none or the settings skip them."""
        if not self.faults or settings.skip_bad_rows:
            return
        lines = [f"{counted(len(self.faults), 'bad row')} in {describe_data(settings.data)}:"]
        lines += [f"  {fault}" for fault in self.faults[:FAULTS_IN_AN_ERROR]]
        raise InputError("\n".join(lines), "Fix them, or set --skip-bad-rows. `mmgrpo data check` lists every one.")


def load_dataset(
    settings: Settings,
    grid_pixels: int,
    image_folder: Path,
    say: Say = lambda _: None,
    *,
    with_unused: bool = False,
    only_split: str | None = None,
) -> Dataset:
    """Reads the rows that a run uses, and prepares their images in `image_folder` for a grid of `grid_pixels`.

    `with_unused` adds the other splits as `test`. `only_split` reads that one split instead, as `val`.
    `say` is told the progress. Raises `InputError` if the data as a whole can't be read.
    While the settings, the tables and the images stay the same, it returns the result of the call before.
    """
    with ImageCache(image_folder, grid_pixels, settings.image_size**2) as cache:
        loader = SplitLoader(settings, cache, say, only_split)
        tables = loader.version(with_val_data=not only_split)
        work = f"load {(image_folder, grid_pixels, with_unused, only_split)!a}"
        saved = memo.Memo[tuple[WatchedFiles, Dataset]](image_folder / "rows", work, settings, tables or "")
        earlier = _if_unchanged(saved.load())
        if earlier:
            return earlier
        chosen = loader.load_one_split(only_split) if only_split else loader.load_for_training(with_unused)
    dataset = _dataset(loader, chosen, cache, settings)
    if tables and cache.watched.is_reliable and len(loader.rows) >= memo.FEWEST_ROWS:
        for sample in dataset.samples:
            for image in sample.images:
                cache.watched.add_own(image)
        saved.save((cache.watched, replace(dataset, newly_prepared=0)))
    return dataset


def _if_unchanged(saved: tuple[WatchedFiles, Dataset] | None) -> Dataset | None:
    if saved is None:
        return None
    images, dataset = saved
    return dataset if images.are_unchanged() else None


def _dataset(loader: SplitLoader, chosen: dict[Split, list[Loaded]], cache: ImageCache, settings: Settings) -> Dataset:
    dataset = Dataset(faults=loader.faults, unused_faults=loader.unused_faults, newly_prepared=cache.newly_prepared)
    if not any(chosen.values()) and not dataset.faults:
        raise InputError(f"{settings.data} holds no rows.", "Each row needs a question and an answer.")
    # The samples keep the order in which their rows were read.
    splits = {id(row): split for split, rows in chosen.items() for row in rows}
    rows = [row for row in loader.rows if id(row) in splits]
    images = {image.name: image for row in rows for image in row.images}
    dataset.source_sizes = Counter((image.width, image.height) for image in images.values())
    # Rows with the same image share one Path object, which saves memory.
    paths = {name: cache.folder / name for name in images}
    dataset.samples = [_sample(row, splits[id(row)], paths) for row in rows]
    dataset.places = {row.id: row.place for row in rows}
    dataset.notes = list(dict.fromkeys([*loader.notes, *row_notes(rows, settings), *cache.notes()]))
    return dataset


def _sample(row: Loaded, split: Split, paths: dict[str, Path]) -> Sample:
    return Sample(
        id=row.id,
        split=split,
        question=row.question,
        answers=row.answers,
        images=tuple(paths[image.name] for image in row.images),
        prompt=row.prompt,
        columns=row.columns,
        lettered_options=row.lettered_options,
        answer_as_written=row.answer_as_written,
        given_image_sizes=tuple((image.width, image.height) for image in row.images),
        originals=row.originals,
    )
