"""verl's FSDP engine on the CPU.

Fault: verl 0.9.1 registers the engine for accelerators only, and pins the memory that it offloads to.
Needless: once verl supports the CPU; no release is known to.
"""

from typing import Any


def register_for_cpu(fsdp: Any) -> None:
    register = fsdp.EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
    register(fsdp.FSDPEngineWithLMHead)


def offload_nothing(fsdp: Any) -> None:
    """verl offloads the reference policy to pinned memory, which takes a CUDA driver."""
    fsdp.CPUOffloadPolicy = lambda **_: None
