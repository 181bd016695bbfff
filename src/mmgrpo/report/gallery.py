"""The held-out rows, sorted by what training did to them, and as many of each kind as fit."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from mmgrpo.report.record import Reply, RunRecord
from mmgrpo.report.thumbnails import Thumbnails
from mmgrpo.report.verdict import paired_replies

MOST_OF_A_KIND, MOST_PICTURES_A_ROW, WORDY_CHARACTERS = 200, 4, 80
# By whether the row was right at each validation.
KINDS = {(False, True): "Fixed", (True, False): "Broken", (False, False): "Still wrong", (True, True): "Still right"}
KINDS_OF_ONE_VALIDATION = {(False,): "Wrong", (True,): "Right"}


@dataclass(frozen=True)
class Card:
    replies: list[tuple[int, Reply, bool]]
    """Each with its step, and whether it is right."""
    pictures: list[bytes | None]


@dataclass
class Shelf:
    kind: str
    rows: list[tuple[Reply, ...]] = field(default_factory=list)
    cards: list[str] = field(default_factory=list)
    """The HTML of those that are shown."""


@dataclass(frozen=True)
class Gallery:
    shelves: list[Shelf]
    right_from: float

    @property
    def is_wordy(self) -> bool:
        """Long replies need wide cards."""
        lengths = [len(reply.reply) for shelf in self.shelves for row in shelf.rows for reply in row]
        return sum(lengths) > WORDY_CHARACTERS * len(lengths)


def make_gallery(run: RunRecord, thumbnails: Thumbnails, render: Callable[[Card], str], most_bytes: int) -> Gallery:
    right_from, steps = _half_marks(run), [validation.step for validation in run.validations]
    if len(run.validations) == 2:
        shelves: dict[tuple[bool, ...], Shelf] = {key: Shelf(kind) for key, kind in KINDS.items()}
        rows: list[tuple[Reply, ...]] = [*paired_replies(*run.validations)]
    else:
        shelves = {key: Shelf(kind) for key, kind in KINDS_OF_ONE_VALIDATION.items()}
        rows = [(reply,) for validation in run.validations for reply in validation.replies.values()]
    # Those whose pictures are at hand come first.
    for row in sorted(rows, key=lambda row: not all(map(thumbnails.has, row[0].images[:1]))):
        shelves[tuple(reply.reward >= right_from for reply in row)].rows.append(row)
    # In turns, so that each kind gets its share of the room.
    turns = itertools.zip_longest(*([(s, row) for row in s.rows[:MOST_OF_A_KIND]] for s in shelves.values()))
    for shelf, row in filter(None, itertools.chain.from_iterable(turns)):
        replies = [(step, reply, reply.reward >= right_from) for step, reply in zip(steps, row, strict=True)]
        card = render(Card(replies, [thumbnails.webp(name) for name in row[0].images[:MOST_PICTURES_A_ROW]]))
        if (most_bytes := most_bytes - len(card.encode(errors="replace"))) < 0:
            break
        shelf.cards.append(card)
    return Gallery(list(shelves.values()) if rows else [], right_from)


def _half_marks(run: RunRecord) -> float:
    """Half of full marks: the sum of the weights, or more if a reply got more."""
    seen = (reply.reward for validation in run.validations for reply in validation.replies.values())
    return max(sum(term.weight for term in run.reward_terms if term.weight > 0) or 1, *seen, 0) / 2
