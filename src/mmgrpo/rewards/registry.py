"""Scorers by name, and the check on what they return."""

import math
import numbers
from collections.abc import Callable, Sequence

from mmgrpo.rewards.choice import choice_reward
from mmgrpo.rewards.count import count_reward
from mmgrpo.rewards.maths import math_reward
from mmgrpo.rewards.numeric import numeric_reward
from mmgrpo.rewards.words import anls_reward, exact_reward, vqa_reward

Scorer = Callable[[str, Sequence[str]], float]
SCORERS: dict[str, Scorer] = {
    "count": count_reward,
    "exact": exact_reward,
    "numeric": numeric_reward,
    "choice": choice_reward,
    "anls": anls_reward,
    "vqa": vqa_reward,
    "math": math_reward,
}


def checked_reward(value: object) -> float:
    """Agent Lightning would train on a NaN, and take a bool for a missing reward."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # numpy's and torch's scalars
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"the reward is {value!r}, not a finite number")
    return float(value)
