"""The CPU as a device for verl.

Fault: verl 0.9.1 has no platform for it and falls back on CUDA, and torch.cpu lacks calls that verl makes.
Needless: once verl supports the CPU; no release is known to.
"""

import functools
from typing import Any

ALLOCATOR_COUNTERS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
CUDA_ONLY_CALLS = (
    "empty_cache",
    "manual_seed",
    "manual_seed_all",
    "set_allocator_settings",
    "set_device",
    "synchronize",
)


def add_allocator_calls(torch_cpu: Any) -> None:
    """There is no caching allocator, so it holds nothing and has nothing to free."""
    for name in (*ALLOCATOR_COUNTERS, "empty_cache", "ipc_collect"):
        setattr(torch_cpu, name, lambda *_: 0)
    torch_cpu.mem_get_info = lambda *_: (0, 0)


def add_random_state_calls(torch_cpu: Any) -> None:
    """verl restores a device's random state from a checkpoint. The CPU's is torch's own."""
    import torch

    torch_cpu.get_rng_state, torch_cpu.set_rng_state = torch.get_rng_state, torch.set_rng_state


def use_cpu_platform(platform_manager: Any) -> None:
    import torch

    class CpuPlatform(platform_manager.PlatformCUDA):  # type: ignore[misc]
        """It inherits how workers are scheduled: Ray is told of one GPU that isn't there."""

        device_name = "cpu"
        vendor_name = "cpu"
        device_module = torch.cpu

        def is_available(self) -> bool:
            return True

        def current_device(self) -> str:
            return "cpu"

        def communication_backend_name(self) -> str:
            return "gloo"

        def is_ipc_supported(self) -> bool:
            return False

    for cuda_call in CUDA_ONLY_CALLS:
        setattr(CpuPlatform, cuda_call, lambda *_: None)
    platform_manager.set_platform(CpuPlatform())


def use_gloo_alone(distributed: Any) -> None:
    """verl would ask for "cpu:gloo,cpu:nccl"."""
    start_group = distributed.initialize_global_process_group_ray
    distributed.initialize_global_process_group_ray = functools.partial(start_group, backend="gloo")
