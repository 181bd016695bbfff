from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options


def stop(
    context: typer.Context,
    run: Annotated[Path | None, typer.Argument(help="A run folder. Default: run_dir.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for it.")] = 180,
) -> None:
    """Ask a run to save and stop, from any machine that has its folder."""
    from mmgrpo.run.folder import RunFolder
    from mmgrpo.run.stop import stop_run

    folder = RunFolder(run or options.settings_from(context).run_dir)
    typer.echo("The run has stopped." if stop_run(folder, wait) else f"No run is under way in {folder.path}.")
