"""Training on a batch that lost rows.

Fault: Agent Lightning 1.0.2 floors the batch to whole mini-batches. With one mini-batch, one lost row
leaves nothing, and the step is skipped with its logging, validation and save.
Repair: lift the floor, so that advantages and statistics come from exactly the rows that exist, and pad
only on the way to the workers, which need even shares.
Needless: once Agent Lightning pads; no release is known to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def mini_batch_shape(config: Any, questions: int, replies: int) -> Iterator[None]:
    """The floor is the product of these two values, and no method holds it alone to be overridden."""
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    before = actor.ppo_mini_batch_size, rollout.n
    actor.ppo_mini_batch_size, rollout.n = questions, replies
    try:
        yield
    finally:
        actor.ppo_mini_batch_size, rollout.n = before


def padded(batch: Any, multiple: int) -> Any:
    """Adds copies of the first row, with no advantage and no token that counts in a loss."""
    rows = len(batch)
    if rows % multiple == 0:
        return batch
    whole = batch.select_idxs([*range(rows), *[0] * (-rows % multiple)])
    for key in ("response_mask", "advantages"):
        if key in whole.batch:
            whole.batch[key][rows:] = torch.zeros(())
    return whole
