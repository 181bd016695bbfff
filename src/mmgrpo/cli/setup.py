"""`mmgrpo setup`."""

from typing import Annotated

import typer

from mmgrpo.cli import options


def setup_command(
    device: Annotated[
        str | None,
        typer.Argument(metavar="cpu|cuda", help="The device. Default: cuda if a GPU is visible, and otherwise cpu."),
    ] = None,
    vllm: Annotated[
        str, typer.Option(metavar="current|previous|legacy", help="Which of the pinned vLLMs to install.")
    ] = "current",
) -> None:
    """Install the training stack (torch, verl, vLLM and others), which pip install leaves out."""
    from mmgrpo.api.training import setup

    setup(device, vllm=vllm, say=options.printer())
