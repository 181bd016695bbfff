"""vLLM's OpenAI server, under the cache policy."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from mmgrpo.errors import RunError
from mmgrpo.meter import Meter
from mmgrpo.processes.child import Child
from mmgrpo.processes.environment import server_environment, thread_variables
from mmgrpo.processes.fork_server import VLLM_MODULES, fork_server
from mmgrpo.settings.cache_policy import CacheDecision
from mmgrpo.settings.plan import Plan
from mmgrpo.settings.sizing import SMALL_PARAMETERS, parameter_count, size_for_gpus
from mmgrpo.settings.verl_config import CPU_BLOCK_TOKENS, vllm_pass_tokens_on_cpu

SERVER_MODULE = "vllm.entrypoints.openai.api_server"
ON_THE_CPU = (
    "--dtype=float32",
    "--enforce-eager",
    "--max-num-seqs=64",
    f"--kv-cache-memory-bytes={1024**3}",
    "--skip-mm-profiling",
)


def cache_arguments(cache: CacheDecision) -> list[str]:
    """Returns vLLM's flags for the decision on its two caches."""
    prefix_caching = "--enable-prefix-caching" if cache.prefix_caching else "--no-enable-prefix-caching"
    return [prefix_caching, f"--mm-processor-cache-gb={cache.mm_cache_gb}"]


def server_arguments(plan: Plan, model: Path) -> list[str]:
    """Returns the flags with which vLLM treats the model as it does in training."""
    settings = plan.settings
    parameters = parameter_count(str(model)) or 0
    # The plan may have been made for a checkpoint, whose size it can't tell.
    gpu_bytes = plan.sizing.gpu_bytes if plan.sizing else None
    needed_gpus = size_for_gpus(settings, parameters, gpu_bytes, plan.gpus).tensor_parallel
    for_device = [f"--tensor-parallel-size={settings.tensor_parallel or settings.gpus or needed_gpus}"]
    if settings.device == "cpu":
        for_device = [*ON_THE_CPU, f"--max-num-batched-tokens={vllm_pass_tokens_on_cpu(parameters)}"]
        if settings.tensor_parallel:
            for_device.append(f"--tensor-parallel-size={settings.tensor_parallel}")
        if parameters > SMALL_PARAMETERS:
            for_device.append(f"--block-size={CPU_BLOCK_TOKENS}")
    return [
        f"--model={model}",
        *cache_arguments(plan.cache),
        f"--max-model-len={settings.max_prompt_tokens + settings.max_reply_tokens}",
        '--limit-mm-per-prompt={"video": 0}',
        # The model's own sampling defaults may hold a repetition penalty, which changes even a greedy reply.
        "--generation-config=vllm",
        f"--default-chat-template-kwargs={json.dumps(plan.family.chat_template_arguments)}",
        *(_flag(name, value) for name, value in plan.family.vllm_arguments.items()),
        *for_device,
    ]


def _flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag}={value}"


@contextmanager
def start_server(
    plan: Plan, model: Path, arguments: Sequence[str], log: Path, scratch: Path, takes_key: bool = True
) -> Iterator[Child]:
    """Yields vLLM's server as soon as it is started, with `arguments` as more flags, and ends it afterwards.

    With `takes_key`, it asks its clients for any VLLM_API_KEY.
    """
    environ = server_environment(plan.settings.device, scratch) | thread_variables(plan.settings.device, model)
    if not takes_key:
        environ.pop("VLLM_API_KEY", None)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.unlink(missing_ok=True)
    with ExitStack() as running:
        if plan.settings.fork_workers:
            _, fork_variables = running.enter_context(fork_server(VLLM_MODULES, scratch, log, environ))
            environ |= fork_variables
        command = [SERVER_MODULE, *server_arguments(plan, model), *arguments]
        yield running.enter_context(Child("vLLM server", command, log, environ))


def wait_until_ready(client: httpx.Client, child: Child, seconds: float) -> None:
    """Returns once the server answers. Raises a RunError if it ends, or takes over `seconds`."""
    deadline = time.monotonic() + seconds
    with Meter("Starting vLLM") as meter:
        while child.wait(0.25) is None:
            with suppress(httpx.HTTPError):
                client.get("/health", timeout=5).raise_for_status()
                return
            if time.monotonic() > deadline:
                raise RunError(f"vLLM did not start in {seconds:g} s.", f"Read {child.log}.")
            meter.show_waiting()
    raise child.death()
