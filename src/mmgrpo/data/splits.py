"""Which rows are trained on, and which are held out."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from mmgrpo.data.image_cache import Prepared
from mmgrpo.data.split_names import HELD_OUT, split_name
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import Settings

HELD_OUT_SHARE = 10
USUAL_MOST_HELD_OUT = 1000
Images = Sequence[Prepared]


def split_roles(given: Collection[str], settings: Settings) -> tuple[str | None, str | None]:
    """The splits to train and to validate on. Without the second, rows are held out of the first."""
    train, val = (name and split_name(name) for name in (settings.train_split, settings.val_split))
    for setting, name in (("train_split", train), ("val_split", None if settings.val_data else val)):
        if name and name not in given:
            raise InputError(
                f"{setting} is {name}, and the data's splits are: {', '.join(sorted(given))}.", "Choose one of those."
            )
    if not train:
        others = [name for name in given if name not in (*HELD_OUT, val)]
        train = "train" if "train" in given else others[0] if len(others) == 1 else None
    if settings.val_data:
        return train, None
    if not val and train not in HELD_OUT:
        val = next((name for name in HELD_OUT if name in given), None)
    return train, None if val == train else val


def hold_out(rows: Sequence[Images], wanted: int | None) -> set[int]:
    """About `wanted` rows, such that no picture is on both sides. It depends on the pictures alone."""
    wanted = wanted or min(USUAL_MOST_HELD_OUT, max(1, len(rows) // HELD_OUT_SHARE))
    groups = sorted(_groups(rows), key=lambda group: min(image.picture for row in group for image in rows[row]))
    held: set[int] = set()
    for group in groups:
        if len(held) >= wanted:
            break
        # A logo in most rows joins them into one group, which belongs in training.
        if len(held) + len(group) < len(rows) and len(group) <= max(wanted, len(rows) // 2):
            held.update(group)
    return held


def at_most(indices: Iterable[int], rows: Sequence[Images], limit: int | None) -> list[int]:
    """Chosen by their pictures rather than from the top, since files are often sorted by answer."""
    return sorted(sorted(indices, key=lambda index: (rows[index][0].picture, index))[:limit])


def _groups(rows: Sequence[Images]) -> Iterable[list[int]]:
    """Rows that share a picture, directly or through other rows."""
    leaders = list(range(len(rows)))

    def leader(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    first_row: dict[Hashable, int] = {}
    for row, images in enumerate(rows):
        for image in images:
            # By name too: two sizes of one picture can come out the same.
            for key in (image.picture, image.name):
                leaders[leader(row)] = leader(first_row.setdefault(key, row))
    groups: dict[int, list[int]] = {}
    for row in range(len(rows)):
        groups.setdefault(leader(row), []).append(row)
    return groups.values()
