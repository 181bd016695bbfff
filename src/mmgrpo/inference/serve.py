"""Serving a model through vLLM's OpenAI server."""

import ipaddress
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import httpx

from mmgrpo.errors import InputError, Interrupted
from mmgrpo.files import cache_dir
from mmgrpo.inference.merged_weights import merged_weights
from mmgrpo.inference.target import Target, check_host
from mmgrpo.inference.vllm_server import start_server, wait_until_ready
from mmgrpo.processes.child import Child, scratch_folder
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.plan import make_plan
from mmgrpo.settings.schema import Settings
from mmgrpo.supervisor.stop_signals import stopping_at_once

POLICY_FLAGS = ("enable-prefix-caching", "no-enable-prefix-caching", "mm-processor-cache-gb")
# No URL has this host, so vLLM fetches nothing on a client's behalf.
NO_DOMAIN = "urls-are-off.invalid"


def serve(target: Target, host: str, port: int, name: str, extra: Sequence[str], say: Callable[[str], None]) -> None:
    """Serves the target under `name`, and returns when asked to stop. `extra` holds more flags for vLLM."""
    with suppress(Interrupted), stopping_at_once(), serving(target, host, port, name, extra, say) as (_, server):
        server.wait()
        raise server.death()


@contextmanager
def serving(
    target: Target, host: str, port: int, name: str, extra: Sequence[str], say: Callable[[str], None]
) -> Iterator[tuple[str, Child]]:
    """Yields the API's URL and the server once that answers, and ends the server afterwards."""
    _refuse_reserved(extra)
    address = _free_address(host, port)
    check_host(target, say)
    plan = make_plan(target.plan.settings)
    say(f"Cache: {plan.cache}")
    if not address.is_loopback and not os.environ.get("VLLM_API_KEY"):
        say(f"Warning: whoever can reach {host} can use the model. VLLM_API_KEY sets a key.")
    arguments = [f"--host={address}", f"--port={port}", f"--served-model-name={name}"]
    if not plan.settings.allow_image_urls:
        arguments.append(f"--allowed-media-domains={NO_DOMAIN}")
    log = cache_dir() / "logs" / f"serve-{port}.log"
    url = httpx.URL(scheme="http", host="localhost" if address.is_unspecified else str(address), port=port)
    with (
        merged_weights(target, say, keep_processor=_knows_its_image_size(target)) as model,
        scratch_folder() as scratch,
        start_server(plan, model, [*arguments, *extra], log, scratch) as server,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        say(f"Starting vLLM on {target.name}. Its output goes to {log}")
        wait_until_ready(client, server, plan.settings.phase_timeout_seconds)
        say(f"Serving the model {name} at {url}/v1")
        yield f"{url}/v1", server


def _knows_its_image_size(target: Target) -> bool:
    """True for a model outside a run, whose own processor is used unless the user has set image_size."""
    settings = target.plan.settings
    usual_size = Settings(device=settings.device, data=settings.data).image_size
    needs_a_limit = target.plan.family.enlarges_every_image and not model_folder(settings.model)
    return not target.run and not needs_a_limit and settings.image_size == usual_size


def _refuse_reserved(extra: Sequence[str]) -> None:
    flags = [word.lstrip("-").partition("=")[0].replace("_", "-") for word in extra if word.startswith("--")]
    for flag in flags:
        if flag in POLICY_FLAGS:
            raise InputError(f"--{flag} would go around the cache policy.", "Set prefix_caching or mm_cache_gb.")
        if flag == "api-key":
            raise InputError("--api-key would show the key to every user of this host.", "Set VLLM_API_KEY.")


def _free_address(host: str, port: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Returns the host's address if the port is free there.

    vLLM would share a port that is taken, and the other server's /health would then pass for its own.
    """
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        socket.create_server((str(address), port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't listen on {host}, port {port}: {error}.", "Choose another --host or --port."
        ) from error
    return address
