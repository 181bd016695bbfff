"""Conversations, in the forms of LLaVA, ShareGPT, OpenAI, verl and TRL."""

import json
from contextlib import suppress
from typing import Any, Literal

from mmgrpo.data.records import BadRow
from mmgrpo.data.sample import IMAGE_MARK, Turn

ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}
Messages = list[dict[str, Any]]


def as_messages(value: Any) -> Messages | None:
    """The messages, if that is what a cell holds."""
    if isinstance(value, str) and value.lstrip().startswith("[{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, list) or not value or not all(isinstance(message, dict) for message in value):
        return None
    messages = [{name.lower(): field for name, field in message.items()} for message in value]
    return messages if "role" in messages[0] or "from" in messages[0] else None


def has_images(messages: Messages) -> bool:
    with suppress(BadRow):
        return bool(read_chat(messages)[1])
    return False


def is_answered(messages: Messages) -> bool:
    return ROLES.get(_speaker(messages[-1])) == "assistant"


def read_chat(messages: Messages) -> tuple[list[Turn], list[Any]]:
    """The turns, with a mark for each image part, and the images that those parts hold themselves."""
    turns, images = [], []
    for message in messages:
        speaker = _speaker(message)
        if speaker not in ROLES:
            raise BadRow(f"a turn is by {speaker!r}, not by the system, the user or the assistant")
        content = message["content"] if message.get("content") is not None else message.get("value")
        pieces: list[str] = []
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict) and str(part.get("type")).startswith(("image", "input_image")):
                pieces.append(IMAGE_MARK)
                images += [part[name] for name in ("image", "image_url", "url", "path") if part.get(name)][:1]
                continue
            text = part.get("text") if isinstance(part, dict) else part
            if not isinstance(text, str | int | float):
                raise BadRow(f"a turn by the {ROLES[speaker]} holds something other than text and images")
            pieces.append(f"\n{text}" if pieces and pieces[-1] != IMAGE_MARK else str(text))
        turns.append(Turn(role=ROLES[speaker], text=whole_characters("".join(pieces))))
    return turns, images


def _speaker(message: dict[str, Any]) -> str:
    return str(message.get("role") or message.get("from")).strip().lower()


def whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadRow("its text holds half a character, such as an emoji that was cut in two") from error
    return text
