"""Reading a part's rows, and preparing their images in parallel."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from mmgrpo.data.cells import plain
from mmgrpo.data.columns import ID_NAMES, Columns, choose_columns, keyed
from mmgrpo.data.image_cache import ImageCache, Prepared
from mmgrpo.data.image_source import locate
from mmgrpo.data.records import BadRow, Fault, Part, Place, Record, is_empty
from mmgrpo.data.rows import check_template, read_row
from mmgrpo.data.sample import Turn
from mmgrpo.data.split_names import split_name
from mmgrpo.settings.reward_spec import parse_reward
from mmgrpo.settings.schema import Settings

ROWS_TO_GUESS_FROM = 20
# Pillow works outside the GIL. Each thread may hold a few copies of a 50-megapixel photo.
MAX_THREADS = 16
ROWS_AHEAD_PER_THREAD = 8


@dataclass(frozen=True, slots=True)
class Loaded:
    place: Place
    id: str
    split: str | None
    question: str
    prompt: tuple[Turn, ...]
    answers: tuple[str, ...]
    images: tuple[Prepared, ...]
    columns: dict[str, Any] | None


def load_part(
    part: Part, settings: Settings, cache: ImageCache, chose: Callable[[Columns], None]
) -> Iterator[Loaded | Fault]:
    """In the part's own order."""
    items = (item for item in part.read() if isinstance(item, Fault) or not all(map(is_empty, item.columns.values())))
    head: list[Record | Fault] = []
    first_rows: list[dict[str, Any]] = []
    for item in items:
        head.append(item)
        first_rows += [keyed(item.columns)] if isinstance(item, Record) else []
        if len(first_rows) == ROWS_TO_GUESS_FROM:
            break
    if not first_rows:
        yield from (item for item in head if isinstance(item, Fault))
        return
    columns = choose_columns(first_rows, part.name, settings)
    check_template(settings.prompt_template, columns, first_rows[0])
    chose(columns)
    keep_columns = bool(settings.agent) or any(term.file for term in parse_reward(settings.reward))

    def load(item: Record | Fault) -> Loaded | Fault:
        try:
            return item if isinstance(item, Fault) else _load(item, part, columns, settings, cache, keep_columns)
        except BadRow as error:
            return Fault(item.place, str(error))
        except RecursionError:
            return Fault(item.place, "it is nested too deeply")

    threads = min(MAX_THREADS, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 4)
    pool = ThreadPoolExecutor(threads)
    ahead: deque[Future[Loaded | Fault]] = deque()
    try:
        for item in itertools.chain(head, items):
            ahead.append(pool.submit(load, item))
            if len(ahead) > ROWS_AHEAD_PER_THREAD * threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def _load(
    record: Record, part: Part, columns: Columns, settings: Settings, cache: ImageCache, keep_columns: bool
) -> Loaded:
    row = keyed(record.columns)
    content = read_row(row, columns, settings)
    split = record.split
    if columns.has_split:
        if is_empty(row.get("split")):
            raise BadRow("its split is empty, and other rows have one")
        split = split_name(str(row["split"]))
    images = tuple(cache.prepared(locate(image, part.folders, settings.allow_image_urls)) for image in content.images)
    own_id = next((f"{row[name]!s:.60}@" for name in ID_NAMES if not is_empty(row.get(name))), "")
    row_id = f"{own_id}{record.place.short}".encode(errors="replace").decode()
    kept = plain(record.columns) if keep_columns else None
    return Loaded(record.place, row_id, split, content.question, content.prompt, content.answers, images, kept)
