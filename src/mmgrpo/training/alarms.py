"""Signs that a run is alive and useless."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mmgrpo.settings.schema import Settings
from mmgrpo.training.gap_alarm import POOLED_TOKENS, GapJudge

FAILING_SHARE, CUT_OFF_SHARE = 0.1, 0.5
STEPS_OF_DAMAGE = 3


@dataclass(frozen=True)
class Alarm:
    id: str
    cause: str
    fix: str
    stops: bool = False
    spoils_weights: bool = False


@dataclass(frozen=True)
class _Sign:
    id: str
    cause: str
    fix: str
    warn_after: int = 1
    stop_after: float = math.inf
    spoils_weights: bool = False


class Alarms:
    """Each counts steps in a row, within one start of the trainer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_a_row: Counter[str] = Counter()
        self._gaps = GapJudge(settings)

    def check(self, metrics: Mapping[str, Any]) -> list[Alarm]:
        signs = list(self._signs(metrics))
        self._in_a_row = Counter({sign.id: self._in_a_row[sign.id] + 1 for sign in signs})
        alarms = []
        for sign in signs:
            steps = self._in_a_row[sign.id]
            stops = self._settings.stop_on_alarm and steps >= sign.stop_after
            if stops or steps == sign.warn_after:
                cause = f"For {steps} steps in a row, {sign.cause}." if steps > 1 else f"In this step, {sign.cause}."
                alarms.append(Alarm(sign.id, cause, sign.fix, stops, sign.spoils_weights))
        return alarms

    def _signs(self, metrics: Mapping[str, Any]) -> Iterator[_Sign]:
        settings = self._settings
        rollouts, failed = settings.batch_size * settings.group_size, metrics.get("failed_rollouts", 0)
        if failed > FAILING_SHARE * rollouts:
            cause = f"over {FAILING_SHARE:.0%} of the rollouts failed ({failed} of {rollouts})"
            yield _Sign(
                "rollouts-failing", cause, "Read logs/runner.log, and mend the rows or the agent.", STEPS_OF_DAMAGE
            )
        if (cut_off := metrics.get("replies_cut_off", 0)) > CUT_OFF_SHARE:
            cause = f"most replies were cut off at {settings.max_reply_tokens} tokens ({cut_off:.0%})"
            fix = "Raise max_reply_tokens, or ask for a shorter reply in prompt_template."
            yield _Sign("replies-cut-off", cause, fix, STEPS_OF_DAMAGE)
        numbers = (metrics.get(name, 0) for name in ("actor/loss", "actor/pg_loss", "actor/grad_norm"))
        if not all(map(math.isfinite, numbers)):
            fix = "Lower learning_rate, and check that the rewards are of a sane size."
            yield _Sign("loss-not-finite", "the loss or its gradient was not finite", fix, 1, STEPS_OF_DAMAGE, True)
        elif metrics.get("weights_updated") == 0:
            yield _Sign(
                "no-reward-variance",
                f"the replies of every group had equal rewards (now {metrics['reward']:.3g}), so nothing was learnt",
                "Read the replies in samples/. If all are wrong, check the reward, or raise temperature or group_size; "
                "if all are right, use harder data, or take the model with `mmgrpo export`.",
                math.ceil(settings.no_signal_steps / 2),
                settings.no_signal_steps,
            )
        gap, limit = metrics["logprob_gap"], self._gaps.limit
        if self._gaps.is_too_wide(gap, metrics.get("logprob_gap_tokens", POOLED_TOKENS)):
            yield _Sign(
                "logprob-gap",
                f"logprob_gap was over {limit:.3g} (now {gap:.3g}): vLLM and the actor differ in weights or pixels",
                "Drop verl overrides that touch the model, the weight sync or sampling, and start again.",
                1,
                STEPS_OF_DAMAGE,
                True,
            )
