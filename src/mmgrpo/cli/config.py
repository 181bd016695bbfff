"""`mmgrpo config`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import InputError
from mmgrpo.files import write_atomically
from mmgrpo.settings.schema import Settings

if TYPE_CHECKING:
    from mmgrpo.settings.plan import Plan


@with_setting_flags(Settings)
def config_command(
    context: typer.Context,
    arguments: options.Arguments = None,
    vllm_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Choose the cache settings for this vLLM version, not for the installed one."
        ),
    ] = None,
    as_json: options.Json = False,
    write: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the settings as a recipe.")] = None,
    save: Annotated[bool, typer.Option("--save", help="Write the run folder's config.yaml.")] = False,
    **flags: object,
) -> None:
    """Show the settings that train would use. This needs no network and no GPU."""
    from mmgrpo.settings.fit import require_fit
    from mmgrpo.settings.plan import make_plan
    from mmgrpo.settings.sizing import Sizing
    from mmgrpo.supervisor.train import save_config

    plan = make_plan(options.settings_from(context), vllm_version)
    sizing = plan.sizing or Sizing()
    for warning in (*plan.warnings, *require_fit(plan.settings, sizing.parameters, plan.gpus, sizing.gpu_bytes)):
        typer.echo(f"Warning: {warning}", err=True)
    saved = save_config(plan, options.printer(to_stderr=True)) if save else None
    if saved:
        typer.echo(f"Wrote {saved}: {plan.cache}", err=as_json)
    if write:
        _write_recipe(plan, write)
        typer.echo(f"Wrote {write}: {plan.cache}", err=as_json)
    if as_json:
        typer.echo(json.dumps(plan.as_json(), indent=2))
    elif not save and not write:
        _print_as_yaml(plan)


def _write_recipe(plan: "Plan", path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, plan.as_recipe())
    except (OSError, ValueError) as error:
        raise InputError(f"Can't write {path}: {error}.", "Name a file in a writable folder.") from error


def _print_as_yaml(plan: "Plan") -> None:
    from mmgrpo.settings.fit import describe_memory
    from mmgrpo.settings.yaml_text import format_yaml

    typer.echo(f"# Cache: {plan.cache}")
    if plan.sizing:
        typer.echo(f"# GPUs: {plan.sizing}")
        if plan.sizing.parameters:
            typer.echo(f"# {describe_memory(plan.settings, plan.sizing.parameters, plan.gpus, plan.sizing.gpu_bytes)}")
    shown = plan.as_json()
    typer.echo(format_yaml({"settings": shown["settings"], "verl": shown["verl"]}))
