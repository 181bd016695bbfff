"""The `count` reward."""

import re
from collections.abc import Sequence
from decimal import Decimal

from mmgrpo.rewards.answer_text import answer_text

WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
NUMBER_BY_WORD = {word: Decimal(number) for number, word in enumerate(WORDS.split())}
NUMERAL = re.compile(r"(?:(?<!\w)-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


def last_number(text: str) -> Decimal | None:
    """Numerals come before words, so that "3, each one red" is 3."""
    if numerals := NUMERAL.findall(text):
        return Decimal(numerals[-1].replace(",", ""))
    # A hyphen keeps "twenty-one" whole, and so unread rather than misread.
    spelled = [NUMBER_BY_WORD[word] for word in re.findall(r"[\w-]+", text.lower()) if word in NUMBER_BY_WORD]
    return spelled[-1] if spelled else None


def count_reward(reply: str, answers: Sequence[str]) -> float:
    """1 when the reply's last number is an answer. Only the last counts, so listing them all gains nothing."""
    said = last_number(answer_text(reply))
    return float(said is not None and any(said == last_number(answer) for answer in answers))
