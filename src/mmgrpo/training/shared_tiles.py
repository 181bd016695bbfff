"""Within one pass of the actor, SmolVLM's vision tower sees a group's image once, instead of once for each reply."""

from typing import Any

import torch
from wrapt import wrap_function_wrapper


def share_equal_tiles(modeling: Any) -> None:
    def features_of_distinct_tiles(wrapped: Any, _model: Any, args: Any, kwargs: Any) -> Any:
        pixel_values, mask = args
        if mask is not None:  # padded tiles, which a run never has
            return wrapped(*args, **kwargs)
        tiles = pixel_values.flatten(end_dim=1)
        distinct, places = _distinct(tiles)
        output = wrapped(distinct.unsqueeze(1), None, **kwargs)
        output.pooler_output = output.pooler_output[places]
        return output

    wrap_function_wrapper(modeling, "Idefics3Model.get_image_features", features_of_distinct_tiles)


def _distinct(tiles: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """The distinct tiles, and each tile's place among them. torch.unique would sort them, which takes far longer."""
    distinct: list[torch.Tensor] = []
    place_by_pixels: dict[bytes, int] = {}
    places = []
    for tile, pixels in zip(tiles, tiles.view(torch.uint8).cpu().numpy(), strict=True):
        place = place_by_pixels.setdefault(pixels.tobytes(), len(distinct))
        if place == len(distinct):
            distinct.append(tile)
        places.append(place)
    return torch.stack(distinct), places
