"""`mmgrpo acceptance`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import ExitCode


@with_setting_flags("device", "model")
def acceptance_command(
    into: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to create the folder with the results.")] = Path(
        "runs"
    ),
    **flags: object,
) -> None:
    """Check a machine end to end, and write result.md.

    It runs doctor and probe, trains, kills and resumes a short run, and checks its logprob_gap.
    """
    from mmgrpo.selftest.acceptance import Acceptance

    arguments = [f"--{name}={value}" for name, value in flags.items() if value]
    check = Acceptance(into.absolute() / time.strftime("acceptance-%Y%m%d-%H%M%S"), arguments)
    passed = check.run(typer.echo)
    typer.echo(f"{'Passed' if passed else 'Failed'}. The result is in {check.result_file}")
    if not passed:
        raise typer.Exit(ExitCode.FAILED)
