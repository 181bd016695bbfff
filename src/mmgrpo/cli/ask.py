"""`mmgrpo ask`."""

from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options


def ask_command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The folder or URL of the run that is being served.")],
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="IMAGE", help="The image files that the question is about.")
    ] = None,
    question: Annotated[
        str,
        typer.Option(metavar="TEXT", help="The question. Leave it out if the run asked the same about every image."),
    ] = "",
    template: Annotated[
        bool, typer.Option(help="Whether to put the question into the run's prompt_template, as in training.")
    ] = True,
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="Where `mmgrpo serve` listens.")
    ] = "http://127.0.0.1:8000/v1",
) -> None:
    """Ask a served model one question, with the prompt and the tools that it was trained with."""
    from mmgrpo.api.inference import ask

    say = options.printer(to_stderr=True)
    answer = ask(run, question, images or (), use_template=template, url=url, say=say)
    if answer.limit:
        say(f"Warning: the episode reached its limit ({answer.limit}), so this is not a final answer.")
    typer.echo(answer.text.strip())
