"""Which of training's shortcuts these settings allow."""

from typing import Any

from mmgrpo.settings.guards import ACTOR, MODEL
from mmgrpo.settings.schema import Settings

STOCK_LOSS, SINGLE_PASS_LOSS = "agentlightning.verl.per_rollout_loss", "mmgrpo.training.single_pass_loss"
# With any of these set, the loss may not be Agent Lightning's plain sum over rows.
OTHER_LOSSES = (f"{ACTOR}.policy_loss.", f"{MODEL}.external_lib", "algorithm.rollout_correction.")


def old_log_probs_are_redundant(settings: Settings) -> bool:
    # An agent may make several rows a rollout, and so several updates.
    one_update = settings.mini_batch_size in (None, settings.batch_size) and not settings.agent
    needed = _value(settings, f"{ACTOR}.ppo_epochs") not in (None, 1) or _value(settings, "algorithm.use_kl_in_reward")
    plain_loss = not any(key.startswith(OTHER_LOSSES) for key in settings.verl)
    return settings.shortcuts and one_update and plain_loss and not needed


def rows_without_advantage_are_idle(settings: Settings) -> bool:
    other_terms = _value(settings, f"{ACTOR}.use_kl_loss") or _value(settings, f"{ACTOR}.entropy_coeff")
    return old_log_probs_are_redundant(settings) and not other_terms


def _value(settings: Settings, key: str) -> Any:
    return settings.verl.get(key)
