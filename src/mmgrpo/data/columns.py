"""Telling which columns hold the images, the question and the answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmgrpo.data.chat import as_messages, has_images, is_answered
from mmgrpo.data.image_source import looks_like_image
from mmgrpo.data.records import column_key, is_empty
from mmgrpo.data.split_names import known_split
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import Settings

# The first group with a filled column decides. Two filled in one row and one group are ambiguous.
IMAGE_NAMES = (
    ("decoded_image",),
    ("image", "images"),
    ("file_name", "file_names"),
    ("image_path", "image_paths", "image_file", "image_url", "img", "img_path", "picture", "photo", "filename"),
)
QUESTION_NAMES = (("question", "problem", "query", "prompt", "instruction"),)
ANSWER_NAMES = (
    ("reward_model.ground_truth",),
    ("answer", "answers", "solution", "label", "labels", "ground_truth", "target"),
)
# Behind a conversation's own last turn.
LOOSE_ANSWER_NAMES = (("response", "output", "completion", "expected", "correct_answer"),)
ID_NAMES = ("id", "uid", "pid", "question_id", "qid")
NUMBERED_IMAGE = re.compile(r"(?:image|img)_?(\d+)")
Row = dict[str, Any]


@dataclass(frozen=True)
class Columns:
    images: tuple[str, ...]
    """All of these count; of the others, the first that a row fills."""
    question: tuple[str, ...]
    answers: tuple[str, ...]
    has_split: bool

    def __str__(self) -> str:
        images, answers = ", ".join(self.images) or "the conversation", ", ".join(self.answers) or "the last turn"
        return f"images: {images}; question: {', '.join(self.question) or 'prompt_template'}; answers: {answers}"


def keyed(columns: Row) -> Row:
    return {column_key(name): value for name, value in columns.items()}


def value_in(row: Row, column: str) -> Any:
    """`a.b` reaches into an object."""
    if column in row or "." not in column:
        return row.get(column)
    value: Any = row
    for name in column.split("."):
        value = keyed(value).get(name) if isinstance(value, dict) else None
    return row.get(column_key(column)) if value is None else value


def known_columns(settings: Settings) -> set[str]:
    named = [settings.question_column, settings.answer_column, *(settings.image_column or "").split(",")]
    usual = [name for group in (*IMAGE_NAMES, *QUESTION_NAMES, *ANSWER_NAMES) for name in group]
    return {*usual, *ID_NAMES, "split", *map(column_key, filter(None, named))}


def choose_columns(rows: Sequence[Row], file: str, settings: Settings) -> Columns:
    """`rows` are the file's first few, by column key."""
    guess = _Guess(rows, file)
    if settings.image_column:
        images = tuple(guess.named(name, "image_column") for name in settings.image_column.split(","))
    else:
        images = guess.images()
    named_answers = (guess.named(settings.answer_column, "answer_column"),) if settings.answer_column else ()
    if settings.question_column:
        question: tuple[str, ...] = (guess.named(settings.question_column, "question_column"),)
    else:
        question = guess.question(taken=(*images, *named_answers), optional=bool(settings.prompt_template))
    chats = [chat for row in rows for column in question if (chat := as_messages(value_in(row, column)))]
    if not images and not any(map(has_images, chats)):
        raise guess.refusal("no column looks like the images", "image_column")
    answers = named_answers or guess.answers(taken=(*images, *question), in_chat=any(map(is_answered, chats)))
    has_split = any(known_split(str(row.get("split"))) for row in rows)
    return Columns(images, question, answers, has_split)


class _Guess:
    def __init__(self, rows: Sequence[Row], file: str) -> None:
        self._rows, self._file = rows, file
        self._found = list(dict.fromkeys(name for row in rows for name in row))

    def refusal(self, cause: str, setting: str) -> InputError:
        return InputError(
            f"In {self._file}, {cause}. Its columns are: {', '.join(self._found)}.",
            f"Name the column with --{setting.replace('_', '-')}, or {setting} in a recipe.",
        )

    def named(self, name: str, setting: str) -> str:
        if column_key(name) in self._found:
            return column_key(name)
        if not self._values(path := ".".join(map(column_key, name.split(".")))):
            raise self.refusal(f"there is no column {name.strip()!r}", setting)
        return path

    def images(self) -> tuple[str, ...]:
        numbered = sorted((int(match[1]), name) for name in self._found if (match := NUMBERED_IMAGE.fullmatch(name)))
        if numbered:
            return (*self._among([("image",)], "image_column"), *(name for _, name in numbered))
        by_value = [name for name in self._found if any(map(looks_like_image, self._values(name)))]
        return self._among([*IMAGE_NAMES, by_value], "image_column")

    def question(self, taken: Sequence[str], optional: bool) -> tuple[str, ...]:
        free = [name for name in self._found if name not in taken]
        chats = [name for name in free if any(map(as_messages, self._values(name))) and name != "completion"]
        # MathVista has a `query` too.
        settled = ["question"] if "decoded_image" in taken else []
        usual = [[name for name in group if name in free] for group in QUESTION_NAMES]
        asking = [name for name in free if any(str(value).rstrip().endswith("?") for value in self._values(name))]
        question = self._among([chats, settled, *usual, *([] if optional else [asking])], "question_column")
        if not question and not optional:
            raise self.refusal("no column looks like the question, and no prompt_template is set", "question_column")
        return question

    def answers(self, taken: Sequence[str], in_chat: bool) -> tuple[str, ...]:
        left = [name for name in self._found if name not in (*taken, *ID_NAMES, "split", "system", "")]
        groups = [*ANSWER_NAMES, *([["completion"]] if in_chat else [*LOOSE_ANSWER_NAMES, left])]
        answers = self._among([[name for name in group if name not in taken] for group in groups], "answer_column")
        if not answers and not in_chat:
            raise self.refusal("no column looks like the answers", "answer_column")
        return answers

    def _among(self, groups: Sequence[Sequence[str]], setting: str) -> tuple[str, ...]:
        for group in groups:
            filled = [[name for name in group if not is_empty(value_in(row, name))] for row in self._rows]
            if len(rivals := max(filled, key=len)) > 1:
                role = setting.removesuffix("_column")
                raise self.refusal(f"{' and '.join(rivals)} could each be the {role}", setting)
            if rivals:
                return tuple(name for name in group if name in self._found or self._values(name))
        # One that is there, and empty in the first rows.
        return tuple(name for group in groups for name in group if name in self._found)[:1]

    def _values(self, column: str) -> list[Any]:
        return [value for row in self._rows if not is_empty(value := value_in(row, column))]
