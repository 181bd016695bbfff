"""`mmgrpo trial`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.settings.schema import Settings


# It has all the flags, so that a job is tried with the very words that will train it.
@with_setting_flags(Settings)
def trial_command(
    context: typer.Context,
    arguments: options.Arguments = None,
    rows: Annotated[
        int | None, typer.Option(metavar="N", help="How many rows to sample replies for. Default: 48.")
    ] = None,
    as_json: options.Json = False,
    **flags: object,
) -> None:
    """Sample the untrained model, and tell whether the job is trainable, too easy or too hard."""
    settings = options.settings_from(context)

    from mmgrpo.api.first_steps import trial

    result = trial(settings, rows=rows, say=options.printer(to_stderr=as_json))
    if as_json:
        typer.echo(json.dumps(asdict(result), indent=2))
        return
    for title, examples in (("Best replies:", result.best_replies), ("Worst replies:", result.worst_replies)):
        typer.echo(title)
        for example in examples:
            typer.echo(f"  {example}")
    if result.episodes:
        typer.echo(result.episodes)
    for line in result.lines():
        typer.echo(line)
