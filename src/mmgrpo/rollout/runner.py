"""The resident runner: claims groups of rollouts, asks the model, posts rewards. python -m ... JOB_FILE."""

import asyncio
import logging
import sys
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp

from mmgrpo.data.sample import Sample, read_samples
from mmgrpo.rewards.registry import Scorer, checked_reward
from mmgrpo.rewards.reward import Reward, RewardError
from mmgrpo.rollout.job import Job, take_gateway_key
from mmgrpo.rollout.request import request_options, sample_messages
from mmgrpo.rollout.stock_routes import StockRoutes

ATTEMPTS = 3
RETRY_SECONDS = 0.5
# Twice what one vLLM replica runs at once, so that it never waits for us.
ROLLOUTS_PER_REPLICA = {"cuda": 512, "cpu": 256}
log = logging.getLogger("mmgrpo.runner")


class Runner:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        samples: dict[str, Sample],
        scorer: Reward | Scorer,
        options: dict[str, Any],
        capacity: int,
    ) -> None:
        self._session = session
        self._samples = samples
        self._scorer = scorer
        self._options = options
        self._capacity = capacity
        self._claimed = 0
        self._freed = asyncio.Event()
        self._reward_error: RewardError | None = None
        self._stock: StockRoutes | None = None

    async def run(self) -> None:
        """Ends only by raising: without the gateway there is nobody to report a failure to."""
        async with self._session.post("/groups/ended") as response:
            self._stock = StockRoutes(self._request) if response.status == HTTPStatus.NOT_FOUND else None
        async with asyncio.TaskGroup() as tasks:
            while True:
                while self._claimed >= self._capacity:
                    self._freed.clear()
                    await self._freed.wait()
                for group in await self._claim(self._capacity - self._claimed):
                    self._claimed += len(group["ids"])
                    tasks.create_task(self._complete(group["ids"], self._samples[group["row_id"]], group["is_train"]))

    async def _complete(self, ids: list[str], sample: Sample, is_train: bool) -> None:
        outcomes: list[dict[str, Any]]
        # Only the last attempt's events are trained on, so a new id is a clean retry.
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(attempt * RETRY_SECONDS)
            try:
                outcomes = [{"reward": reward} for reward in await self._attempt(ids, str(attempt), is_train, sample)]
                break
            except RewardError as error:
                # The run stops at this, so the other rollouts need not wait for their own.
                self._reward_error = self._reward_error or error
                outcomes = [{"error": self._reward_error.cause}] * len(ids)
                break
            except Exception as error:
                log.exception("Row %s failed in attempt %s", sample.id, attempt)
                outcomes = [{"error": f"row {sample.id}: {str(error) or repr(error)}"}] * len(ids)
        named = zip(ids, outcomes, strict=True)
        ended = [{"id": name, "attempt": str(attempt), **outcome} for name, outcome in named]
        await (self._stock.finish(**ended[0]) if self._stock else self._request("POST", "/groups/finish", ended))
        self._claimed -= len(ids)
        self._freed.set()

    async def _attempt(self, ids: list[str], attempt: str, is_train: bool, sample: Sample) -> list[Any]:
        if self._reward_error:
            raise self._reward_error
        body = {"messages": sample_messages(sample), **self._options}
        asked: dict[str, Any] = {"ids": ids, "attempt": attempt, "is_train": is_train, "body": body}
        replies = await (self._stock.ask(**asked) if self._stock else self._request("POST", "/groups/ask", asked))
        for reply in replies:
            if reply["finish_reason"] not in ("stop", "length"):
                raise RuntimeError(f"vLLM ended the reply with {reply['finish_reason']!r}")
        return await asyncio.gather(*(self._score(reply["text"], sample) for reply in replies))

    async def _score(self, reply: str, sample: Sample) -> float:
        if isinstance(self._scorer, Reward):
            return checked_reward(await self._scorer(reply, sample.whole_row()))
        return checked_reward(self._scorer(reply, sample.answers))

    async def _claim(self, limit: int) -> Any:
        return await (
            self._stock.claim(limit) if self._stock else self._request("POST", f"/groups/claim?limit={limit}")
        )

    async def _request(self, method: str, route: str, body: object = None) -> Any:
        async with self._session.request(method, route, json=body) as response:
            if not response.ok:
                raise RuntimeError(f"HTTP {response.status}: {(await response.text())[:500]}")
            return await response.json()


def gateway_session(url: str, key: str) -> aiohttp.ClientSession:
    # aiohttp, since httpx's pool does quadratic work with hundreds of requests in flight.
    return aiohttp.ClientSession(
        url,
        headers={"Authorization": f"Bearer {key}"},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),  # the trainer holds the deadline
    )


async def serve(job: Job, key: str) -> None:
    settings = job.plan.settings
    async with (
        gateway_session(job.gateway_url, key) as session,
        Reward(settings.reward, settings.reward_timeout_seconds) as reward,
    ):
        await Runner(
            session,
            read_samples(job.samples_file),
            reward,
            request_options(job.plan, job.model_path),
            capacity=ROLLOUTS_PER_REPLICA[settings.device] * job.plan.gpus,
        ).run()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(serve(Job.read(Path(sys.argv[1])), take_gateway_key()))
