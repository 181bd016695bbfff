"""LoRA that reaches the rollouts and the export in full.

Fault: verl 0.9.1 rounds each merged weight to the nearest bf16 value. The base weights are bf16 values already, so an
update of under half their spacing vanishes, as most do in a run's first steps. To merge, verl also loads the whole
model onto the GPU, beside vLLM's. Its exporter writes the base model, with the adapter beside it.
Repair: merge one weight at a time on its way out, and round it without bias.
Needless: once verl does both.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from wrapt import wrap_function_wrapper

PEFT_PREFIX = "base_model.model."
# 2**32 over the golden ratio, as an int32. Its multiples spread more evenly than random numbers would.
GOLDEN_STEP = -1_640_531_527
DROPPED_BITS = 0xFFFF


def round_without_bias(weight: torch.Tensor, name: str) -> torch.Tensor:
    """From fp32 to bf16. A value a tenth of the way from one bf16 value to the next goes there in one place of ten.

    So the update arrives in full on average, however small it is. The places depend on `name` alone: the export, on
    another device, rounds as the weight sync did.
    """
    offset = zlib.crc32(name.encode()) & DROPPED_BITS
    places = torch.arange(offset, offset + weight.numel(), dtype=torch.int32, device=weight.device)
    dither = places.mul_(GOLDEN_STEP).bitwise_right_shift_(16).bitwise_and_(DROPPED_BITS).view(weight.shape)
    rounded = dither.add_(weight.view(torch.int32)).bitwise_and_(~DROPPED_BITS).view(torch.float32)
    return torch.where(weight.isfinite(), rounded, weight).bfloat16()


def merged_weights(
    state: Mapping[str, torch.Tensor],
    scale: float,
    whole: Callable[[torch.Tensor], torch.Tensor] = lambda weight: weight,
    dtype: torch.dtype | None = None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Under the base model's names, one at a time.

    `whole` gathers a sharded weight. The adapted weights come as `dtype`, or else as they are stored.
    """
    for stored_name, part in state.items():
        if ".lora_" in stored_name:
            continue
        name, weight = stored_name.removeprefix(PEFT_PREFIX).replace(".base_layer", ""), whole(part)
        layer, is_adapted, _ = stored_name.partition(".base_layer.weight")
        if is_adapted:
            wanted = dtype or weight.dtype
            # As the actor computes with them, and as a checkpoint's are exported.
            down, up = (whole(state[f"{layer}.lora_{side}.default.weight"]).to(wanted).float() for side in "AB")
            merged = weight.float() + scale * up @ down
            weight = round_without_bias(merged, name) if wanted == torch.bfloat16 else merged.to(wanted)
        yield name, weight


def weights_to_send(fsdp: Any, engine: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Merged, if there is an adapter, in the precision that the actor computes in."""
    adapter = getattr(engine.module, "peft_config", {}).get("default")

    def whole(part: Any) -> Any:
        # An offloaded shard goes to the GPU alone, so the model need not.
        return part.to(part.device_mesh.device_type).full_tensor() if isinstance(part, fsdp.DTensor) else part

    scale = adapter.lora_alpha / adapter.r if adapter else 0
    dtype = getattr(engine, "_autocast_dtype", None)
    for name, weight in merged_weights(engine.module.state_dict(), scale, whole, dtype):
        yield from fsdp.convert_weight_keys({name: weight}, engine.module).items()


def repair(fsdp: Any) -> None:
    def merged(wrapped: Any, engine: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(engine.module, "peft_config"):
            return wrapped(*args, **kwargs)
        return weights_to_send(fsdp, engine), None

    wrap_function_wrapper(fsdp, "FSDPEngine.get_per_tensor_param", merged)
