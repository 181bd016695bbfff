"""A weight sync that keeps fp32.

Fault: verl 0.8.0 rounds weights to bf16 on their way to vLLM, whatever vLLM's dtype. On GPUs both sides compute in
bf16 anyway. On the CPU both compute in fp32, and the rounding alone makes a logprob_gap near that of a real fault.
Needless: once verl sends the rollout's dtype; no release is known to.
"""

from typing import Any

from wrapt import wrap_function_wrapper

from mmgrpo.compat.merged_lora import weights_to_send


def repair(fsdp: Any) -> None:
    def unrounded(_wrapped: Any, engine: Any, *_: Any) -> tuple[Any, None]:
        return weights_to_send(fsdp, engine), None

    wrap_function_wrapper(fsdp, "FSDPEngine.get_per_tensor_param", unrounded)
