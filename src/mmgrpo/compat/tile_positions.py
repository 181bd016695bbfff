"""The positions of a SmolVLM tile's patches, in bf16.

Fault: transformers 5.9.0 rounds each patch's coordinates to the pixels' type before it looks up the position, and vLLM
doesn't. Where the patches a side are no power of two, bf16 then gives some of them their neighbour's position.
Repair: hand over the pixels in fp32. Autocast rounds them again for the convolution.
Needless: once transformers keeps the coordinates in fp32.
"""

from typing import Any

import torch
from wrapt import wrap_function_wrapper


def repair(modeling: Any) -> None:
    def with_exact_coordinates(wrapped: Any, _embeddings: Any, args: Any, kwargs: Any) -> Any:
        pixels = kwargs.get("pixel_values")
        if pixels is not None and torch.is_autocast_enabled(pixels.device.type):
            kwargs["pixel_values"] = pixels.float()
        return wrapped(*args, **kwargs)

    wrap_function_wrapper(modeling, "Idefics3VisionEmbeddings.forward", with_exact_coordinates)
