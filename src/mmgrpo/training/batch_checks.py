"""What every training batch is checked for, and measured by, before it moves any weight."""

from collections.abc import Mapping
from typing import Any

import torch

from mmgrpo.errors import InputError, RunError


def require_prompts_fit(rollouts: list[Any], max_prompt_tokens: int) -> None:
    """Agent Lightning would drop the longer ones and train on the rest."""
    for rollout in rollouts:
        if (length := max(len(turn.prompt["token_ids"]) for turn in rollout.triplets)) > max_prompt_tokens:
            raise InputError(
                f"Row {rollout.input['row_id']} has a prompt of {length} tokens, "
                f"and max_prompt_tokens is {max_prompt_tokens}.",
                "Raise max_prompt_tokens, or lower image_size.",
            )


def require_pixels(batch: Any, image_token_id: int, patches_per_token: float, needs_positions: bool = True) -> None:
    """Each image token must have its pixels and its position; upstream would warn, and train on."""
    image_tokens = (batch.batch["input_ids"] == image_token_id).sum(dim=1).tolist()
    row_inputs = batch.non_tensor_batch.get("multi_modal_inputs", [None] * len(batch))
    lacks_positions = needs_positions and batch.batch["position_ids"].dim() != 3
    for row, (tokens, inputs) in enumerate(zip(image_tokens, row_inputs, strict=True)):
        patches = len(inputs["pixel_values"]) if inputs else 0
        if (tokens_with_pixels := round(patches / patches_per_token)) != tokens:
            fault = f"has {tokens} image tokens, and pixels for {tokens_with_pixels}"
        elif batch.batch["is_drop_mask"][row] or (tokens and lacks_positions):
            fault = "has no positions for its image"
        else:
            continue
        raise RunError(
            f"Row {row} of the training batch {fault}, so the actor would not see what vLLM saw.",
            "Look for [multimodal-patch] in logs/trainer.log, and check the model's processor files.",
        )


def restore_exact_rewards(batch: Any, rewards: Mapping[str, float]) -> None:
    """Agent Lightning rounds rewards to bf16, which can't tell 0.900 from 0.901."""
    replied = batch.batch["attention_mask"][:, -batch.batch["responses"].shape[1] :]
    scores = torch.zeros(replied.shape, dtype=torch.float32)
    exact = [rewards[rollout_id] for rollout_id in batch.non_tensor_batch["rollout_id_list"]]
    scores[torch.arange(len(batch)), replied.sum(dim=1) - 1] = torch.tensor(exact, dtype=torch.float32)
    batch.batch["token_level_scores"] = scores


def require_log_probs(batch: Any) -> None:
    if "rollout_log_probs" not in batch.batch:
        raise RunError(
            "vLLM returned log-probs that are missing or not finite.",
            "The weights have probably diverged: lower learning_rate, and start in a new run folder.",
            "loss-not-finite",
        )


def logprob_gap(batch: Any) -> float:
    """The mean absolute difference, over reply tokens, between vLLM's log-probs and the actor's."""
    require_log_probs(batch)
    difference = batch.batch["rollout_log_probs"] - batch.batch["old_log_probs"]
    return float(difference[batch.batch["response_mask"].bool()].abs().mean())
