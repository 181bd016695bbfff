"""Work that a step can leave out without changing its gradient."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentlightning.verl import rollout_adapter

# verl averages each over the passes, which leaves their ratio as it is.
GAP_SUM, GAP_TOKENS = "actor/gap_sum", "actor/gap_tokens"


@contextmanager
def images_processed_once() -> Iterator[None]:
    """Agent Lightning would decode and process a group's images again for each of its rows."""
    stock = rollout_adapter._build_multi_modal_inputs
    processed: dict[tuple[str, ...], tuple[dict[str, Any], bool]] = {}

    def shared(processor: Any, image_urls: list[str]) -> tuple[dict[str, Any], bool]:
        if (key := tuple(image_urls)) not in processed:
            processed[key] = stock(functools.partial(_pixels_alone, processor), image_urls)
        tensors, has_token_types = processed[key]
        return dict(tensors), has_token_types

    rollout_adapter._build_multi_modal_inputs = shared
    try:
        yield
    finally:
        rollout_adapter._build_multi_modal_inputs = stock


def _pixels_alone(processor: Any, text: list[str], images: list[Any], return_tensors: str) -> dict[str, Any]:
    """The whole processor spends most of its time on checking options. Its token types are only asked after."""
    return {**processor.image_processor(images=images, return_tensors=return_tensors), "mm_token_type_ids": None}


def zero_level_groups(batch: Any) -> None:
    """Where a group's rewards are equal, rounding alone would give them advantages: 0.1 is not the mean of 0.1s."""
    groups = batch.non_tensor_batch["uid"]
    rewards: dict[str, set[float]] = {}
    for group, reward in zip(groups, batch.batch["token_level_rewards"].sum(dim=1).tolist(), strict=True):
        rewards.setdefault(group, set()).add(reward)
    batch.batch["advantages"][[row for row, group in enumerate(groups) if len(rewards[group]) == 1]] = 0


def rows_with_advantage(batch: Any) -> Any:
    """The loss is a sum over rows, to which the others add nothing. One stays, so that the optimizer still steps."""
    return batch.select_idxs(batch.batch["advantages"].any(dim=1).nonzero().flatten().tolist() or [0])
