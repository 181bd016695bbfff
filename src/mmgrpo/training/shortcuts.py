"""Work that a step can leave out without changing its gradient."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentlightning.verl import rollout_adapter

from mmgrpo.models.family import Family
from mmgrpo.models.registry import DEFAULT_FAMILY

# verl averages each over the passes, which leaves their ratio as it is.
GAP_SUM, GAP_TOKENS = "actor/gap_sum", "actor/gap_tokens"


@contextmanager
def images_processed_once(family: Family = DEFAULT_FAMILY) -> Iterator[None]:
    """Agent Lightning would decode and process a group's images again for each of its rows."""
    stock = rollout_adapter._build_multi_modal_inputs
    processed: dict[tuple[str, ...], tuple[dict[str, Any], bool]] = {}

    def shared(processor: Any, image_urls: list[str]) -> tuple[dict[str, Any], bool]:
        if (key := tuple(image_urls)) not in processed:
            processed[key] = stock(functools.partial(_pixels_alone, family, processor), image_urls)
        tensors, has_token_types = processed[key]
        return dict(tensors), has_token_types

    rollout_adapter._build_multi_modal_inputs = shared
    try:
        yield
    finally:
        rollout_adapter._build_multi_modal_inputs = stock


def _pixels_alone(
    family: Family, processor: Any, text: list[str], images: list[Any], return_tensors: str
) -> dict[str, Any]:
    """The whole processor spends most of its time on checking options, so this calls the image processor alone."""
    pixels = family.joinable_pixels(processor.image_processor(images=images, return_tensors=return_tensors))
    # The caller only checks that `mm_token_type_ids` is present.
    return {**pixels, "mm_token_type_ids": None}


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


def merge_equal_replies(batch: Any) -> Any:
    """A group's equal replies become one row with the sum of their advantages, in which a single update is linear."""
    advantages = batch.batch["advantages"].clone()
    first_rows: dict[tuple[str, bytes], int] = {}
    for row, group in enumerate(batch.non_tensor_batch["uid"]):
        first = first_rows.setdefault((group, batch.batch["input_ids"][row].numpy().tobytes()), row)
        if first != row:
            advantages[first] += advantages[row]
    kept = list(first_rows.values())
    merged = batch.select_idxs(kept)
    merged.batch["advantages"] = advantages[kept]
    return merged
