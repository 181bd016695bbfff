import json
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.errors import InputError


def score(
    context: typer.Context,
    reply: Annotated[str, typer.Option(metavar="TEXT", help="The model's reply.")],
    answer: Annotated[list[str], typer.Option(metavar="A", help="An accepted answer. Repeat it for more.")],
    reward: options.Reward = None,
    row: Annotated[str, typer.Option(metavar="JSON", help="Other columns, for a function of your own.")] = "{}",
) -> None:
    """Print the reward of one reply."""
    from mmgrpo.rewards.reward import score_all

    settings = options.settings_from(context)
    try:
        whole_row = {"row_id": "score", "question": "", "images": [], **json.loads(row), "answers": answer}
    except (ValueError, TypeError) as error:
        raise InputError(f"--row is not a JSON object: {error}.", 'Write it as \'{"unit": "cm"}\'.') from error
    (value,) = score_all(settings.reward, settings.reward_timeout_seconds, [(reply, whole_row)])
    typer.echo(round(value, 10))
