"""From a record's columns to a prompt, its answers and its images."""

import re
from dataclasses import dataclass
from typing import Any

from mmgrpo.data.cells import answers_in, as_list, as_text
from mmgrpo.data.chat import as_messages, read_chat
from mmgrpo.data.columns import ANSWER_NAMES, Columns, Row, value_in
from mmgrpo.data.limits import MAX_IMAGES_PER_ROW, MAX_TEXT_CHARACTERS
from mmgrpo.data.records import BadRow, column_key, is_empty
from mmgrpo.data.sample import IMAGE_MARK, Turn
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import Settings

# Not the argument of a LaTeX command, as in \boxed{answer}.
PLACEHOLDER = re.compile(r"\\[A-Za-z]+\{\w+\}|\{(\w+)\}")
CONTROL_TOKEN = re.compile(r"<\|(?:image_pad|video_pad|vision_start|vision_end|im_start|im_end)\|>")
LEADING_MARKS = re.compile(rf"(?:\s*{IMAGE_MARK})*\s*")
# Between two paths in one cell.
NEXT_PATH = re.compile(r"(?:(?<=\.\w{3})|(?<=\.(?:jpeg|webp|tiff)))\s*[;|,\n]\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Content:
    question: str
    prompt: tuple[Turn, ...]
    answers: tuple[str, ...]
    images: list[Any]


def read_row(row: Row, columns: Columns, settings: Settings) -> Content:
    _, asked = _first_filled(row, columns.question)
    messages = as_messages(asked)
    turns, images = read_chat(messages) if messages else ([Turn(role="user", text=as_text(asked))], [])
    images = images or _images(row, columns)
    # The prompt ends with the user's last turn, so what answers it never reaches the model.
    last_reply = ""
    while turns and turns[-1].role != "user":
        last_reply = turn.text if (turn := turns.pop()).role == "assistant" and not last_reply else last_reply
    if not turns:
        raise BadRow("its conversation has no turn by the user")
    column, given = _first_filled(row, columns.answers)
    if not (answers := answers_in(given, column.endswith("s")) or answers_in([last_reply], plural=False)):
        raise BadRow("it has no answer")
    if columns.question and not turns[-1].text.replace(IMAGE_MARK, "").strip() and not settings.prompt_template:
        raise BadRow("it has no question")
    _check_images(turns, len(images))
    if settings.prompt_template:
        turns[-1] = Turn(role="user", text=_filled_in(settings.prompt_template, turns[-1].text, row, columns))
    if system := settings.system_prompt or as_text(row.get("system")):
        turns = [Turn(role="system", text=system), *(turn for turn in turns if turn.role != "system")]
    _check_text([*(turn.text for turn in turns), *answers])
    turns = _with_images_placed(turns, len(images))
    question = re.sub(rf"[ \t]*(?:{IMAGE_MARK}[ \t]*)+", " ", turns[-1].text).strip()
    usual = len(turns) == 1 and turns[0].text == IMAGE_MARK * len(images) + question
    return Content(question, () if usual else tuple(turns), answers, images)


def check_template(template: str | None, columns: Columns, first_row: Row) -> None:
    names = {column_key(name) for name in PLACEHOLDER.findall(template or "") if name}
    if template and columns.question and not names & {"question", *columns.question}:
        raise InputError(
            f"prompt_template has no place for the rows' questions, in the column {columns.question[0]}.",
            "Put {question} into it.",
        )
    if leaking := names & set(first_row) & {*columns.answers, *ANSWER_NAMES[-1]}:
        raise InputError(
            f"{{{leaking.pop()}}} in prompt_template would show the model the answer.", "Take it out, or reword it."
        )


def _first_filled(row: Row, names: tuple[str, ...]) -> tuple[str, Any]:
    values = ((name, value_in(row, name)) for name in (*names, *map(_other_number, names)))
    return next(((name, value) for name, value in values if not is_empty(value)), ("", None))


def _other_number(name: str) -> str:
    """JSON rows that have `answer` are often joined by some with `answers`, and so with images."""
    return name.removesuffix("s") if name.endswith("s") else f"{name}s"


def _images(row: Row, columns: Columns) -> list[Any]:
    cells = [value_in(row, name) for name in columns.images]
    cells = [cell for cell in cells if not is_empty(cell)] or [_first_filled(row, columns.images)[1]]
    images = [image for cell in cells for image in as_list(cell, plural=True)]
    return [path for image in images for path in (NEXT_PATH.split(image) if _is_path(image) else [image]) if path]


def _is_path(image: Any) -> bool:
    return isinstance(image, str) and not image.startswith("data:")


def _check_images(turns: list[Turn], images: int) -> None:
    if not images:
        raise BadRow("it has no image")
    if images > MAX_IMAGES_PER_ROW:
        raise BadRow(f"it has {images} images, over the limit of {MAX_IMAGES_PER_ROW}")
    if any(IMAGE_MARK in turn.text for turn in turns if turn.role != "user"):
        raise BadRow(f"it has {IMAGE_MARK} in a turn that is not the user's")


def _check_text(texts: list[str]) -> None:
    if (length := sum(map(len, texts))) > MAX_TEXT_CHARACTERS:
        raise BadRow(f"it has {length:,} characters of text, over the limit of {MAX_TEXT_CHARACTERS:,}")
    for token in filter(None, map(CONTROL_TOKEN.search, texts)):
        raise BadRow(f"its text holds the model's control token {token[0]}; mark an image's place with {IMAGE_MARK}")


def _filled_in(template: str, question: str, row: Row, columns: Columns) -> str:
    """In one pass, so that braces in the data stay text. Images that led the question lead the result."""
    lead = LEADING_MARKS.match(question)
    assert lead is not None

    def fill(placeholder: re.Match[str]) -> str:
        name = column_key(placeholder[1] or "")
        if name in ("question", *columns.question):
            return question[lead.end() :]
        if not name or name not in row:
            return placeholder[0]
        return "\n".join(map(as_text, as_list(row[name], name.endswith("s"))))

    return ("" if IMAGE_MARK in template else lead[0]) + PLACEHOLDER.sub(fill, template)


def _with_images_placed(turns: list[Turn], images: int) -> list[Turn]:
    marks = sum(turn.text.count(IMAGE_MARK) for turn in turns if turn.role == "user")
    if marks not in (0, images):
        raise BadRow(f"it has {images} image{'s' * (images > 1)} and {marks} {IMAGE_MARK} mark{'s' * (marks > 1)}")
    placed, unplaced = [], images - marks
    for turn in turns:
        text = turn.text.strip()
        if turn.role == "user" and (lead := LEADING_MARKS.match(text)):
            text, unplaced = IMAGE_MARK * (unplaced + lead[0].count(IMAGE_MARK)) + text[lead.end() :], 0
        placed.append(Turn(role=turn.role, text=text))
    return placed
