"""Scorers by name, and the check on what they return."""

import math
import numbers
from collections.abc import Callable, Sequence

from mmgrpo.rewards.count import count_reward

Scorer = Callable[[str, Sequence[str]], float]
SCORERS: dict[str, Scorer] = {"count": count_reward}


def checked_reward(value: object) -> float:
    """Agent Lightning would train on a NaN, and take a bool for a missing reward."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"the reward is {value!r}, not a finite number")
    return float(value)
