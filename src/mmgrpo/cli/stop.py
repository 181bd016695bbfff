"""`mmgrpo stop`."""

from typing import Annotated

import typer

from mmgrpo.cli import options


def stop_command(
    context: typer.Context,
    run: options.RunArgument = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for the run to stop.")] = 180,
) -> None:
    """Ask a run to save and stop, from any machine that can reach its folder or its bucket."""
    from mmgrpo.run.stop import stop_run_at

    location = run or options.settings_from(context).run_location
    if stop_run_at(location, wait):
        typer.echo("The run has stopped.")
    else:
        typer.echo(f"No run is under way in {location}.")
