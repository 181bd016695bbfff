"""`mmgrpo status`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.errors import ExitCode


def status_command(
    context: typer.Context,
    run: options.RunArgument = None,
    as_json: options.Json = False,
    health: Annotated[bool, typer.Option("--health", help="Exit 1 unless the run is running or finished.")] = False,
) -> None:
    """Show how far a run has come, or why it ended."""
    from mmgrpo.run.remote import readable_folder
    from mmgrpo.run.status import status_of

    details = status_of(readable_folder(run or options.settings_from(context).run_location))
    typer.echo(json.dumps(asdict(details), indent=2) if as_json else details)
    if health and not details.healthy:
        raise typer.Exit(ExitCode.FAILED)
