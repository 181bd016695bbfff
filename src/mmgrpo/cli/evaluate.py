"""`mmgrpo eval`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.settings.schema import CacheSettings, DataSettings, EpisodeSettings, JudgeSettings, ModelSettings
from mmgrpo.wording import counted

if TYPE_CHECKING:
    from mmgrpo.intervals import Estimate


@with_setting_flags(
    *(ModelSettings, DataSettings, EpisodeSettings, JudgeSettings, CacheSettings),
    *("device", "gpus", "fork_workers", "run_dir", "adapter", "reward", "reward_timeout_seconds", "requirements"),
    "tensor_parallel",
    *("agent", "rollout_timeout_seconds", "phase_timeout_seconds"),
)
def evaluate_command(
    context: typer.Context,
    target: options.Target = None,
    recipe: options.Recipe = None,
    step: options.Step = None,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Score this entire split, or all rows with `all`. Default: the held-out rows."
        ),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the replies to this new file. Default: a file in evals/.")
    ] = None,
    as_json: options.Json = False,
    **flags: object,
) -> None:
    """Score a model's greedy replies, with a 95% interval.

    A run's settings replace the defaults. With a run and --model, that model answers the run's rows.
    """
    from mmgrpo.api.inference import evaluate

    say = options.printer(to_stderr=as_json)
    settings = options.checked_flags(context)
    chosen = options.parse_step(step)
    result = evaluate(target, recipe=recipe, step=chosen, split=split, predictions=predictions, say=say, **settings)
    if as_json:
        shown = vars(result) | _as_json(result.score)
        shown["sources"] = {name: _as_json(score) for name, score in result.sources.items()}
        shown["episodes"] = asdict(result.episodes) if result.episodes else None
        typer.echo(json.dumps(shown, indent=2, default=str))
        return
    typer.echo(f"Score: {result.score} on {counted(result.rows, 'row')}, by {result.reward}")
    for name, score in result.sources.items():
        typer.echo(f"  {name}: {score}")
    if len(result.terms) > 1:
        typer.echo("Terms: " + ", ".join(f"{name} {mean:.3f}" for name, mean in result.terms.items()))
    if result.episodes:
        typer.echo(result.episodes)
    if result.left_out:
        typer.echo(f"The score leaves out {counted(result.left_out, 'row')} whose reply got no reward.")
    if result.cut_off:
        typer.echo(f"{counted(result.cut_off, 'reply was', 'replies were')} cut off at max_reply_tokens.")
    typer.echo(f"The replies are in {result.predictions}")


def _as_json(score: "Estimate") -> dict[str, object]:
    return {"score": score.mean, "interval": [end if math.isfinite(end) else None for end in (score.low, score.high)]}
