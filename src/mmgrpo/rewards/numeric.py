"""The `numeric` reward: ChartQA's relaxed accuracy."""

import re
from collections.abc import Sequence
from decimal import Decimal

from mmgrpo.rewards.answer_text import plain_answer
from mmgrpo.rewards.count import last_number
from mmgrpo.rewards.words import exact_reward

TOLERANCE = Decimal("0.05")
NUMBER = re.compile(
    r"(?P<sign>(?<!\w)-)?[$\u20ac\u00a3]?"
    r"(?P<digits>(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?)(?P<percent>\s*%)?"
)


def numeric_reward(reply: str, answers: Sequence[str]) -> float:
    """1 when the reply's last number is within 5% of an answer. Answers that are no numbers count as in `exact`."""
    text = plain_answer(reply).replace("\u2212", "-")
    if numbers := list(NUMBER.finditer(text)):
        said = _readings(numbers[-1])
    else:
        said = [] if (spelled := last_number(text)) is None else [spelled]
    targets = filter(None, (NUMBER.fullmatch(answer.strip().replace("\u2212", "-")) for answer in answers))
    right = [reading for target in targets for reading in _readings(target)]
    near = any(abs(value - target) <= TOLERANCE * abs(target) for value in said for target in right)
    return 1.0 if near else exact_reward(reply, answers)


def _readings(number: re.Match[str]) -> list[Decimal]:
    """Data writes 50% as 50 or as 0.5."""
    value = Decimal((number["sign"] or "") + number["digits"].replace(",", ""))
    return [value, value / 100] if number["percent"] else [value]
