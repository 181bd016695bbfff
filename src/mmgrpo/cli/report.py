from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options


def report(
    context: typer.Context,
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Run folders; several are compared. Default: run_dir.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: report.html in or beside them.")] = None,
) -> None:
    """Write report.html: whether it learned, on which pictures, and where the time went."""
    from mmgrpo.report.write import write_report

    typer.echo(f"Report: {write_report(runs or [options.settings_from(context).run_dir], output)}")
