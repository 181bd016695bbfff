"""A processor for every family.

Fault: verl 0.9.1 returns no processor of a class that it doesn't list, such as SmolVLM's. The model would train without
its images, and its checkpoints would lack the processor's files.
Needless: once verl keeps the processors that it has nothing to add to.
"""

from typing import Any

from wrapt import wrap_function_wrapper


def repair(tokenizer_utils: Any) -> None:
    def listed_or_not(wrapped: Any, _instance: None, args: Any, kwargs: Any) -> Any:
        return wrapped(*args, **kwargs) or _unlisted_processor(*args, **kwargs)

    wrap_function_wrapper(tokenizer_utils, "hf_processor", listed_or_not)


def _unlisted_processor(name_or_path: str, **options: Any) -> Any:
    from transformers import AutoConfig, AutoProcessor

    try:
        processor = AutoProcessor.from_pretrained(name_or_path, **options)
    except (OSError, ValueError):  # verl has already warned of it
        return None
    if not hasattr(processor, "image_processor"):
        return None
    processor.config = AutoConfig.from_pretrained(name_or_path, **options)
    return processor
