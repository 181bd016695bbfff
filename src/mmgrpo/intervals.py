"""A mean score, or its change, with a 95% interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Z = statistics.NormalDist().inv_cdf(0.975)
# Student's t for the fewest degrees of freedom, where the series below is too far off.
SMALL_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"


def estimate(scores: Sequence[float]) -> Estimate:
    """Wilson's interval for scores of 0 and 1, which holds near both ends; Student's for the others."""
    count, mean = len(scores), statistics.fmean(scores)
    if set(scores) <= {0, 1}:
        pull = Z**2 / count
        middle, half = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
        return Estimate(mean, max(0, (middle - half) / (1 + pull)), min(1, (middle + half) / (1 + pull)))
    return _student(scores)


def paired_change(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """The mean change over the same rows. For scores of 0 and 1, Agresti and Min's interval, which holds for few."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    if not {*before, *after} <= {0, 1}:
        return _student(changes)
    count, gained, lost = len(changes) + 2, changes.count(1) + 0.5, changes.count(-1) + 0.5
    middle, half = (gained - lost) / count, Z * math.sqrt(gained + lost - (gained - lost) ** 2 / count) / count
    return Estimate(statistics.fmean(changes), max(-1, middle - half), min(1, middle + half))


def _student(scores: Sequence[float]) -> Estimate:
    count, mean = len(scores), statistics.fmean(scores)
    if count == 1:
        return Estimate(mean, -math.inf, math.inf)
    free = count - 1
    t = SMALL_T.get(free) or Z + (Z**3 + Z) / (4 * free) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * free**2)
    half = t * statistics.stdev(scores) / math.sqrt(count)
    return Estimate(mean, mean - half, mean + half)
