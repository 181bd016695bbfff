"""Runs a user's Agent Lightning agent on rows, with the gateway and the controller that training uses."""

import math
import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx

from mmgrpo.data.sample import Sample
from mmgrpo.episodes.player import Episode
from mmgrpo.errors import RunError
from mmgrpo.inference.vllm_server import start_server, wait_until_ready
from mmgrpo.meter import SamplingMeter
from mmgrpo.processes.child import Child, scratch_folder
from mmgrpo.processes.environment import stack_environment
from mmgrpo.rewards.results import Score, finite_terms, is_finite_number
from mmgrpo.rollout.agent import agent_input, env_map, import_path, require_images_fit
from mmgrpo.rollout.job import KEY_VARIABLE, Job
from mmgrpo.rollout.messages import reply_in
from mmgrpo.settings.episodes import episode_seconds
from mmgrpo.settings.plan import Plan
from mmgrpo.wording import Say

# The gateway holds the images of all the rollouts that have not been collected.
ROWS_AT_A_TIME = 200
ANSWER_SECONDS = 120
LOOPBACK = "127.0.0.1"


def run_agent(plan: Plan, model: Path, samples: Sequence[Sample], log: Path, say: Say) -> list[tuple[Episode, Score]]:
    """Returns the greedy rollout of each sample, and the score that the agent posted. vLLM logs to `log`."""
    require_images_fit(plan, samples)
    agent_log = log.with_name("agent.log")
    results: list[tuple[Episode, Score]] = []
    with (
        _running_stack(plan, model, log, agent_log) as (gateway, children),
        SamplingMeter("Playing", "rollouts", say) as meter,
    ):
        for start in range(0, len(samples), ROWS_AT_A_TIME):
            ids = _enqueue(gateway, plan, samples[start : start + ROWS_AT_A_TIME])
            for ended in _wait_until_ended(gateway, plan, start + len(ids), children):
                meter.show(ended, len(samples))
            collected = _post(gateway, "/groups/collect", ids)["rollouts"]
            results += [_result(collected[rollout_id]) for rollout_id in ids]
    failures = [score.failure for _, score in results if score.failure]
    if 2 * len(failures) > len(results):
        cause = f"{len(failures)} of {len(results)} rollouts of the agent failed, such as with: {failures[0]}"
        raise RunError(cause, f"Read {agent_log}.")
    return results


@contextmanager
def _running_stack(plan: Plan, model: Path, log: Path, agent_log: Path) -> Iterator[tuple[httpx.Client, list[Child]]]:
    """Yields a client of a gateway that knows vLLM, and the three processes."""
    key = secrets.token_urlsafe(32)
    with scratch_folder() as scratch, ExitStack() as running:
        # The gateway can't reach vLLM through a Unix socket.
        with socket.create_server((LOOPBACK, 0)) as free:
            port = free.getsockname()[1]
        arguments = [f"--host={LOOPBACK}", f"--port={port}", f"--seed={plan.settings.seed}"]
        server = running.enter_context(start_server(plan, model, arguments, log, scratch, takes_key=False))
        environ = stack_environment(plan.settings.device, scratch) | {KEY_VARIABLE: key}
        job_file = scratch / "job.json"
        agent_log.unlink(missing_ok=True)
        with socket.create_server((LOOPBACK, 0)) as listener:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            Job(plan, model, Path(), url, scratch).write(job_file)
            command = ["mmgrpo.rollout.gateway", str(job_file), str(listener.fileno())]
            gateway = running.enter_context(Child("gateway", command, agent_log, environ, [listener.fileno()]))
        controller = running.enter_context(
            Child("agent's controller", ["mmgrpo.rollout.controller", str(job_file)], agent_log, environ)
        )
        with httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False) as client:
            wait_until_ready(client, server, plan.settings.phase_timeout_seconds)
        headers = {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=url, headers=headers, timeout=ANSWER_SECONDS, trust_env=False) as client:
            _post(client, "/api/models", [{"model": str(model), "endpoint": f"http://{LOOPBACK}:{port}/v1"}])
            yield client, [controller, gateway, server]


def _enqueue(gateway: httpx.Client, plan: Plan, samples: Sequence[Sample]) -> list[str]:
    local = {"agent_class": import_path(str(plan.settings.agent))[0], "env_map": env_map(plan)}
    config = {"timeout_seconds": math.ceil(episode_seconds(plan.settings)), "local": local}
    rollouts = [{"input": agent_input(plan, sample), "is_train": False, "config": config} for sample in samples]
    return [rollout["rollout_id"] for rollout in _post(gateway, "/api/rollouts", rollouts)]


def _wait_until_ended(gateway: httpx.Client, plan: Plan, total: int, children: Sequence[Child]) -> Iterator[int]:
    """Yields the number of ended rollouts each time that it grows, until it is `total`."""
    allowed_seconds = plan.settings.rollout_timeout_seconds + episode_seconds(plan.settings)
    ended = 0
    moved_at = time.monotonic()
    while ended < total:
        for child in children:
            if child.exit_code() is not None:
                raise child.death()
        if time.monotonic() - moved_at > allowed_seconds:
            raise RunError(f"No rollout of the agent ended in {allowed_seconds:g} s.", f"Read {children[0].log}.")
        now_ended = _post(gateway, f"/groups/ended?at_least={total}")["rollouts"]
        if now_ended > ended:
            ended = now_ended
            moved_at = time.monotonic()
            yield ended


def _result(collected: dict[str, Any]) -> tuple[Episode, Score]:
    """Reads a `CollectedRollout`. The agent may have posted anything as its reward."""
    status = collected["rollout"]["status"]
    calls = [event["data"] for event in collected["raw"] if event["event_type"] == "model_request"]
    replies = tuple(reply_in(call["response"]) for call in calls if call.get("status") == "ok")
    posted = [event["data"] for event in collected["raw"] if event["event_type"] == "reward"]
    reward = posted[-1].get("value") if posted else None
    if status["state"] != "succeeded" or not replies or isinstance(reward, bool) or not is_finite_number(reward):
        failure = status.get("error_message") or "no reply or no reward"
        return Episode(failure=failure), Score(None, failure=failure)
    return Episode(replies=replies), Score(float(posted[-1]["value"]), finite_terms(posted[-1].get("terms")))


def _post(gateway: httpx.Client, route: str, body: object = None) -> Any:
    try:
        return gateway.post(route, json=body).raise_for_status().json()
    except httpx.HTTPError as error:
        raise RunError(f"The gateway failed: {error!r}.", "Read agent.log beside eval.log in the cache.") from error
