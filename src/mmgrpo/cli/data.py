"""`mmgrpo data check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.cli.help_page import CommandWithHeadings
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import DataSettings

app = typer.Typer(help="Check a dataset before you train on it.", no_args_is_help=True)


@app.command("check", cls=CommandWithHeadings)
@with_setting_flags(
    DataSettings,
    *("device", "model", "model_revision", "image_size", "max_prompt_tokens"),
    *("reward", "reward_timeout_seconds", "requirements", "judge_url", "judge_model"),
    *("environment", "max_turns"),
)
def check_command(
    context: typer.Context,
    path: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A file, a folder, a Hub dataset, or a recipe.")
    ] = None,
    recipe: options.Recipe = None,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="Print each row as JSON, and send all other output to standard error.")
    ] = False,
    **flags: object,
) -> None:
    """Read a dataset as a run would, and summarize it. Exits 2 if it has bad rows.

    With --model, the prompts' tokens are counted too, and any environment is tried.
    """
    from mmgrpo.api.data import check_data, require_usable_rows
    from mmgrpo.data.summary import row_as_json
    from mmgrpo.settings.recipe import is_recipe

    if path and is_recipe(path):
        recipe = Path(path)
        path = None
    if path and flags.get("data"):
        raise InputError("The data is named twice: as an argument, and with --data.", "Keep one of the two.")
    settings = options.settings_from(context, recipe, flags={"data": path} if path else None)
    dataset = check_data(
        settings,
        raise_on_bad_rows=False,
        measure_prompts=True if flags.get("model") or flags.get("max_prompt_tokens") else None,
        say=options.printer(to_stderr=jsonl),
    )
    if jsonl:
        for sample in dataset.samples:
            print(json.dumps(row_as_json(sample)))
    require_usable_rows(dataset, settings)
