"""The HTML of a report."""

import base64
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmgrpo.intervals import Estimate
from mmgrpo.report import wording
from mmgrpo.report.charts import COLOURS, CURVES, draw
from mmgrpo.report.gallery import Card, Gallery, make_gallery
from mmgrpo.report.record import RunRecord
from mmgrpo.report.thumbnails import Thumbnails
from mmgrpo.report.time_use import TimeUse, time_use
from mmgrpo.report.verdict import Verdict, judge_run, lead_over

GALLERY_BYTES = 7_000_000
MOST_EVENTS = 100


@dataclass(frozen=True)
class RunView:
    record: RunRecord
    colour: str
    verdict: Verdict
    lead: Estimate | None
    """Over the first run."""
    time: TimeUse
    events: list[dict[str, Any]]
    gallery: Gallery


def render_page(runs: Sequence[RunRecord], thumbnails: Sequence[Thumbnails]) -> str:
    templates = _templates()

    def card(card: Card) -> str:
        return templates.get_template("card.html").render(card=card)

    views = [
        RunView(
            record=run,
            colour=colour,
            verdict=judge_run(run),
            lead=None if run is runs[0] else lead_over(runs[0], run),
            time=time_use(run),
            events=[entry for index, entry in enumerate(run.history) if index or entry["event"] != "start"],
            gallery=make_gallery(run, pictures, card, GALLERY_BYTES // len(runs)),
        )
        for run, pictures, colour in zip(runs, thumbnails, COLOURS, strict=False)
    ]
    return templates.get_template("report.html").render(
        runs=views,
        several=len(views) > 1,
        charts=[(curve, svg) for curve in CURVES if (svg := draw(curve, runs))],
        versions=_side_by_side([run.manifest.get("versions", {}) for run in runs]),
        settings=_side_by_side([run.settings for run in runs]),
        most_events=MOST_EVENTS,
        now=time.time(),
    )


def _side_by_side(columns: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[str], bool]]:
    """Each name, its values, and whether they differ. Those that do come first; those that are unset, not at all."""
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [(name, [wording.setting(column.get(name)) for column in columns]) for name in names]
    return sorted(((name, values, len({*values}) > 1) for name, values in rows if any(values)), key=lambda r: not r[2])


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("mmgrpo.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {f.__name__: f for f in (wording.clipped, wording.duration, wording.interval, wording.moment)}
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["count"] = "{:,}".format
    return templates
