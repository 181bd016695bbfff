"""Agent Lightning's rollout manager, with a deadline, and with failures kept out of the results."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from http import HTTPStatus
from typing import Any

from agentlightning.schemas import Event, Rollout
from agentlightning.verl.agl_rollout_manager import AglRolloutManager

from mmgrpo.errors import Breakdown, RunError
from mmgrpo.rewards.reward import RewardError
from mmgrpo.rollout.stock_routes import POLL_SECONDS

# Called with the rollouts done and their total, at least twice a second. It may raise, to give up on them.
OnWait = Callable[[int, int], None]


class CheckedRolloutManager(AglRolloutManager):  # type: ignore[misc]
    def __init__(
        self, *, rollout_timeout_seconds: float, on_wait: OnWait = lambda _done, _total: None, **arguments: Any
    ) -> None:
        super().__init__(rollout_timeout_seconds=rollout_timeout_seconds, **arguments)
        self._timeout_seconds = rollout_timeout_seconds
        self._on_wait = on_wait
        self.succeeded: list[Any] = []
        self.failed: list[Any] = []
        self.vllm_seconds = 0.0
        self._collected: dict[str, Any] = {}

    def enqueue_and_wait_until_completed(self, data: dict[str, Any], *, is_train: bool) -> list[Any]:
        # Agent Lightning would train on a failed rollout as if its reward were 0.
        rollouts = super().enqueue_and_wait_until_completed(data, is_train=is_train)
        self.succeeded, self.failed = split_by_outcome(rollouts)
        return self.succeeded

    def _create_rollouts(self, data: dict[str, Any], *, is_train: bool) -> Any:
        """Also waits for them, and fetches them. The stock loop would poll each, without a deadline, in four calls."""
        if not self._has_group_routes:
            enqueued = super()._create_rollouts(data, is_train=is_train)
            self._wait_for(len(enqueued), lambda: len(enqueued) - self._unfinished(len(enqueued)))
            return enqueued
        before = self._post("ended")
        enqueued = super()._create_rollouts(data, is_train=is_train)

        def done() -> int:
            now = self._post(f"ended?at_least={before['rollouts'] + len(enqueued)}")
            self.vllm_seconds = now["vllm_seconds"] - before["vllm_seconds"]
            return int(now["rollouts"] - before["rollouts"])

        self._wait_for(len(enqueued), done)
        self._collected = self._post("collect", [rollout.rollout_id for rollout in enqueued])
        return enqueued

    def _wait_for(self, total: int, count_done: Callable[[], int]) -> None:
        done, deadline = 0, time.monotonic() + self._timeout_seconds
        while done < total:
            self._on_wait(done, total)
            if time.monotonic() > deadline:
                raise Breakdown(
                    f"{total} rollouts did not finish in {self._timeout_seconds:g} s.",
                    "If vLLM hung, start the run again; if it is only slow, raise rollout_timeout_seconds.",
                    "stall",
                )
            done = count_done()
        self._on_wait(total, total)

    @cached_property
    def _has_group_routes(self) -> bool:
        """Our gateway has them, and Agent Lightning's own server doesn't."""
        return bool(self.client.post("/groups/ended").status_code != HTTPStatus.NOT_FOUND)

    def _unfinished(self, most: int) -> int:
        time.sleep(POLL_SECONDS)
        wanted = {"state_in": ["queuing", "running"], "limit": most}
        return len(self.client.get("/api/rollouts", params=wanted).raise_for_status().json())

    def _get_rollout(self, rollout_id: str) -> Any:
        if not self._has_group_routes:
            return super()._get_rollout(rollout_id)
        return Rollout.model_validate(self._collected["rollouts"][rollout_id]["rollout"])

    def _fetch_rollout_events(self, rollout_id: str) -> Any:
        if not self._has_group_routes:
            return super()._fetch_rollout_events(rollout_id)
        collected = self._collected["rollouts"][rollout_id]
        raw, triplets = ([Event.model_validate(event) for event in collected[name]] for name in ("raw", "triplets"))
        for event in raw:
            if event.event_type == "model_request":
                event.data["request"] = self._collected["requests"][event.data["request"]]
        return raw, triplets

    def _delete_rollout(self, rollout_id: str) -> None:
        if self._has_group_routes:
            del self._collected["rollouts"][rollout_id]
        else:
            super()._delete_rollout(rollout_id)

    # Our only hook is on_enqueue, and our gateway has forgotten a rollout by now.
    def _run_succeeded_hook(self, rollout: Any) -> None:
        if not self._has_group_routes:
            super()._run_succeeded_hook(rollout)

    def _run_failed_hook(self, rollout: Any) -> None:
        if not self._has_group_routes:
            super()._run_failed_hook(rollout)

    def _post(self, route: str, body: object = None) -> Any:
        return self.client.post(f"/groups/{route}", json=body).raise_for_status().json()


def cut_off_share(rollouts: list[Any]) -> float:
    calls = (
        event["data"] for rollout in rollouts for event in rollout.events if event["event_type"] == "model_request"
    )
    return statistics.fmean([call.get("finish_reason") == "length" for call in calls] or [0])


def split_by_outcome(rollouts: list[Any]) -> tuple[list[Any], list[Any]]:
    """The usable rollouts and the others. Raises if most failed, since the rest would be a biased sample."""
    succeeded: list[Any] = []
    failed: list[Any] = []
    for rollout in rollouts:
        rewarded = rollout.final_reward is not None and math.isfinite(rollout.final_reward)
        usable = rollout.rollout_state == "succeeded" and rollout.triplets and rewarded
        (succeeded if usable else failed).append(rollout)
    for rollout in failed:
        if (rollout.error_message or "").startswith(RewardError.START):
            raise RewardError(rollout.error_message)
    if len(failed) > len(succeeded):
        reasons = Counter(rollout.error_message or "no reply or no reward" for rollout in failed)
        raise RunError(
            f"{len(failed)} of {len(rollouts)} rollouts failed, such as {reasons.most_common(1)[0][0]}",
            "Read logs/runner.log and logs/trainer.log in the run folder, mend the cause and start again.",
            "rollouts-failing",
        )
    return succeeded, failed
