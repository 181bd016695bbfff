"""Trying the reward on a few rows, before any time is spent on a model."""

from collections.abc import Sequence
from typing import Any

from mmgrpo.rewards.reward import score_all
from mmgrpo.settings.reward_spec import parse_reward
from mmgrpo.settings.schema import Settings

ROWS = 4
# What an untrained model says.
USELESS_REPLIES = ("", "I am not sure.")


def try_reward(settings: Settings, rows: Sequence[dict[str, Any]]) -> list[str]:
    """Raises if the reward fails; returns warnings."""
    cases = [(reply, row) for row in rows for reply in (row["answers"][0] if row["answers"] else "", *USELESS_REPLIES)]
    scores = score_all(settings.reward, settings.reward_timeout_seconds, cases)
    # The user's own may well ask for a format that a bare answer lacks.
    if len(set(scores)) > 1 or any(term.file for term in parse_reward(settings.reward)):
        return []
    return [f"The reward {settings.reward} gives a right answer, such as {cases[0][0]!r}, no more than an empty reply."]
