"""Qwen3-VL's deepstack image features in vLLM, which reach the language model through buffers of the model's own.

Fault: below 0.23.0, vLLM hands out no buffers while they are empty. They are empty at warm-up, so the compiled model
never reads them, and samples without those features (vllm#43617).
Needless: when the oldest vLLM is 0.23.0.

Fault: sleep discards the buffers with the weights, and nothing clears them after a wake. A batch without images would
then add whatever that memory holds.
Needless: once vLLM saves or clears them; 0.24.0 doesn't.
"""

from typing import Any

from wrapt import wrap_function_wrapper


def repair(qwen3_vl: Any) -> None:
    def even_if_empty(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
        filled = getattr(model, "deepstack_input_embeds_num_tokens", 0)
        model.deepstack_input_embeds_num_tokens = filled or 1
        try:
            return wrapped(*args, **kwargs)
        finally:
            model.deepstack_input_embeds_num_tokens = filled

    def with_cleared_buffers(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
        """Every wake is followed by a weight sync, which loads weights."""
        for buffer in getattr(model, "deepstack_input_embeds", ()):
            buffer.zero_()
        return wrapped(*args, **kwargs)

    wrap_function_wrapper(qwen3_vl, "Qwen3VLForConditionalGeneration._get_deepstack_input_embeds", even_if_empty)
    wrap_function_wrapper(qwen3_vl, "Qwen3VLForConditionalGeneration.load_weights", with_cleared_buffers)
