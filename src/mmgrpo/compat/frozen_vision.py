"""LoRA without a backward pass through the frozen vision tower.

Fault: verl 0.9.1, PEFT and transformers each make the output of every input embedding require a gradient, and the patch
embeddings of Qwen2.5-VL and SmolVLM count among those. Only reentrant checkpointing needs that, which verl doesn't use.
Needless: once all three leave it out for checkpointing of the other kind.
"""

from typing import Any

from wrapt import wrap_function_wrapper

HOOK_NAME = "make_inputs_require_grads"


def repair(fsdp: Any) -> None:
    def without_input_gradients(wrapped: Any, _engine: Any, args: Any, kwargs: Any) -> Any:
        model = wrapped(*args, **kwargs)
        # transformers' own disable_input_require_grads would remove only the hooks of the latest of those calls.
        for layer in model.modules():
            hooks = layer._forward_hooks
            for key in [key for key, hook in hooks.items() if getattr(hook, "__name__", None) == HOOK_NAME]:
                del hooks[key]
        return model

    wrap_function_wrapper(fsdp, "FSDPEngine._build_lora_module", without_input_gradients)
