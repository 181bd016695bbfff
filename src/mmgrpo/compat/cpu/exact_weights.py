"""A weight sync that keeps fp32.

Fault: verl 0.8.0 rounds weights to bf16 on their way to vLLM, whatever vLLM's dtype. On GPUs both sides compute in
bf16 anyway. On the CPU both compute in fp32, and the rounding alone makes a logprob_gap near that of a real fault.
Needless: once verl sends the rollout's dtype; no release is known to.
"""

from typing import Any

from wrapt import wrap_function_wrapper


def repair(fsdp: Any) -> None:
    def unrounded(wrapped: Any, engine: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        _rounded, adapter_config = wrapped(*args, **kwargs)
        weights = fsdp.convert_weight_keys(engine.module.state_dict(), engine.module)
        whole = (
            (name, part.full_tensor() if isinstance(part, fsdp.DTensor) else part) for name, part in weights.items()
        )
        return whole, adapter_config

    wrap_function_wrapper(fsdp, "FSDPEngine.get_per_tensor_param", unrounded)
