"""`mmgrpo report`."""

from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options


def report_command(
    context: typer.Context,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN", help="Run folders or URLs. Several runs are compared. Default: run_dir."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The file to write. Default: report.html in the run folder, or beside several."
        ),
    ] = None,
) -> None:
    """Write report.html, which shows whether the model learned, on which images, and where the time went."""
    from mmgrpo.api.runs import write_report

    folders = runs or [options.settings_from(context).run_location]
    page = write_report(*folders, output=output, say=options.printer(to_stderr=True))
    typer.echo(f"Report: {page}")
