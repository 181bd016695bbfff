"""The CPU as a device for verl.

Fault: verl 0.8.0 takes a machine without CUDA for an NPU host, and torch.cpu for a device module.
Needless: once verl supports the CPU; no release is known to.
"""

import functools
from typing import Any

ALLOCATOR_COUNTERS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")


def add_allocator_calls(torch_cpu: Any) -> None:
    """There is no caching allocator, so it holds nothing and has nothing to free."""
    for name in (*ALLOCATOR_COUNTERS, "empty_cache", "ipc_collect"):
        setattr(torch_cpu, name, lambda *_: 0)
    torch_cpu.mem_get_info = lambda *_: (0, 0)


def schedule_on_logical_gpu(device: Any) -> None:
    """Ray is told of one GPU that isn't there; verl would ask it for an NPU."""
    device.get_resource_name = lambda: "GPU"


def use_gloo_alone(distributed: Any) -> None:
    """verl would ask for "cpu:gloo,cpu:nccl"."""
    start_group = distributed.initialize_global_process_group_ray
    distributed.initialize_global_process_group_ray = functools.partial(start_group, backend="gloo")
