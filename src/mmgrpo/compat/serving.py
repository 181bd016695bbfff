"""Loads the repairs for a vLLM server that runs without verl. run/startup/sitecustomize.py imports it."""

from typing import Any

from wrapt import when_imported

from mmgrpo.compat import vllm_wakeup


@when_imported("vllm.distributed.device_communicators.shm_broadcast")
def _wake_idle_workers(shm_broadcast: Any) -> None:
    if hasattr(shm_broadcast, "SpinCondition"):  # the probe is also for a vLLM that we have not pinned
        vllm_wakeup.repair(shm_broadcast)
