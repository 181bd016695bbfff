"""The `reward` setting: a scorer's name, `file.py:function`, or a weighted sum of those."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

BUILT_IN = ("count", "exact", "numeric", "choice", "anls", "vqa", "math")
# A minus needs a space before it, since file names hold hyphens.
TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?:(?P<weight>-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*\*\s*)?"
    rf"(?:(?P<name>{'|'.join(BUILT_IN)})|(?P<file>\S.*?\.py):(?P<function>\w+))(?=\s*\+|\s+-|\s*\Z)",
    re.IGNORECASE,
)
MAX_LENGTH = 2000


@dataclass(frozen=True)
class Term:
    weight: float
    name: str
    file: str | None = None
    """Where the function `name` is; None for a built-in scorer."""

    @property
    def scorer(self) -> str:
        return f"{self.file}:{self.name}" if self.file else self.name

    def __str__(self) -> str:
        return self.scorer if self.weight == 1 else f"{self.weight!r}*{self.scorer}"


def parse_reward(text: str) -> tuple[Term, ...]:
    terms: list[Term] = []
    rest = text.strip()
    while rest or not terms:
        match = TERM.match(rest) if len(rest) <= MAX_LENGTH else None
        if match is None or not math.isfinite(weight := float(match["weight"] or 1)):
            raise ValueError(
                f"the rewards are {', '.join(BUILT_IN)}, file.py:function, and sums such as 0.9*math + 0.1*exact"
            )
        name = match["function"] or match["name"].lower()
        terms.append(Term(-weight if match["sign"] == "-" else weight, name, match["file"]))
        rest = rest[match.end() :]
    return tuple(terms)


def with_files_moved(text: str, move: Callable[[str], str]) -> str:
    """The same reward in its usual spelling, with `move` applied to each file's path."""
    return " + ".join(str(replace(term, file=term.file and move(term.file))) for term in parse_reward(text))
