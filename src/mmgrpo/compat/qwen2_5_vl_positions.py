"""The temporal position of an image in Qwen2.5-VL.

Fault: transformers 5.5.3 multiplies it by the video frame interval, and vLLM doesn't. The actor would be trained on
other positions than the replies were sampled with.
Needless: once transformers scales only the offset of a video's frames.
"""

from typing import Any


def repair(modeling: Any) -> None:
    stock_positions = modeling.Qwen2_5_VLModel.get_vision_position_ids

    def positions(model: Any, start_position: int, grid_thw: Any, *args: Any, **kwargs: Any) -> Any:
        time_height_width = stock_positions(model, start_position, grid_thw, *args, **kwargs)
        if grid_thw[0] == 1:
            time_height_width[0] = start_position
        return time_height_width

    modeling.Qwen2_5_VLModel.get_vision_position_ids = positions
