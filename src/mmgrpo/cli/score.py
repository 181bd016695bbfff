"""`mmgrpo score`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import InputError
from mmgrpo.settings.mixture import Source, source_named
from mmgrpo.settings.reward_spec import BUILT_IN_SCORERS, parse_reward
from mmgrpo.settings.schema import JudgeSettings, Settings

# The settings that decide what the scorers are told of a row.
OF_THE_ROW = (
    *("model", "image_size", "answer_coordinates", "box_format", "reply_coordinates"),
    *("length_budget", "max_reply_tokens"),
)


@with_setting_flags("reward", "reward_timeout_seconds", "requirements", *OF_THE_ROW, JudgeSettings)
def score_command(
    context: typer.Context,
    reply: Annotated[str, typer.Option(metavar="TEXT", help="The model's reply.")],
    answer: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="An accepted answer. Repeat it for more.")
    ] = None,
    row: Annotated[str, typer.Option(metavar="JSON", help="The row's other columns, such as the question.")] = "{}",
    image: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="An image of the row.")] = None,
    recipe: options.Recipe = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="In a mixture, use the reward of this source.")
    ] = None,
    as_json: options.Json = False,
    **flags: object,
) -> None:
    """Print the reward of one reply, or with --json its total and its terms."""
    from mmgrpo.api.data import score_with_terms

    chosen = _source_to_score_by(options.settings_from(context, recipe), source, flags)
    settings = chosen.settings
    try:
        columns = {**json.loads(row)}
    except (ValueError, TypeError) as error:
        raise InputError(f"--row is not a JSON object: {error}.", 'Write it as \'{"unit": "cm"}\'.') from error
    if chosen.name:
        columns = {"source_name": chosen.name} | columns
    terms = parse_reward(settings.reward)
    if not answer and any(not term.file and BUILT_IN_SCORERS[term.name].pays_own_answer for term in terms):
        raise InputError(f"The reward {settings.reward} compares the reply with an answer.", "Give --answer.")
    # Under `json`, a list of one plain text would itself be the answer.
    answers = answer[0] if answer and len(answer) == 1 else answer or []
    score = score_with_terms(settings, reply, answers, columns, image or ())
    total = None if score.total is None else round(score.total, 10)
    if as_json:
        typer.echo(
            json.dumps({"total": total, "terms": {name: round(value, 10) for name, value in score.terms.items()}})
        )
    else:
        typer.echo("None: the reply would be left out." if total is None else total)


def _source_to_score_by(settings: Settings, name: str | None, flags: Mapping[str, object]) -> Source:
    """A flag outranks a source's own setting here, and with --reward, a mixture needs no --source."""
    if name is None and flags.get("reward"):
        return Source(None, 1, settings)
    source = source_named(settings, name)
    from_flags = {setting: getattr(settings, setting) for setting, value in flags.items() if value is not None}
    return Source(source.name, source.share, source.settings.model_copy(update=from_flags))
