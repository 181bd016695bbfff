"""Released names of the `data` package that have no successor with the same arguments."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from mmgrpo.data.columns import Columns, Row
from mmgrpo.data.image_cache import ImageCache
from mmgrpo.data.layout import LayoutFinder
from mmgrpo.data.loading import Loaded, load_rows
from mmgrpo.data.records import Fault, Part
from mmgrpo.data.templates import require_usable_template
from mmgrpo.settings.schema import Settings

# mmgrpo.meter decides when progress is shown.
PROGRESS_SECONDS = 5
# Columns are now chosen from all the rows.
ROWS_TO_GUESS_FROM = 20
# Four undecoded bytes in a row, by which a file was once told from Windows-1252.
OTHER_SCRIPT = re.compile("[\udc80-\udcff]{4}")


def load_part(
    part: Part, settings: Settings, cache: ImageCache, chose: Callable[[Columns], None]
) -> Iterator[Loaded | Fault]:
    """Chooses a part's columns, tells `chose` of them, and yields the part's rows and bad rows in order."""
    layout = LayoutFinder([part], settings).layout_of(part)
    if layout:
        chose(layout.columns)
    return load_rows(part, layout.columns if layout else None, settings, cache)


def check_template(template: str | None, columns: Columns, first_row: Row) -> None:
    """Raises `InputError` if the template would drop the question or show the answer."""
    require_usable_template(template, replace(columns, names=columns.names | set(first_row)))
