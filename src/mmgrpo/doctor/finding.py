"""One thing that the doctor found."""

from dataclasses import dataclass
from typing import Literal

from mmgrpo.settings.sizing import GB

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """The result of one check. `check` is its id, and a finding that is not ok has a fix."""

    check: str
    level: Level
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


class Outage(Finding):
    """A check that failed because a service is down. Neither the settings nor this host is at fault."""


def judge(check: str, good: bool, message: str, fix: str, otherwise: Level = "error") -> Finding:
    """Returns an ok finding if `good` is true, and else one of the level `otherwise`, with the fix."""
    if good:
        return Finding(check, "ok", message)
    return Finding(check, otherwise, message, fix)


def against_estimate(check: str, what: str, have_bytes: float, need_bytes: float, fix: str) -> Finding:
    """Compares what the host has with what the run needs. An estimate can be wrong, so it warns and never blocks."""
    message = f"{what} is {size(have_bytes)}; the run needs about {size(need_bytes)}."
    return judge(check, have_bytes >= need_bytes, message, fix, otherwise="warning")


def size(byte_count: float) -> str:
    """Returns a number of bytes as text, in GB or MB."""
    if byte_count >= GB:
        return f"{byte_count / GB:.1f} GB"
    if 0 < byte_count < 1024**2:
        return "less than 1 MB"
    return f"{byte_count / 1024**2:.0f} MB"
