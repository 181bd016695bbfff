"""A reward of your own: any function of the reply and the row that returns a finite number. It may be async."""

from typing import Any

from mmgrpo.rewards.answer_text import answer_text
from mmgrpo.rewards.count import last_number


def closeness(reply: str, row: dict[str, Any]) -> float:
    """1 for the right count, a half for one off, a third for two off; 0 without a number."""
    said = last_number(answer_text(reply))
    return 0.0 if said is None else float(1 / (1 + abs(said - int(row["answers"][0]))))
