"""times.json: the seconds that a run has spent in each phase, over all its starts."""

import json
import math
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from mmgrpo.files import write_atomically


def read_phase_times(path: Path) -> dict[str, float]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads(path.read_bytes())
        return {phase: float(seconds) for phase, seconds in stored.items() if math.isfinite(float(seconds))}
    return {}


class PhaseTimes:
    def __init__(self, path: Path, began: float | None = None) -> None:
        """`began` is when this start did, by time.monotonic."""
        self._path = path
        self._seconds = defaultdict(float, read_phase_times(path))
        self._phase, self._counted_until = "preparing", began or time.monotonic()

    def begin(self, phase: str) -> None:
        now = time.monotonic()
        self._seconds[self._phase] += now - self._counted_until
        self._phase, self._counted_until = phase, now

    def write(self) -> None:
        self.begin(self._phase)
        rounded = {phase: round(seconds, 3) for phase, seconds in self._seconds.items()}
        write_atomically(self._path, json.dumps(rounded, indent=2) + "\n")
