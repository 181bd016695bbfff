"""The curves, as SVG. They hold no text of the user's, which matplotlib would read as mathematics."""

import io
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmgrpo.report.record import RunRecord
from mmgrpo.run.metrics import Line
from mmgrpo.training.gap_alarm import FP32_LIMIT, LEAST_LIMIT, computes_in_fp32

# They stay apart under the common kinds of colour blindness.
COLOURS = ("#1f66c1", "#d9730d", "#12876f", "#b5479b", "#5aaee0", "#8a6d00", "#6c4fc9", "#333333")
GREY = "#66707c"
SMOOTHED_FROM_POINTS, MARKED_UP_TO_POINTS = 60, 15
STYLE = {
    "axes.edgecolor": "#c9cfd6",
    "axes.formatter.limits": (-5, 6),
    "axes.formatter.useoffset": False,
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e9ecf0",
    "svg.hashsalt": "mmgrpo",
    "xtick.color": GREY,
    "ytick.color": GREY,
}


@dataclass(frozen=True)
class Curve:
    title: str
    caption: str
    value: Callable[[Line], float | None]
    level: Callable[[RunRecord], float | None] = lambda _: None
    """Drawn dashed, to compare with."""
    smoothed: bool = True


def _of(key: str) -> Callable[[Line], float | None]:
    return lambda line: line.get(key)


def _share_without_signal(line: Line) -> float | None:
    groups, level = line.get("training/n_groups"), line.get("training/n_zero_adv_groups")
    return level / groups if groups and level is not None else None


def _baseline(run: RunRecord) -> float | None:
    return run.baseline.score if run.baseline else None


def _healthy_gap(run: RunRecord) -> float:
    overrides = run.settings.get("verl")
    exact = computes_in_fp32(str(run.manifest.get("device")), overrides if isinstance(overrides, dict) else {})
    return FP32_LIMIT if exact else LEAST_LIMIT


CURVES = (
    Curve("Reward", "The mean over each step's sampled replies.", _of("reward")),
    Curve("Validation", "Held-out rows. Dashed: the commonest answer.", _of("val_score"), _baseline, smoothed=False),
    Curve("Reply length", "Tokens a reply, in training.", _of("response_length/mean")),
    Curve("Groups without signal", "The share whose replies all scored alike.", _share_without_signal),
    Curve("logprob_gap", "vLLM against the actor. Dashed: still healthy.", _of("logprob_gap"), _healthy_gap),
)


def draw(curve: Curve, runs: Sequence[RunRecord]) -> bytes | None:
    """None if no run has a point on it."""
    series = [_points(curve, run) for run in runs]
    if not any(series):
        return None
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.4), layout="constrained")
        axes = figure.subplots()
        for run, points, colour in zip(runs, series, COLOURS, strict=False):
            steps, values = list(points), list(points.values())
            if curve.smoothed and len(points) >= SMOOTHED_FROM_POINTS:
                if len(runs) == 1:  # those of several runs would hide each other
                    axes.plot(steps, values, color=colour, linewidth=0.6, alpha=0.15)
                values = _running_mean(values)
            marker = "o" if len(points) <= MARKED_UP_TO_POINTS else ""
            axes.plot(steps, values, color=colour, linewidth=1.6, marker=marker, markersize=3.5, clip_on=False)
            if (level := curve.level(run)) is not None:
                axes.axhline(level, color=colour if len(runs) > 1 else GREY, linewidth=1, linestyle="--")
        if min(min(points.values()) for points in series if points) >= 0:
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.set_xlim(0, max(1, *(run.metrics[-1]["step"] for run in runs if run.metrics)))
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.grid(axis="y")
        axes.tick_params(length=0, pad=5)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return svg.getvalue()


def _points(curve: Curve, run: RunRecord) -> dict[int, float]:
    values = ((line["step"], curve.value(line)) for line in run.metrics)
    return {step: value for step, value in values if value is not None and math.isfinite(value)}


def _running_mean(values: list[float]) -> list[float]:
    reach = max(2, len(values) // 80)
    return [statistics.fmean(values[max(0, index - reach) : index + reach + 1]) for index in range(len(values))]
