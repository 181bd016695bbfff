"""The Ray that a run trains on: its own, on one node or several, or one that KubeRay made."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from omegaconf import OmegaConf
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

from mmgrpo.compat import ray_api_server, ray_slow_start
from mmgrpo.errors import Breakdown, InputError, RunError
from mmgrpo.rollout.job import Job
from mmgrpo.training.ray_node import node_name

POLL_SECONDS = 0.2
# A network file system shows one node's writes to another only after a while.
SHARED_FILE_SECONDS = 600


@contextmanager
def own_ray(config: Any, job: Job) -> Iterator[None]:
    """Enters once all nodes are in it. Without Agent Lightning's worker hook (verl#1752)."""
    ray_api_server.repair()
    ray_slow_start.repair()
    ours = {"runtime_env": get_ppo_ray_runtime_env(), "include_dashboard": False}
    options: Any = OmegaConf.to_container(OmegaConf.merge(ours, config.ray_kwargs.ray_init))
    if job.ray.foreign_variables is not None:
        options["runtime_env"]["env_vars"] |= job.ray.foreign_variables
        ray.init(address=job.ray.head, runtime_env=options["runtime_env"])
    else:
        if job.ray.head:
            os.environ["RAY_GCS_SERVER_PORT"] = job.ray.head.rpartition(":")[2]
        place = {"_node_ip_address": job.ray.node_address, "_node_name": node_name(0), "_temp_dir": str(job.scratch)}
        ray.init(**options | {"address": "local"} | place)
    try:
        if job.ray.head:
            _wait_for_nodes(job)
        if job.ray.foreign_variables is not None:
            _require_shared_files(job)
        yield
    finally:
        ray.shutdown()


def wait_for_shards(workers: list[Any], folder: Path) -> None:
    """A checkpoint's seal lists what this node sees, which must by then be all that the others wrote."""
    written = ray.get([worker.__ray_call__.remote(_own_files, folder) for worker in workers])

    def unseen() -> list[str]:
        seen = _sizes_in(folder)
        return [name for sizes in written for name, size in sizes.items() if seen.get(name) != size]

    if missing := _wait_until_none(unseen, SHARED_FILE_SECONDS):
        raise RunError(
            f"Another node wrote {folder / missing[0]}, and after {SHARED_FILE_SECONDS} s it is not whole here.",
            "Put the run folder on storage that all nodes share.",
        )


def _own_files(worker: Any, folder: Path) -> dict[str, int]:
    """Rank 0, which may be on any node, also writes all that is no shard."""
    return {
        name: size
        for name, size in _sizes_in(folder).items()
        if name.endswith(f"_rank_{worker.rank}.pt") or (worker.rank == 0 and "_rank_" not in name)
    }


def _sizes_in(folder: Path) -> dict[str, int]:
    return {str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*") if file.is_file()}


def _working_nodes(job: Job) -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU", 0) >= job.plan.gpus_per_node]


def _wait_for_nodes(job: Job) -> None:
    settings = job.plan.settings

    def absent() -> list[str]:
        here = [node["NodeName"] for node in _working_nodes(job)]
        if job.ray.foreign_variables is None:
            return [node_name(rank) for rank in range(settings.nodes) if node_name(rank) not in here]
        if len(here) >= settings.nodes:
            return []
        return [f"{settings.nodes - len(here)} of {settings.nodes} nodes; it has {', '.join(here) or 'none'}"]

    if missing := _wait_until_none(absent, settings.join_timeout_seconds):
        raise (Breakdown if job.ray.foreign_variables is None else RunError)(
            f"After {settings.join_timeout_seconds:g} s, Ray at {job.ray.head} still lacks {', '.join(missing)}.",
            f"Each node needs {job.plan.gpus_per_node} GPUs in Ray, and every TCP port of the others within reach.",
            "node-missing",
        )


def _require_shared_files(job: Job) -> None:
    """On a foreign Ray, nothing of ours runs on the other nodes to fetch the model or to check the run folder."""
    exists = ray.remote(num_cpus=0)(lambda path: Path(path).exists())
    needed = (job.model_path / "config.json", job.plan.settings.run_dir / "manifest.json")

    def unseen() -> list[str]:
        return [
            f"{node['NodeName']} can't see {path.parent}"
            for node in _working_nodes(job)
            for on_it in [exists.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False))]
            for path in needed
            if not ray.get(on_it.remote(str(path)))
        ]

    if missing := _wait_until_none(unseen, min(120, job.plan.settings.join_timeout_seconds)):
        raise InputError(
            f"The node {missing[0]}.", "Put the run folder and XDG_CACHE_HOME on a volume that all nodes mount."
        )


def _wait_until_none(lacking: Callable[[], list[str]], seconds: float) -> list[str]:
    deadline = time.monotonic() + seconds
    while (missing := lacking()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return missing
