"""The `math` reward."""

import re
from collections.abc import Sequence
from typing import Any

from mmgrpo.rewards.answer_text import answer_text

DELIMITED = re.compile(r"(?<!\\)\$|\\[(\[]")
PROSE = re.compile(r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}")


def math_reward(reply: str, answers: Sequence[str]) -> float:
    """1 when math-verify finds the reply equal to an answer. Its time limits use signals: main thread only."""
    from math_verify import verify  # sympy takes a second to import

    text = answer_text(reply)
    said = _parsed(text)
    return float(bool(text) and any(text == answer or verify(_parsed(answer), said) for answer in answers))


def _parsed(text: str) -> Any:
    from math_verify import parse

    # It finds LaTeX only between delimiters; without them it would read 2\sqrt{3} as 2.
    is_formula = not DELIMITED.search(text) and ("\\" in text or not PROSE.search(text))
    return parse(f"${text.rstrip('.')}$" if is_formula else text)
