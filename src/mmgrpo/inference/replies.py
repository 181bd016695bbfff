"""Starts vLLM by itself, and plays the episodes of rows against it."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from mmgrpo.data.sample import Sample
from mmgrpo.episodes.choice import player_for
from mmgrpo.episodes.conversation import Conversation, as_chat
from mmgrpo.episodes.player import Ask, Episode, Reply, episode_scores
from mmgrpo.episodes.session import require_working_environment
from mmgrpo.errors import RunError
from mmgrpo.inference.vllm_server import start_server, wait_until_ready
from mmgrpo.inputs.scoring import score_replies
from mmgrpo.meter import SamplingMeter
from mmgrpo.processes.child import scratch_folder
from mmgrpo.rewards.blocking import run_blocking
from mmgrpo.rewards.results import Score
from mmgrpo.rollout.messages import reply_in
from mmgrpo.rollout.request import request_options
from mmgrpo.settings.plan import Plan
from mmgrpo.settings.schema import Settings
from mmgrpo.wording import Say

REQUESTS_IN_FLIGHT = 64


def play_with_own_server(
    plan: Plan,
    model: Path,
    samples: Sequence[Sample],
    log: Path,
    say: Say,
    *,
    temperature: float = 0,
    episodes_per_row: int = 1,
) -> list[list[Episode]]:
    """Starts vLLM on the model's folder, and returns each sample's episodes. vLLM's output goes to `log`."""
    with _server_on_a_socket(plan, model, log) as socket:
        server = Server("http://vllm/v1", f"Read {log}.", socket)
        return run_blocking(server.play(plan, model, samples, say, temperature, episodes_per_row))


def score_episodes(settings: Settings, samples: Sequence[Sample], episodes: Sequence[Episode]) -> list[Score]:
    """Returns the score of each episode. `samples` has the row of each."""
    answers = [
        (episode.answer, sample) for episode, sample in zip(episodes, samples, strict=True) if episode.uses_reward
    ]
    cases = [(reply["text"], sample) for reply, sample in answers]
    return episode_scores(episodes, score_replies(settings, cases, [reply["token_ids"] for reply, _ in answers]))


class Server:
    """vLLM's OpenAI API at `url`, or on a Unix `socket`. `fix` is what to do when a request fails."""

    def __init__(self, url: str, fix: str, socket: Path | None = None) -> None:
        self._url = url
        self._fix = fix
        self._socket = str(socket) if socket else None

    async def play(
        self, plan: Plan, model: Path, samples: Sequence[Sample], say: Say, temperature: float = 0, per_row: int = 1
    ) -> list[list[Episode]]:
        """Returns `per_row` episodes for each sample. `model` is a folder with the model's config and tokenizer."""
        options = {**request_options(plan, model), "temperature": temperature, "return_token_ids": True}
        groups: dict[int, list[Episode]] = {}
        unplayed = iter(enumerate(samples))
        async with self._client(plan.settings.rollout_timeout_seconds) as client, player_for(plan, model) as player:
            meter = SamplingMeter("Sampling", "episodes" if player.has_environment else "replies", say)

            async def play_rows() -> None:
                for index, sample in unplayed:
                    groups[index] = await player.play_group(sample, per_row, self._asker(client, sample, options))
                    meter.show(len(groups) * per_row, len(samples) * per_row)

            tasks = [asyncio.create_task(play_rows()) for _ in range(REQUESTS_IN_FLIGHT)]
            try:
                await asyncio.gather(*tasks)
            finally:
                meter.close()
                for task in tasks:
                    task.cancel()
        failures = [episode.failure for group in groups.values() for episode in group if episode.failure]
        require_working_environment(failures, len(samples) * per_row)
        if len(failures) == len(samples) * per_row:
            raise RunError(f"Every episode failed, such as that of {failures[0]}.", self._fix)
        return [groups[index] for index in range(len(samples))]

    def _asker(self, client: httpx.AsyncClient, sample: Sample, options: Mapping[str, object]) -> Ask:
        async def ask(prompt: Conversation, members: list[int], _attempt: int) -> list[Reply]:
            body = {"messages": as_chat(prompt), "n": len(members), **options}
            try:
                response = await client.post("chat/completions", json=body)
                choices = response.raise_for_status().json()["choices"]
            except httpx.ConnectError as error:
                raise RunError("The connection to vLLM failed.", self._fix) from error
            except httpx.HTTPError as error:
                why = error.response.text[:300] if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
                raise RunError(f"vLLM gave no reply to row {sample.id}: {why}", self._fix) from error
            return [reply_in({"choices": [choice]}) for choice in choices]

        return ask

    def _client(self, timeout_seconds: float) -> httpx.AsyncClient:
        key = os.environ.get("VLLM_API_KEY")
        return httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(uds=self._socket, limits=httpx.Limits(max_keepalive_connections=0)),
            base_url=self._url,
            timeout=timeout_seconds,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            trust_env=False,
        )


@contextmanager
def _server_on_a_socket(plan: Plan, model: Path, log: Path) -> Iterator[Path]:
    with scratch_folder() as scratch:
        socket = scratch / "vllm.sock"
        transport = httpx.HTTPTransport(uds=str(socket))
        with (
            httpx.Client(transport=transport, base_url="http://vllm", trust_env=False) as client,
            start_server(plan, model, [f"--uds={socket}", f"--seed={plan.settings.seed}"], log, scratch) as server,
        ):
            wait_until_ready(client, server, plan.settings.phase_timeout_seconds)
            yield socket
