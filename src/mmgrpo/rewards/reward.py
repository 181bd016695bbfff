"""The reward that a run uses: a weighted sum of built-in scorers and the user's functions."""

import asyncio
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from mmgrpo.errors import InputError
from mmgrpo.rewards.pool import CallFailed, Pool, WorkerLost
from mmgrpo.rewards.registry import SCORERS
from mmgrpo.settings.reward_spec import Term, parse_reward

# A function that calls a service can fail once. It gets the same reply again, so that no reply is favoured.
RETRY_SECONDS = (0.1, 1.0)
CALLS_AT_ONCE = 64


class RewardError(InputError):
    START = "The reward "

    def __init__(
        self, cause: str, fix: str = "Mend the function; `mmgrpo score` tries it on one reply. A run then resumes."
    ) -> None:
        super().__init__(cause, fix)


class Reward:
    """Use it in `async with`. `row` holds at least `answers`."""

    def __init__(self, spec: str, timeout_seconds: float) -> None:
        self._terms = parse_reward(spec)
        # math-verify can spend seconds on one reply, so it works apart too.
        self._pools = {term: Pool(term, timeout_seconds) for term in self._terms if term.file or term.name == "math"}

    async def __aenter__(self) -> Self:
        try:
            for term, pool in self._pools.items():
                with _explained(term, "can't be loaded"):
                    await pool.grow()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(pool.end() for pool in self._pools.values()))

    async def __call__(self, reply: str, row: dict[str, Any]) -> float:
        return sum([term.weight * await self._score(term, reply, row) for term in self._terms])

    async def _score(self, term: Term, reply: str, row: dict[str, Any]) -> float:
        if term not in self._pools:
            return SCORERS[term.name](reply, row["answers"])
        which = f"row {row['row_id']} and " if "row_id" in row else ""
        with _explained(term, f"failed on {which}the reply {reply[:80]!r}"):
            for pause in RETRY_SECONDS:
                try:
                    return await self._pools[term].call(reply, row)
                except CallFailed:
                    await asyncio.sleep(pause)
            return await self._pools[term].call(reply, row)


def score_all(spec: str, timeout_seconds: float, cases: Iterable[tuple[str, dict[str, Any]]]) -> list[float]:
    """The reward of each reply, given with its row."""
    remaining = iter(cases)

    async def scores() -> list[float]:
        async with Reward(spec, timeout_seconds) as reward:
            results: list[float] = []
            while batch := list(itertools.islice(remaining, CALLS_AT_ONCE)):
                results += await asyncio.gather(*(reward(reply, row) for reply, row in batch))
            return results

    return asyncio.run(scores())


@contextmanager
def _explained(term: Term, what: str) -> Iterator[None]:
    try:
        yield
    except (CallFailed, WorkerLost) as error:
        raise RewardError(f"{RewardError.START}{term.scorer} {what}: {error}.") from error
