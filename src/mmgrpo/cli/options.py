"""The arguments that the commands share, and their way to the settings."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmgrpo.errors import InputError

if TYPE_CHECKING:
    from mmgrpo.settings.schema import Settings

OVERRIDE = re.compile(r"\+*\w[\w.-]*=")


def _flag(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, show_default=False)


# Flags arrive as text and are checked with the other sources, so a bad value reads alike from all of them.
Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RECIPE] [a.b.c=value]...", help="A YAML recipe, and overrides of verl's config."),
]
Device = Annotated[str | None, _flag("cuda|cpu", "Where to train. Default: cuda.")]
Model = Annotated[str | None, _flag("M", "A Hub name, a folder, or tiny.")]
Data = Annotated[str | None, _flag("DATA", "What to train on: circles.")]
Reward = Annotated[str | None, _flag("R", "How replies are scored: count.")]
Steps = Annotated[str | None, _flag("N", "The step at which the run ends.")]
SaveEvery = Annotated[str | None, _flag("K", "Steps between checkpoints.")]
RunDir = Annotated[str | None, _flag("D", "The run folder. Default: runs/cuda or runs/cpu.")]
TrainSize = Annotated[str | None, _flag("N", "Training pictures.")]
ValSize = Annotated[str | None, _flag("N", "Held-out pictures.")]
Seed = Annotated[str | None, _flag("S", "Decides the pictures and their order.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def settings_from(context: typer.Context) -> "Settings":
    """Every parameter that is named like a setting counts as its flag."""
    from mmgrpo.settings.load import load_settings, misspelt_variables
    from mmgrpo.settings.schema import Settings
    from mmgrpo.settings.secrets import load_secret_files

    arguments = context.params.get("arguments") or ()
    overrides = [argument for argument in arguments if OVERRIDE.match(argument)]
    recipes = [argument for argument in arguments if argument not in overrides]
    if len(recipes) > 1:
        raise InputError(
            f"{recipes[1]!r} is a second recipe, or an override without a value.",
            "Give one recipe at most, and overrides as a.b.c=value.",
        )
    for warning in misspelt_variables():
        typer.echo(f"Warning: {warning}", err=True)
    load_secret_files(os.environ)
    flags = {name: value for name, value in context.params.items() if name in Settings.model_fields}
    return load_settings(Path(recipes[0]) if recipes else None, flags, overrides)
