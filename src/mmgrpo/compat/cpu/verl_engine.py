"""verl's FSDP engine on the CPU.

Fault: verl 0.8.0 registers the engine for accelerators only, and takes its padding helpers from flash-attn.
Needless: once verl supports the CPU; no release is known to.
"""

from typing import Any


def register_for_cpu(fsdp: Any) -> None:
    register = fsdp.EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
    register(fsdp.FSDPEngineWithLMHead)


def offload_nothing(fsdp: Any) -> None:
    """verl offloads the reference policy to pinned memory, which takes a CUDA driver."""
    fsdp.CPUOffloadPolicy = lambda **_: None


def pad_without_flash_attn(attention_utils: Any) -> None:
    # verl's helpers for NPUs are plain torch.
    from verl.utils import npu_flash_attn_utils

    for name in ("index_first_axis", "pad_input", "rearrange", "unpad_input"):
        setattr(attention_utils, name, getattr(npu_flash_attn_utils, name))
