"""LoRA that reaches the rollouts.

Fault: verl 0.8.0 merges the adapter, takes views of the weights, and restores them before it sends them, so vLLM gets
the base model (verl#7014). Its exporter, too, writes the base model, with the adapter beside it.
Repair: merge each weight on its way out, and never touch the model.
Needless: once verl sends copies of the merged weights.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from wrapt import wrap_function_wrapper

PEFT_PREFIX = "base_model.model."


def merged_weights(
    state: Mapping[str, Any], scale: float, whole: Callable[[Any], Any] = lambda weight: weight
) -> Iterator[tuple[str, Any]]:
    """Under the base model's names, one at a time. `whole` gathers a sharded weight."""
    for name, part in state.items():
        if ".lora_" in name:
            continue
        weight = whole(part)
        layer, is_adapted, _ = name.partition(".base_layer.weight")
        if is_adapted:
            down, up = (whole(state[f"{layer}.lora_{side}.default.weight"]).float() for side in "AB")
            weight = (weight.float() + scale * up @ down).to(weight.dtype)
        yield name.removeprefix(PEFT_PREFIX).replace(".base_layer", ""), weight


def weights_to_send(fsdp: Any, engine: Any) -> Iterator[tuple[str, Any]]:
    """Unrounded, and merged if there is an adapter."""
    adapter = getattr(engine.module, "peft_config", {}).get("default")

    def whole(part: Any) -> Any:
        # An offloaded shard goes to the GPU alone, so the model need not.
        return part.to(part.device_mesh.device_type).full_tensor() if isinstance(part, fsdp.DTensor) else part

    scale = adapter.lora_alpha / adapter.r if adapter else 0
    for name, weight in merged_weights(engine.module.state_dict(), scale, whole):
        yield from fsdp.convert_weight_keys({name: weight}, engine.module).items()


def repair(fsdp: Any) -> None:
    def merged(wrapped: Any, engine: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(engine.module, "peft_config"):
            return wrapped(*args, **kwargs)
        weights = weights_to_send(fsdp, engine)
        # As verl rounds them for GPUs; compat/cpu/exact_weights says why the CPU's stay as they are.
        return ((name, weight if weight.is_cpu else weight.bfloat16()) for name, weight in weights), None

    wrap_function_wrapper(fsdp, "FSDPEngine.get_per_tensor_param", merged)
