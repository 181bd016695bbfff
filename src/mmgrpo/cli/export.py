"""`mmgrpo export`."""

from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.errors import InputError


def export_command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or URL, or one of its checkpoints.")],
    step: options.Step = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The folder to write. Default: model-step-N in the run folder."),
    ] = None,
    push: Annotated[
        str | None, typer.Option(metavar="REPO", help="Upload the model to this repository on the Hugging Face Hub.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="With --push, make the repository public.")] = False,
) -> None:
    """Write a checkpoint as a Hugging Face folder, or upload it to the Hub."""
    say = options.printer(to_stderr=True)
    chosen = options.parse_step(step)
    if push is not None:
        from mmgrpo.api import hub

        address = hub.push(run, push, output, step=chosen, private=not public, say=say)
        typer.echo(f"The model is at {address}")
        return
    if public:
        raise InputError("--public is given, but --push is not.", "Add --push owner/name, or drop --public.")
    from mmgrpo.api.inference import export

    typer.echo(f"The model is in {export(run, output, step=chosen, say=say)}")
