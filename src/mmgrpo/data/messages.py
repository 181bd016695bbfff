"""A sample's turns as chat messages."""

from collections.abc import Iterable
from typing import Any

from mmgrpo.data.sample import IMAGE_MARK, Turn

Part = dict[str, Any]


def chat_messages(turns: Iterable[Turn], image_parts: Iterable[Part]) -> list[dict[str, Any]]:
    images = iter(image_parts)
    messages = []
    for turn in turns:
        parts: list[Part] = []
        for index, text in enumerate(turn.text.split(IMAGE_MARK) if turn.role == "user" else [turn.text]):
            parts += [next(images)] if index else []
            parts += [{"type": "text", "text": text}] if text else []
        messages.append({"role": turn.role, "content": parts})
    return messages
