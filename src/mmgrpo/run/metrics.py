"""metrics.jsonl: one flat object a step."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from mmgrpo.errors import InputError
from mmgrpo.files import read_saved_text, write_atomically

Line = dict[str, Any]
Parsed = TypeVar("Parsed")


def plain_numbers(metrics: Mapping[str, Any]) -> Line:
    """Python numbers in place of numpy's and torch's, and null for what JSON has no number for."""
    numbers = {name: value.item() if hasattr(value, "item") else value for name, value in metrics.items()}
    return {name: value if value is not None and math.isfinite(value) else None for name, value in numbers.items()}


def read_lines(path: Path, parse: Callable[[str], Parsed]) -> list[Parsed]:
    """Of a JSON Lines file that a run wrote. `parse` raises ValueError at a line that is not as written."""
    texts = read_saved_text(path).split("\n")
    lines = []
    for number, text in enumerate(texts, 1):
        try:
            lines.append(parse(text))
        except ValueError as error:
            # The last may be one that a kill cut short.
            if text.strip() and (number < len(texts) or not text.startswith("{")):
                raise InputError(f"Line {number} of {path} is damaged.", "Restore it, or delete the line.") from error
    return lines


def _step_line(text: str) -> Line:
    line = json.loads(text)
    if not isinstance(line, dict) or not isinstance(line.get("step"), int):
        raise ValueError("no step")
    if not all(isinstance(value, int | float | None) for value in line.values()):
        raise ValueError("not a number")
    return line


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Line]:
        if not self.path.exists():
            return []
        return read_lines(self.path, _step_line)

    def append(self, line: Line) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave a checkpoint, and a gap before it

    def keep_through(self, step: int | None) -> None:
        kept = [] if step is None else [line for line in self.read() if line["step"] <= step]
        write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in kept))
