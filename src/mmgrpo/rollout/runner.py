"""The resident runner: claims rollouts, asks the model, posts rewards. python -m ... JOB_FILE."""

import asyncio
import logging
import sys
from pathlib import Path
from typing import Any

import aiohttp

from mmgrpo.data.sample import Sample, read_samples
from mmgrpo.rewards.registry import Scorer, checked_reward
from mmgrpo.rewards.reward import Reward, RewardError
from mmgrpo.rollout.job import Job, take_gateway_key
from mmgrpo.rollout.request import request_options, sample_messages

ATTEMPTS = 3
POLL_SECONDS = 0.05
# As many as one vLLM replica runs at once.
ROLLOUTS_PER_REPLICA = {"cuda": 256, "cpu": 64}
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
        self._claimed: set[str] = set()
        self._reward_error: RewardError | None = None

    async def run(self) -> None:
        """Ends only by raising: without the gateway there is nobody to report a failure to."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                if room := self._capacity - len(self._claimed):
                    for rollout in await self._call("GET", f"/api/rollouts?state_in=queuing&limit={room}"):
                        if rollout["rollout_id"] not in self._claimed:
                            self._claimed.add(rollout["rollout_id"])
                            tasks.create_task(self._complete(rollout))
                await asyncio.sleep(POLL_SECONDS)

    async def _complete(self, rollout: dict[str, Any]) -> None:
        rollout_id, sample = rollout["rollout_id"], self._samples[rollout["input"]["row_id"]]
        await self._set_status(rollout_id, state="running")
        for attempt in map(str, range(ATTEMPTS)):
            # Only the last attempt's events are trained on, so a new id is a clean retry.
            outcome = {"last_attempt_id": attempt}
            try:
                await self._attempt(rollout_id, attempt, "train" if rollout["is_train"] else "val", sample)
            except RewardError as error:
                # The run stops at this, so the other rollouts need not wait for their own.
                self._reward_error = self._reward_error or error
                outcome |= {"state": "failed", "error_message": self._reward_error.cause}
                break
            except Exception as error:
                log.exception("Row %s failed in attempt %s", sample.id, attempt)
                outcome |= {
                    "state": "failed",
                    "error_message": f"row {sample.id}: {str(error) or repr(error)}",
                }
            else:
                outcome["state"] = "succeeded"
                break
        await self._set_status(rollout_id, **outcome)
        self._claimed.remove(rollout_id)

    async def _attempt(self, rollout_id: str, attempt: str, mode: str, sample: Sample) -> None:
        if self._reward_error:
            raise self._reward_error
        messages = sample_messages(sample)
        route = f"/proxy/rollout/{rollout_id}/attempt/{attempt}/mode/{mode}/openai/v1/chat/completions"
        choice = (await self._call("POST", route, {"messages": messages, **self._options}))["choices"][0]
        if choice["finish_reason"] not in ("stop", "length"):
            raise RuntimeError(f"vLLM ended the reply with {choice['finish_reason']!r}")
        reward = await self._score(choice["message"]["content"] or "", sample)
        event = {"event_type": "reward", "data": {"value": reward}}
        await self._call("POST", f"/api/rollouts/{rollout_id}/attempt/{attempt}/events", event)

    async def _score(self, reply: str, sample: Sample) -> float:
        if isinstance(self._scorer, Reward):
            return checked_reward(await self._scorer(reply, sample.whole_row()))
        return checked_reward(self._scorer(reply, sample.answers))

    async def _set_status(self, rollout_id: str, **status: str) -> None:
        await self._call("PATCH", f"/api/rollouts/{rollout_id}", {"status": status})

    async def _call(self, method: str, route: str, body: object = None) -> Any:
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
