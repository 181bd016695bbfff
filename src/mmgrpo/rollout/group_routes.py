"""Routes beside Agent Lightning's own that move a whole group, or a whole step, in one call, and wait rather than poll.

They keep its store as its own routes would: one rollout a reply, each with its own record of the request.
"""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentlightning.schemas import RolloutPatch, RolloutState
from agentlightning.server import store
from agentlightning.server.routes import events, rollouts
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic_core import from_json, to_json

CLAIM_WAIT_SECONDS = 30
# Short, since the trainer looks for a stop request between two waits.
END_WAIT_SECONDS = 0.5


class GroupRoutes:
    def __init__(self, app: FastAPI) -> None:
        self._state = app.state
        self._changed = asyncio.Event()
        self._in_flight: Counter[str] = Counter()
        self._busy_since = self._busy_seconds = 0.0
        self.router = APIRouter(prefix="/groups")
        for route in (self.claim, self.ask, self.finish, self.ended, self.collect):
            self.router.post(f"/{route.__name__}")(route)

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def claim(self, limit: int) -> Response:
        """Whole groups, up to about `limit` rollouts, which are then running."""

        def queued() -> Iterator[Any]:
            return (rollout for rollout in store._rollouts.values() if rollout.status.state == RolloutState.QUEUING)

        await self._until(lambda: any(queued()), CLAIM_WAIT_SECONDS)
        groups: list[dict[str, Any]] = []
        for (row_id, is_train), members in itertools.groupby(queued(), lambda r: (r.input["row_id"], r.is_train)):
            groups.append({"row_id": row_id, "is_train": is_train, "ids": [rollout.rollout_id for rollout in members]})
            if (limit := limit - len(groups[-1]["ids"])) <= 0:
                break
        for group in groups:
            for rollout_id in group["ids"]:
                await _set_status(rollout_id, state="running")
        return _json(groups)

    async def ask(self, request: Request) -> Response:
        """One request for all the group's replies: one replica decodes, preprocesses and encodes its images once."""
        asked = from_json(await request.body())
        proxy, ids = self._state.proxy_router, asked["ids"]
        body = proxy.prepare_body(asked["body"], "train" if asked["is_train"] else "val")
        server = min(store._models[proxy.model_name].values(), key=lambda server: self._in_flight[server.endpoint])
        answers: list[dict[str, Any]] = []
        with self._counted(server.endpoint, len(ids)):
            while len(answers) < len(ids):  # once, for a server that heeds n
                answers += await self._answers(server.endpoint, body | {"n": len(ids) - len(answers)})
        replies = []
        for rollout_id, answer in zip(ids, answers, strict=True):
            (choice,) = answer["choices"]
            record = {
                "request": body,
                "response": answer,
                "server": {"model": server.model, "endpoint": server.endpoint, "version": server.version},
                "http_status": 200,
                "status": "ok",
                "finish_reason": choice["finish_reason"],
            }
            events.record_event(rollout_id, asked["attempt"], "model_request", record)
            replies.append({"text": choice["message"]["content"] or "", "finish_reason": choice["finish_reason"]})
        return _json(replies)

    async def finish(self, request: Request) -> Response:
        """Each outcome has an `id`, an `attempt`, and a `reward` or an `error`."""
        for outcome in from_json(await request.body()):
            status = {"last_attempt_id": outcome["attempt"], "state": "succeeded"}
            if "error" in outcome:
                status |= {"state": "failed", "error_message": outcome["error"]}
            else:
                events.record_event(outcome["id"], outcome["attempt"], "reward", {"value": outcome["reward"]})
            await _set_status(outcome["id"], **status)
        return _json(None)

    async def ended(self, at_least: int = 0) -> Response:
        """Since the gateway started: the rollouts that have ended, and the time in which vLLM had a request."""
        await self._until(lambda: len(store._terminal_order) >= at_least, END_WAIT_SECONDS)
        return _json({"rollouts": len(store._terminal_order), "vllm_seconds": self._busy_seconds})

    async def collect(self, request: Request) -> Response:
        """Hands the rollouts over, and forgets them. A group's request, with its images, is sent once."""
        requests: dict[int, Any] = {}
        collected = {}
        for rollout_id in from_json(await request.body()):
            raw = []
            for event in await events.query_events(rollout_id, None, None, include_routed_experts=False):
                if event.event_type == "model_request":
                    requests[key := id(event.data["request"])] = event.data["request"]
                    event = event.model_copy(update={"data": event.data | {"request": str(key)}})
                raw.append(event)
            triplets = await events.query_events(rollout_id, None, "triplet")
            collected[rollout_id] = {"rollout": store._rollouts[rollout_id], "raw": raw, "triplets": triplets}
            await rollouts.delete_rollout(rollout_id)
        return _json({"rollouts": collected, "requests": requests})

    async def _answers(self, endpoint: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """Each reply, as the answer to a request of its own."""
        url, headers = f"{endpoint.rstrip('/')}/chat/completions", {"Content-Type": "application/json"}
        response = await self._state.http_client.post(url, content=to_json(body), headers=headers)
        if not response.is_success or not (answer := from_json(response.content)).get("choices"):
            raise HTTPException(response.status_code if response.is_error else 502, response.text[:500])
        return [answer | {"choices": [choice]} for choice in answer["choices"]]

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()

    @contextmanager
    def _counted(self, endpoint: str, replies: int) -> Iterator[None]:
        if not self._in_flight.total():
            self._busy_since = time.monotonic()
        self._in_flight[endpoint] += replies
        try:
            yield
        finally:
            self._in_flight[endpoint] -= replies
            if not self._in_flight.total():
                self._busy_seconds += time.monotonic() - self._busy_since


class AfterEachRequest:
    """ASGI middleware. Any route may have queued or ended a rollout."""

    def __init__(self, app: Any, call: Callable[[], None]) -> None:
        self._app, self._call = app, call

    async def __call__(self, *exchange: Any) -> None:
        await self._app(*exchange)
        self._call()


async def _set_status(rollout_id: str, **status: str) -> None:
    await rollouts.patch_rollout(rollout_id, RolloutPatch(status=status))


def _json(content: Any) -> Response:
    # As null, a log-prob that is not finite would fail far from its cause.
    return Response(to_json(content, inf_nan_mode="constants"), media_type="application/json")
