"""From what a cell holds to text, lists and plain JSON."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from mmgrpo.data.chat import as_messages, read_chat, whole_characters
from mmgrpo.data.readers.json_text import Spelled
from mmgrpo.data.records import BadRow, is_empty

TAGGED_ANSWER = re.compile(r"<answer>(.*?)</answer>", re.DOTALL | re.IGNORECASE)
MAX_LIST_CHARACTERS = 100_000


def as_text(value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        raise BadRow(f"it has a {type(value).__name__} where text belongs")
    if is_empty(value):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    # pandas turns a column of whole numbers into floats at its first gap.
    if isinstance(value, float) and not isinstance(value, Spelled) and value.is_integer():
        return str(int(value))
    return whole_characters(str(value).replace("\r\n", "\n").strip())


def as_list(value: Any, plural: bool) -> list[Any]:
    """Text counts as a list as JSON or pandas write one. `[1, 2]` may be an interval, so only in a plural column."""
    if isinstance(value, str) and re.match(r"\s*\[", value) and len(value) < MAX_LIST_CHARACTERS:
        items = _written_list(value.strip())
        if items is not None and (plural or all(isinstance(item, str | dict) for item in items)):
            value = items
    return [item for item in (value if isinstance(value, list) else [value]) if not is_empty(item)]


def answers_in(value: Any, plural: bool) -> tuple[str, ...]:
    """Repeats stay, since `vqa` counts them as votes."""
    if messages := as_messages(value):
        value, plural = [read_chat(messages)[0][-1].text], False
    if isinstance(value, dict):  # `datasets` can turn a list of objects into an object of lists
        value = _answer_field(value)
    texts = (as_text(_answer_field(item) if isinstance(item, dict) else item) for item in as_list(value, plural))
    return tuple(filter(None, map(_bare_answer, texts)))


def plain(value: Any) -> Any:
    """As JSON can carry it, without the bytes of images."""
    if isinstance(value, dict):
        return {whole_characters(str(name)): plain(field) for name, field in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, bytes) or (isinstance(value, str) and value.startswith("data:image/")):
        return None
    return value if value is None or isinstance(value, int) else whole_characters(str(value))


def _written_list(text: str) -> list[Any] | None:
    with suppress(ValueError, RecursionError):
        return list(json.loads(text, parse_float=str if '"' in text else float))
    # numpy prints no commas, and Python would join its items into one.
    with_commas = re.sub(r"(?<=['\"])\s+(?=['\"])", ", ", text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(items := ast.literal_eval(with_commas), list):
            return items
    return None


def _answer_field(answer: dict[str, Any]) -> Any:
    for name, value in answer.items():
        if name.lower() in ("answer", "text", "ground_truth"):
            return value
    raise BadRow(f"its answer is an object with {', '.join(answer)}; name the field, as in answer_column: a.b")


def _bare_answer(text: str) -> str:
    tagged = TAGGED_ANSWER.findall(text)
    return str(tagged[-1] if tagged else text.rpartition("</think>")[2]).strip()
