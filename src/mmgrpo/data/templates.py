"""Checks `prompt_template` against a file's columns, and fills it in for a row."""

import re

from mmgrpo.data.cells import as_list, as_text
from mmgrpo.data.columns import ANSWER_NAMES, Columns, Row, column_path, value_in
from mmgrpo.data.image_marks import split_leading_marks
from mmgrpo.data.options import Options
from mmgrpo.data.records import column_key
from mmgrpo.data.sample import IMAGE_MARK
from mmgrpo.errors import InputError

# The first alternative passes over a LaTeX command and its arguments, as in \boxed{answer}. A typed \n is no command.
PLACEHOLDER = re.compile(r"\\(?![nt]\{)[A-Za-z]+(?:\{[\w ]+\})+|\{(\w[\w .()/%#-]*)\}")
# A backslash and an n that start no LaTeX command, unlike those of \neq and \nu.
TYPED_LINE_BREAK = re.compile(r"\\n(?![a-z])")
OPTIONS_PLACEHOLDERS = ("options", "choices")


def placeholders_in(template: str | None) -> list[str]:
    """Returns the column path of each name in braces, whether or not the data has such a column."""
    return [column_path(name) for name in PLACEHOLDER.findall(template or "") if name]


def columns_in_template(template: str | None, columns: Columns) -> set[str]:
    """Returns the columns whose values the template puts into the prompt."""
    found = (_column_named(path, columns) for path in placeholders_in(template))
    return {column for column in found if column}


def shows_options(template: str | None, columns: Columns) -> bool:
    """Whether the template has a place for the list of a row's options."""
    return any(_stands_for_options(path, columns) for path in placeholders_in(template))


def require_usable_template(template: str | None, columns: Columns) -> None:
    """Raises `InputError` if the template would drop the rows' questions or show their answers."""
    names = placeholders_in(template)
    if template and columns.question and not any(_stands_for_question(name, columns) for name in names):
        raise InputError(
            f"prompt_template has no place for the rows' questions, in the column {columns.question[0]}.",
            "Put {question} into it.",
        )
    for column in sorted(columns_in_template(template, columns)):
        if column in (*columns.answers, *columns.coordinates, *ANSWER_NAMES[-1]):
            raise InputError(
                f"{{{column}}} in prompt_template would show the model the answer.", "Take it out, or reword it."
            )


def template_warnings(template: str | None, columns: Columns) -> list[str]:
    """Returns a sentence for each part of the template that may not do what its writer meant."""
    warnings = []
    for name in dict.fromkeys(PLACEHOLDER.findall(template or "")):
        path = column_path(name)
        is_filled = _column_named(path, columns) or path == "question" or _stands_for_options(path, columns)
        # x^{2} and a_{i} are mathematics.
        if len(name) > 1 and not name.isdigit() and not is_filled:
            warnings.append(f"No column fills {{{name}}} in prompt_template, so the model sees it as it is.")
    if TYPED_LINE_BREAK.search(template or ""):
        warnings.append(
            "prompt_template has a backslash and an n, which the model sees as those two characters. "
            "For a line break, write the template in a recipe, on several lines after `|-`."
        )
    return warnings


def fill_template(template: str, question: str, row: Row, columns: Columns, options: Options | None) -> str:
    """Returns the user's turn. It is filled in one pass, so that braces in the data stay text."""
    leading_marks, question = split_leading_marks(question)

    def fill(placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return placeholder[0]
        path = column_path(placeholder[1])
        if _stands_for_question(path, columns):
            return question
        if _stands_for_options(path, columns):
            return options.listing if options else ""
        column = _column_named(path, columns)
        if not column:
            return placeholder[0]
        items = as_list(value_in(row, column), plural=column.endswith("s"))
        return "\n".join(map(as_text, items))

    filled = PLACEHOLDER.sub(fill, template)
    # Images that came before the question come before the template too, unless it has places for them.
    return filled if IMAGE_MARK in template else leading_marks + filled


def fill_in_question(template: str, question: str) -> str:
    """Returns the template with the question in its place, for a question that comes without a row."""
    return PLACEHOLDER.sub(lambda found: question if column_path(found[1] or "") == "question" else found[0], template)


def _column_named(path: str, columns: Columns) -> str | None:
    return next((column for column in (path, column_key(path)) if column in columns.names), None)


def _stands_for_question(path: str, columns: Columns) -> bool:
    return path == "question" or _column_named(path, columns) in columns.question


def _stands_for_options(path: str, columns: Columns) -> bool:
    if not columns.options:
        return False
    column = _column_named(path, columns)
    return (column,) == columns.options if column else path in OPTIONS_PLACEHOLDERS
