"""A SmolVLM image that is not split into tiles.

Fault: transformers 5.9.0 counts 0 tiles for it instead of 1, and vLLM, which goes by that count, gives it no pixels.
Needless: once `get_number_of_image_patches` counts the tile.
"""

from typing import Any

from wrapt import wrap_function_wrapper


def repair(idefics3: Any) -> None:
    def with_the_whole_image(wrapped: Any, _info: Any, args: Any, kwargs: Any) -> Any:
        return wrapped(*args, **kwargs) or 1

    wrap_function_wrapper(idefics3, "Idefics3ProcessingInfo.get_num_patches", with_the_whole_image)
