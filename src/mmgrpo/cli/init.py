"""`mmgrpo init`."""

from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.settings.schema import Settings


@with_setting_flags(*(name for name in Settings.model_fields if name != "data"))
def init_command(
    context: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(metavar="DATA", help="A file, a folder, a URL or a Hub dataset. Several make a mixture."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recipe file to write.")] = Path("recipe.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file if it exists.")] = False,
    **flags: object,
) -> None:
    """Read your data, and write a recipe with a reward, a prompt and limits that fit it.

    A setting that you give goes into the recipe, and replaces the automatic choice.
    """
    from mmgrpo.api.first_steps import init

    data = sources[0] if len(sources) == 1 else sources
    init(data, out, force=force, say=options.printer(), **options.checked_flags(context))
