"""How figures and values are written, on the page and on the model card."""

import json
import math
from datetime import UTC, datetime
from typing import Any

from mmgrpo.intervals import Estimate


def interval(estimate: Estimate, sign: str = "") -> str:
    if not math.isfinite(estimate.low):
        return "unbounded"
    return f"{estimate.low:{sign}.3f} to {estimate.high:{sign}.3f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{hours} h {minutes} min"


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def clipped(text: str, most: int = 1200) -> str:
    """Without its middle: an answer is most often at the end."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} […{len(text) - most:,} characters…] {text[-most // 2 :]}"


def setting(value: Any) -> str:
    return "" if value in (None, {}) else value if isinstance(value, str) else json.dumps(value, default=str)
