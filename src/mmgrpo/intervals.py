"""A mean score with its 95% interval."""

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
    if count == 1:
        return Estimate(mean, -math.inf, math.inf)
    free = count - 1
    t = SMALL_T.get(free) or Z + (Z**3 + Z) / (4 * free) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * free**2)
    half = t * statistics.stdev(scores) / math.sqrt(count)
    return Estimate(mean, mean - half, mean + half)
