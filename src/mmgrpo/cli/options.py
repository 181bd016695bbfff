"""The arguments that several commands share, and how they become settings."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmgrpo.errors import InputError
from mmgrpo.meter import above_the_bars
from mmgrpo.settings.schema import Settings

if TYPE_CHECKING:
    from mmgrpo.inference.target import Target as FoundTarget
    from mmgrpo.run.best import StepChoice

# A word that starts like this sets a value, and any other is a recipe.
OVERRIDE = re.compile(r"\+*\w[\w.-]*=")

Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="RECIPE, NAME=VALUE",
        help="A YAML recipe, settings such as lora_rank=8, and overrides of verl's config such as data.shuffle=false.",
    ),
]
Recipe = Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML recipe.", show_default=False)]
Step = Annotated[
    str | None,
    typer.Option(
        metavar="N|best",
        help="Use the checkpoint of this step, or the one with the best held-out score. "
        "Default: the newest, except that eval and serve use a finished run's model folder.",
        show_default=False,
    ),
]
Target = Annotated[
    str | None,
    typer.Argument(metavar="TARGET", help="A run's folder or URL, a model's folder or a Hub model. Default: run_dir."),
]
RunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help="A run's folder or URL. Default: run_dir.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def printer(*, to_stderr: bool = False) -> Callable[[str], None]:
    """Returns a function that prints a line. A command that prints JSON sends all else to standard error."""

    def print_line(line: str) -> None:
        with above_the_bars():
            typer.echo(line, err=to_stderr)

    return print_line


def parse_step(text: str | None) -> "StepChoice":
    """Returns the step that `--step` names. Raises an InputError unless it is a whole number or `best`."""
    if text is None:
        return None
    if text.strip().lower() == "best":
        return "best"
    try:
        return int(text)
    except ValueError as error:
        raise InputError(f"--step is {text!r}.", "Give the number of a step, or `best`.") from error


def given_flags(context: typer.Context) -> dict[str, object]:
    """Returns the settings that the command got as flags. Each parameter that is named like a setting is one."""
    return {
        name: value for name, value in context.params.items() if name in Settings.model_fields and value is not None
    }


def recipe_and_overrides(context: typer.Context) -> tuple[Path | None, list[str]]:
    """Splits the command's `arguments` into its recipe and its NAME=VALUE words."""
    arguments = context.params.get("arguments") or ()
    overrides = [argument for argument in arguments if OVERRIDE.match(argument)]
    recipes = [argument for argument in arguments if argument not in overrides]
    if len(recipes) > 1:
        raise InputError(
            f"{recipes[1]!r} is a second recipe, or an override without a value.",
            "Give one recipe at most, and overrides as a.b.c=value.",
        )
    return (Path(recipes[0]) if recipes else None), overrides


def settings_from(
    context: typer.Context,
    recipe: Path | None = None,
    *,
    flags: Mapping[str, object] | None = None,
    base: Mapping[str, object] | None = None,
) -> Settings:
    """Returns the settings of the command's recipe, the variables and its flags.

    `flags` outrank the command's own, and `base` ranks below the recipe.
    """
    from mmgrpo.settings.load import load_settings, misspelt_variables
    from mmgrpo.settings.secrets import load_secret_files

    named_recipe, overrides = recipe_and_overrides(context)
    if not context.meta.get("has_warned"):
        context.meta["has_warned"] = True
        for warning in misspelt_variables():
            typer.echo(f"Warning: {warning}", err=True)
    load_secret_files(os.environ)
    return load_settings(named_recipe or recipe, given_flags(context) | dict(flags or {}), overrides, base=base)


def checked_flags(context: typer.Context) -> dict[str, object]:
    """Returns the flags for an API function's `**settings`. A bad one is refused here, under its flag's name."""
    settings_from(context)
    return given_flags(context)


def target_from(context: typer.Context, named: str | None, recipe: Path | None, step: str | None) -> "FoundTarget":
    """Returns the weights and the plan that the arguments of `eval` or `serve` stand for."""
    from mmgrpo.api.inference import resolve_target

    return resolve_target(named, recipe, parse_step(step), checked_flags(context), printer())
