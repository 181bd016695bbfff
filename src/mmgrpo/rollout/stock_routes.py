"""The runner's three calls by Agent Lightning's own routes, for a server that is not our gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

POLL_SECONDS = 0.05
Request = Callable[[str, str, object], Awaitable[Any]]


class StockRoutes:
    """As group_routes offers them, with one rollout to a group."""

    def __init__(self, request: Request) -> None:
        self._request = request

    async def claim(self, limit: int) -> list[dict[str, Any]]:
        await asyncio.sleep(POLL_SECONDS)
        queued = await self._request("GET", f"/api/rollouts?state_in=queuing&limit={limit}", None)
        for rollout in queued:
            await self._set_status(rollout["rollout_id"], state="running")
        return [{"ids": [r["rollout_id"]], "row_id": r["input"]["row_id"], "is_train": r["is_train"]} for r in queued]

    async def ask(self, ids: list[str], attempt: str, is_train: bool, body: object) -> list[dict[str, Any]]:
        proxy = f"/proxy/rollout/{ids[0]}/attempt/{attempt}/mode/{'train' if is_train else 'val'}"
        choice = (await self._request("POST", f"{proxy}/openai/v1/chat/completions", body))["choices"][0]
        return [{"text": choice["message"]["content"] or "", "finish_reason": choice["finish_reason"]}]

    async def finish(self, id: str, attempt: str, reward: float = 0, error: str | None = None) -> None:
        if error is None:
            event = {"event_type": "reward", "data": {"value": reward}}
            await self._request("POST", f"/api/rollouts/{id}/attempt/{attempt}/events", event)
        outcome = {"state": "succeeded"} if error is None else {"state": "failed", "error_message": error}
        await self._set_status(id, last_attempt_id=attempt, **outcome)

    async def _set_status(self, rollout_id: str, **status: str) -> None:
        await self._request("PATCH", f"/api/rollouts/{rollout_id}", {"status": status})
