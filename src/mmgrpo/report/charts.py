"""Draws the report's curves as SVG. The charts hold none of the user's text, which matplotlib would read as TeX."""

import io
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmgrpo.report.record import RunRecord
from mmgrpo.run.metrics import Line
from mmgrpo.training.gap_alarm import FP32_LIMIT, LEAST_LIMIT, computes_in_fp32

# One for each run. They can be told apart with the common kinds of colour blindness.
COLOURS = ("#1f66c1", "#d9730d", "#12876f", "#b5479b", "#5aaee0", "#8a6d00", "#6c4fc9", "#333333")
GREY = "#66707c"
SMOOTHED_FROM_POINTS = 60
MARKED_UP_TO_POINTS = 15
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
    """One chart of the report."""

    title: str
    caption: str
    value: Callable[[Line], float | None]
    """Returns the value of a step, given its line of metrics."""
    level: Callable[[RunRecord], float | None] = lambda _: None
    """Returns a value to compare the run with, which is drawn as a dashed line."""
    smoothed: bool = True


def _metric(key: str) -> Callable[[Line], float | None]:
    return lambda line: line.get(key)


def _share_without_signal(line: Line) -> float | None:
    groups = line.get("training/n_groups")
    tied_groups = line.get("training/n_zero_adv_groups")
    return tied_groups / groups if groups and tied_groups is not None else None


def _baseline(run: RunRecord) -> float | None:
    return run.baseline.score if run.baseline else None


def _healthy_gap(run: RunRecord) -> float:
    overrides = run.settings.get("verl")
    is_fp32 = computes_in_fp32(str(run.manifest.get("device")), overrides if isinstance(overrides, dict) else {})
    return FP32_LIMIT if is_fp32 else LEAST_LIMIT


CURVES = (
    Curve("Reward", "The mean over each step's sampled replies.", _metric("reward")),
    Curve(
        "Validation", "Held-out rows. Dashed: the most common answer.", _metric("val_score"), _baseline, smoothed=False
    ),
    Curve("Reply length", "Tokens per reply, in training.", _metric("response_length/mean")),
    Curve("Turns", "Replies per episode, in training.", _metric("turns")),
    Curve("Groups without signal", "The share whose replies all scored alike.", _share_without_signal),
    Curve("logprob_gap", "vLLM against the actor. Dashed: still healthy.", _metric("logprob_gap"), _healthy_gap),
)


def draw(curve: Curve, runs: Sequence[RunRecord]) -> bytes | None:
    """Returns an SVG chart with the curve of each run, or None if no run has a point on it."""
    series = [_points(curve, run) for run in runs]
    if not any(series):
        return None
    is_alone = len(runs) == 1
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.4), layout="constrained")
        axes = figure.subplots()
        for run, points, colour in zip(runs, series, COLOURS, strict=False):
            _plot(axes, points, colour, curve.smoothed, is_alone)
            level = curve.level(run)
            if level is not None:
                axes.axhline(level, color=GREY if is_alone else colour, linewidth=1, linestyle="--")
        lowest = min(value for points in series for value in points.values())
        last_step = max(run.metrics[-1]["step"] for run in runs if run.metrics)
        _set_up_axes(axes, lowest, last_step)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return svg.getvalue()


def draw_sources(key: str, run: RunRecord) -> bytes | None:
    """Returns an SVG chart of the metric `key/SOURCE` with a curve for each source, or None if it has no point."""
    curves = [Curve("", "", _metric(f"{key}/{source.name}")) for source in run.sources[: len(COLOURS)]]
    series = [_points(curve, run) for curve in curves]
    if not any(series):
        return None
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.4), layout="constrained")
        axes = figure.subplots()
        for points, colour in zip(series, COLOURS, strict=False):
            _plot(axes, points, colour, smoothed=key != "val_score", is_alone=False)
        _set_up_axes(axes, min(value for points in series for value in points.values()), run.metrics[-1]["step"])
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return svg.getvalue()


def _plot(axes: Axes, points: dict[int, float], colour: str, smoothed: bool, is_alone: bool) -> None:
    steps = list(points)
    values = list(points.values())
    if smoothed and len(points) >= SMOOTHED_FROM_POINTS:
        if is_alone:  # the raw values of several runs would hide each other
            axes.plot(steps, values, color=colour, linewidth=0.6, alpha=0.15)
        values = _running_mean(values)
    marker = "o" if len(points) <= MARKED_UP_TO_POINTS else ""
    axes.plot(steps, values, color=colour, linewidth=1.6, marker=marker, markersize=3.5, clip_on=False)


def _set_up_axes(axes: Axes, lowest_value: float, last_step: int) -> None:
    if lowest_value >= 0:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.set_xlim(0, max(1, last_step))
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="y")
    axes.tick_params(length=0, pad=5)


def _points(curve: Curve, run: RunRecord) -> dict[int, float]:
    values = ((line["step"], curve.value(line)) for line in run.metrics)
    return {step: value for step, value in values if value is not None and math.isfinite(value)}


def _running_mean(values: list[float]) -> list[float]:
    reach = max(2, len(values) // 80)
    return [statistics.fmean(values[max(0, index - reach) : index + reach + 1]) for index in range(len(values))]
