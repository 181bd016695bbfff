"""metrics.jsonl: one flat object a step."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmgrpo.files import write_atomically

Line = dict[str, Any]


def plain_numbers(metrics: Mapping[str, Any]) -> Line:
    """Python numbers in place of numpy's and torch's, and null for what JSON has no number for."""
    numbers = {name: value.item() if hasattr(value, "item") else value for name, value in metrics.items()}
    return {name: value if value is not None and math.isfinite(value) else None for name, value in numbers.items()}


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Line]:
        if not self.path.exists():
            return []
        # What follows the last line end is empty, or a line that a kill cut short.
        return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1] if line.strip()]

    def append(self, line: Line) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave a checkpoint, and a gap before it

    def keep_through(self, step: int | None) -> None:
        kept = [] if step is None else [line for line in self.read() if line["step"] <= step]
        write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in kept))
