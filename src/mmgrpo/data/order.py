"""Which rows a step trains on."""

import functools
import random


def rows_for_step(step: int, batch_size: int, row_count: int, seed: int, shuffle: bool = True) -> list[int]:
    """A function of the step alone (the first is 1), so a resumed run sees what an unbroken one would."""
    places = (divmod(place, row_count) for place in range((step - 1) * batch_size, step * batch_size))
    return [_epoch_order(epoch, row_count, seed)[offset] if shuffle else offset for epoch, offset in places]


@functools.lru_cache(maxsize=2)
def _epoch_order(epoch: int, row_count: int, seed: int) -> list[int]:
    return random.Random(f"{seed}-{epoch}").sample(range(row_count), row_count)
