import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.errors import ExitCode


def status(
    context: typer.Context,
    run: Annotated[Path | None, typer.Argument(help="A run folder. Default: run_dir.")] = None,
    as_json: options.Json = False,
    health: Annotated[bool, typer.Option("--health", help="Exit 1 unless it is under way or finished.")] = False,
) -> None:
    """Show where a run stands."""
    from mmgrpo.run.folder import RunFolder
    from mmgrpo.run.status import standing_of

    standing = standing_of(RunFolder(run or options.settings_from(context).run_dir))
    typer.echo(json.dumps(asdict(standing), indent=2) if as_json else standing)
    if health and not standing.healthy:
        raise typer.Exit(ExitCode.FAILED)
