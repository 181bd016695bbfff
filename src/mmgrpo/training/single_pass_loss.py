"""Agent Lightning's loss for a step with one update. verl imports it into its workers as `external_lib`.

Such an update starts from the weights that sampled, so the old log-probs are the new ones, and need no pass of their
own. vLLM's travel in their place, and give logprob_gap on the way.
"""

from typing import Any

import torch
from agentlightning.verl.per_rollout_loss import PER_ROLLOUT_MEAN_LOSS_MODE, compute_policy_loss_per_rollout_mean
from verl.trainer.ppo.core_algos import POLICY_LOSS_REGISTRY
from wrapt import register_post_import_hook

from mmgrpo.training.shared_tiles import share_equal_tiles
from mmgrpo.training.shortcuts import GAP_SUM, GAP_TOKENS


def single_pass_loss(
    *, old_log_prob: torch.Tensor, log_prob: torch.Tensor, response_mask: torch.Tensor, **others: Any
) -> tuple[torch.Tensor, dict[str, Any]]:
    own = log_prob.detach()
    loss, metrics = compute_policy_loss_per_rollout_mean(
        old_log_prob=own, log_prob=log_prob, response_mask=response_mask, **others
    )
    gaps = (own.float() - old_log_prob)[response_mask.bool()].abs()
    return loss, metrics | {GAP_SUM: gaps.sum().item(), GAP_TOKENS: float(len(gaps))}


POLICY_LOSS_REGISTRY[PER_ROLLOUT_MEAN_LOSS_MODE] = single_pass_loss
register_post_import_hook(share_equal_tiles, "transformers.models.idefics3.modeling_idefics3")
