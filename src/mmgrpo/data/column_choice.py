"""Chooses which columns of a file hold the images, the question, the options, the answers and the split."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from mmgrpo.data.columns import (
    ANSWER_NAMES,
    CLASS_NAMES,
    ID_NAMES,
    IMAGE_NAMES,
    LOOSE_ANSWER_NAMES,
    NUMBERED_IMAGE,
    OPTION_ANSWER_NAMES,
    OPTIONS_NAMES,
    PAGE_NAMES,
    QUESTION_NAMES,
    REGION_NAMES,
    SPLIT_NAMES,
    VIDEO_NAMES,
    Columns,
    Row,
    column_path,
    named_columns,
)
from mmgrpo.data.image_path import columns_in_image_path
from mmgrpo.data.options import LETTERS
from mmgrpo.data.pdf_pages import names_pdf
from mmgrpo.data.records import column_key
from mmgrpo.data.split_names import HELD_OUT, split_name
from mmgrpo.data.survey import ColumnFacts, Survey
from mmgrpo.data.templates import placeholders_in
from mmgrpo.data.text_only import NAMED_FOR_IMAGES
from mmgrpo.errors import InputError
from mmgrpo.grounding.in_json import NAMED_NUMBERS
from mmgrpo.settings.reward_spec import grounding_kind, has_scorer
from mmgrpo.settings.schema import Settings

NO_OPTIONS = "none"
NO_ANSWERS = "none"
OPTION_COLUMN_PREFIXES = ("", "option_", "option", "choice_", "choice")
# A column is no candidate for a role if another has this many times as many cells that suit the role.
STRAY_RATIO = 10
MAX_COLUMNS_LISTED = 40
Group = Sequence[str]


def choose_columns(rows: Iterable[Row], file: str, settings: Settings) -> Columns:
    """Returns the roles of a file's columns, given its rows by column key. Raises `InputError` if they are unclear."""
    return ColumnChooser(survey_rows(rows, settings), file, settings).choose()


def survey_rows(rows: Iterable[Row], settings: Settings, asked_split: str | None = None) -> Survey:
    """Surveys the rows, with the nested columns and the splits that the settings name, and `asked_split`."""
    paths = [
        *ANSWER_NAMES[0],
        *map(column_path, named_columns(settings)),
        *placeholders_in(settings.prompt_template),
        *map(column_path, columns_in_image_path(settings.image_path)),
    ]
    splits = [split_name(name) for name in (settings.train_split, settings.val_split, asked_split) if name]
    return Survey(rows, paths, splits)


def listed_columns(columns: Sequence[str]) -> str:
    """Returns the names with commas between them, for a message."""
    listed = ", ".join(column[:100] for column in columns[:MAX_COLUMNS_LISTED])
    if len(columns) > MAX_COLUMNS_LISTED:
        return f"{listed} and {len(columns) - MAX_COLUMNS_LISTED:,} more"
    return listed


class ColumnChooser:
    """Gives each role to the column that the settings name, or else to the one that the survey points to."""

    def __init__(self, survey: Survey, file: str, settings: Settings) -> None:
        self._survey = survey
        self._file = file
        self._settings = settings
        self._found = survey.top_level_columns()

    def choose(self) -> Columns:
        """Returns the roles, or raises `InputError` if one has no column or two equally likely ones."""
        settings = self._settings
        survey = self._survey
        has_answers = column_key(settings.answer_column or "") != NO_ANSWERS
        coordinates = self._coordinates() if has_answers else ()
        answers: tuple[str, ...] = ()
        if has_answers and not coordinates:
            answers = self._with_substitutes(self._named(settings.answer_column, "answer_column"))
        images = self._images()
        videos = self._videos(images)
        images = (*(column for column in images if column not in videos), *videos)
        question = self._with_substitutes(self._named(settings.question_column, "question_column"))
        question = question or self._question({*images, *answers})
        has_conversation_images = any(survey.facts(column).has_conversation_images for column in question)
        if not images and not has_conversation_images:
            self._require_meant_as_text(question, answers)
        options = self._options({*images, *question, *answers})
        split = self._split({*images, *question, *answers, *options})
        page = self._page(images, {*images, *question, *answers})
        if has_answers and not answers and not coordinates:
            answers = self._answers({*images, *question, *options, split or "", page or ""}, question, bool(options))
        return Columns(
            images=images,
            videos=videos,
            question=question,
            answers=answers,
            has_answers=has_answers,
            answers_are_json=has_scorer(settings.reward, "json"),
            coordinates=coordinates,
            labels=self._labels(answers, coordinates, {*images, *question, *answers, *options}),
            has_split=split is not None,
            has_conversation_images=has_conversation_images,
            split=split or "split",
            options=options,
            page=page,
            answers_have_parts=any(survey.facts(column).has_structures for column in answers),
            has_system=survey.facts("system").filled > 0 and "system" not in (*question, *answers, *options),
            image_path=settings.image_path,
            names=frozenset(survey.columns),
        )

    def _images(self) -> tuple[str, ...]:
        named = self._several_named(self._settings.image_column, "image_column")
        if self._settings.image_path:
            return self._columns_of_image_path(named)
        if named:
            return self._with_substitutes(named)
        numbers = {column: NUMBERED_IMAGE.fullmatch(column) for column in self._found}
        numbered = sorted((int(number[1]), column) for column, number in numbers.items() if number)
        if numbered:
            chosen = (*self._first_group([("image",)], "image_column"), *(column for _, column in numbered))
        else:
            by_value = self._candidates(self._found, lambda facts: facts.images)
            # Beside images, and in rows that are meant as text, a PDF only says where a row came from.
            if not by_value and self._settings.text_only_rows != "on":
                by_value = self._candidates(self._found, lambda facts: facts.pdfs)
            chosen = self._first_group([*IMAGE_NAMES, by_value], "image_column")
        return self._with_substitutes(chosen, itertools.chain(*IMAGE_NAMES))

    def _videos(self, images: Group) -> tuple[str, ...]:
        """Beside images, a column of clips may only say where each came from, so it counts only if it is named."""
        named = self._several_named(self._settings.video_column, "video_column")
        has_images = any(self._survey.facts(column).filled for column in images if column not in VIDEO_NAMES)
        if (
            named
            or has_images
            or self._settings.image_column
            or any(facts.has_conversation_images for facts in self._survey.columns.values())
        ):
            return named
        if self._settings.text_only_rows == "on" and not any(self._survey.facts(name).videos for name in self._found):
            return ()
        by_name = [name for name in VIDEO_NAMES if self._survey.facts(name).filled]
        return self._first_group([by_name, self._candidates(self._found, lambda facts: facts.videos)], "video_column")

    def _page(self, images: Group, taken: Collection[str]) -> str | None:
        if not names_pdf(self._settings.image_path) and not any(self._survey.facts(column).pdfs for column in images):
            return None
        return next((name for name in PAGE_NAMES if name not in taken and self._survey.facts(name).filled), None)

    def _require_meant_as_text(self, question: Group, answers: Group) -> None:
        """Raises `InputError` if a file in which no images were found seems to need some."""
        settings = self._settings
        if settings.text_only_rows == "on":
            return
        others = [column for column in self._found if column not in (*question, *answers)]
        names_images = any(NAMED_FOR_IMAGES.search(column) and self._survey.facts(column).filled for column in others)
        asks_all_rows_alike = not question and not set(placeholders_in(settings.prompt_template)) & {
            *self._survey.columns
        }
        if settings.text_only_rows == "off" or names_images or asks_all_rows_alike:
            refusal = self._refusal("no column looks like the images", "image_column")
            raise InputError(refusal.cause, f"{refusal.fix} If the rows have no images, set text_only_rows: on.")

    def _columns_of_image_path(self, image_columns: Group) -> tuple[str, ...]:
        names = columns_in_image_path(self._settings.image_path)
        columns = tuple(dict.fromkeys(column for name in names for column in self._named(name, "image_path")))
        for column in image_columns:
            if column not in columns:
                raise InputError(
                    f"image_column names {column}, but the images come from image_path, which does not use it.",
                    f"Put {{{column}}} into image_path, or leave image_column out.",
                )
        return columns

    def _question(self, taken: Collection[str]) -> tuple[str, ...]:
        free = [column for column in self._found if column not in taken]
        conversations = self._candidates(
            [column for column in free if column != "completion"], lambda facts: facts.conversations
        )
        in_many_rows = [
            column
            for column in conversations
            if STRAY_RATIO * self._survey.facts(column).conversations >= self._survey.row_count
        ]
        usual = [column for column in QUESTION_NAMES[0] if column in free]
        groups = [in_many_rows]
        if "decoded_image" in taken:
            groups.append(["question"])  # MathVista has a `query` too.
        groups += [usual, conversations]
        template = self._settings.prompt_template
        if not template or "question" in placeholders_in(template):
            groups.append(self._candidates(free, lambda facts: facts.questions))
        question = self._first_group(groups, "question_column")
        if not question and not template:
            raise self._refusal("no column looks like the question, and no prompt_template is set", "question_column")
        return self._with_substitutes(question, [*conversations, *usual])

    def _options(self, taken: Collection[str]) -> tuple[str, ...]:
        named = self._settings.options_column
        if named and column_key(named) == NO_OPTIONS:
            return ()
        if named:
            return self._several_named(named, "options_column")
        lists = [column for column in OPTIONS_NAMES if column not in taken and self._survey.facts(column).has_options]
        if len(lists) > 1:
            raise self._refusal(f"{' and '.join(lists)} could each be the options", "options_column")
        return tuple(lists) or self._a_column_for_each_option(taken)

    def _a_column_for_each_option(self, taken: Collection[str]) -> tuple[str, ...]:
        """Finds the columns `A`, `B` and so on, or `option_a`, `choice_1` and their like."""
        for prefix in OPTION_COLUMN_PREFIXES:
            series: list[Iterable[object]] = [LETTERS.lower()]
            if prefix:
                series += [range(len(LETTERS)), range(1, len(LETTERS) + 1)]
            for labels in series:
                names = (f"{prefix}{label}" for label in labels)
                columns = tuple(itertools.takewhile(lambda name: name in self._survey.columns, names))
                if len(columns) > 1 and not any(column in taken for column in columns):
                    return columns
        return ()

    def _split(self, taken: Collection[str]) -> str | None:
        if self._survey.facts("split").splits:
            return "split"
        answer_names = {*ANSWER_NAMES[-1], *LOOSE_ANSWER_NAMES[0]}
        nested = [column for column in self._survey.columns if column.endswith(".split")]
        for column in (*self._found, *nested):
            facts = self._survey.facts(column)
            if column in taken or column in answer_names or not facts.splits:
                continue
            divides_the_rows = len(facts.splits) > 1 or facts.split_cells < self._survey.row_count
            if column in SPLIT_NAMES and divides_the_rows:
                return column
            # Under any other name, it must hold nothing else: `train` may also be a vehicle.
            if facts.split_cells == facts.filled and "train" in facts.splits and not facts.splits.isdisjoint(HELD_OUT):
                return column
        return None

    def _answers(self, taken: Collection[str], question: Group, has_options: bool) -> tuple[str, ...]:
        conversations = sum(self._survey.facts(column).conversations for column in question)
        answered = sum(self._survey.facts(column).answered_conversations for column in question)
        groups: list[Group] = list(ANSWER_NAMES)
        if grounding_kind(self._settings.reward):
            groups[-1] = [name for name in groups[-1] if name not in ("label", "labels")]
            groups += [*REGION_NAMES, ("label", "labels")]
        if answered and 2 * answered >= conversations:
            groups.append(["completion"])
        else:
            groups += LOOSE_ANSWER_NAMES
            if has_options:
                groups.append(OPTION_ANSWER_NAMES)
            groups.append(self._columns_left(taken))
        if any("solution" in filled and filled & {"answer", "answers"} for filled in self._survey.filled_together):
            # Beside an answer, as in ScienceQA and MATH-V, a solution only explains it.
            taken = {*taken, "solution"}
        groups = [[column for column in group if column not in taken] for group in groups]
        answers = self._first_group(groups, "answer_column")
        if not answers and not answered:
            raise self._refusal("no column looks like the answers", "answer_column")
        return self._with_substitutes(answers, itertools.chain(*groups[: len(ANSWER_NAMES)]))

    def _coordinates(self) -> tuple[str, ...]:
        """Returns the columns that hold one number each of a box or a point, as `xmin` and its like do."""
        kind = grounding_kind(self._settings.reward)
        named = self._settings.answer_column or ""
        if kind and named.count(",") in (1, 3) and column_key(named) not in self._survey.columns:
            return self._several_named(named, "answer_column")
        usual = [name for name in itertools.chain(*ANSWER_NAMES, *REGION_NAMES) if name not in ("label", "labels")]
        if not kind or named or any(self._survey.facts(name).filled for name in usual):
            return ()
        # Beside a point, `width` and `height` are those of the image.
        choices = [("x", "y"), *NAMED_NUMBERS] if kind == "point" else [key for key in NAMED_NUMBERS if len(key) == 4]
        return next((names for names in choices if all(self._survey.facts(name).filled for name in names)), ())

    def _labels(self, answers: Group, coordinates: Group, taken: Collection[str]) -> str | None:
        """Returns the column that names the answer's boxes or points, if there is one."""
        if not grounding_kind(self._settings.reward):
            return None
        names = ["label", "labels"]
        # Beside a column named `answer`, a category is more often that of the question.
        if coordinates or not set(answers).isdisjoint(itertools.chain(*REGION_NAMES)):
            names += CLASS_NAMES
        return next((name for name in names if name not in taken and self._survey.facts(name).filled), None)

    def _columns_left(self, taken: Collection[str]) -> list[str]:
        used = {*taken, *ID_NAMES, *placeholders_in(self._settings.prompt_template), "split", "system", ""}
        left = [column for column in self._found if column not in used]
        return self._candidates(left, lambda facts: facts.filled) or left

    def _candidates(self, columns: Group, suitable_cells: Callable[[ColumnFacts], int]) -> list[str]:
        """Returns the columns that have suitable cells, without those that have only a stray few."""
        counts = {column: suitable_cells(self._survey.columns[column]) for column in columns}
        most = max(counts.values(), default=0)
        return [column for column, count in counts.items() if count and STRAY_RATIO * count >= most]

    def _first_group(self, groups: Sequence[Group], setting: str) -> tuple[str, ...]:
        """Returns the columns of the first group that some row fills. Raises if a row fills two of that group."""
        for group in groups:
            members = frozenset(group)
            rivals = max((members & filled for filled in self._survey.filled_together), key=len, default=frozenset())
            if len(rivals) > 1:
                names = [column for column in group if column in rivals][:MAX_COLUMNS_LISTED]
                role = setting.removesuffix("_column")
                raise self._refusal(f"{' and '.join(names)} could each be the {role}", setting)
            if rivals:
                return tuple(column for column in group if column in self._survey.columns)
        # A column that is there but empty makes bad rows, which says more than a refusal would.
        empty = [column for group in groups for column in group if column in self._survey.columns]
        return tuple(empty[:1])

    def _with_substitutes(self, chosen: tuple[str, ...], others: Iterable[str] = ()) -> tuple[str, ...]:
        """Adds the columns that are filled only in rows without the chosen ones, as when two files were joined.

        It looks at `others`, and at the singular or plural of each chosen name.
        """
        for column in (*others, *map(_singular_or_plural, chosen)):
            rows = [filled for filled in self._survey.filled_together if column in filled]
            if rows and all(filled.isdisjoint(chosen) for filled in rows):
                chosen += (column,)
        return chosen

    def _several_named(self, names: str | None, setting: str) -> tuple[str, ...]:
        return tuple(column for name in (names or "").split(",") for column in self._named(name, setting))

    def _named(self, name: str | None, setting: str) -> tuple[str, ...]:
        """Returns the column that a setting names, or nothing if the setting is empty."""
        if not name or not name.strip():
            return ()
        for column in (column_key(name), column_path(name)):
            if column in self._survey.columns:
                return (column,)
        raise self._refusal(f"there is no column {name.strip()!r}", setting)

    def _refusal(self, cause: str, setting: str) -> InputError:
        fix = f"Name the column with --{setting.replace('_', '-')}, or {setting} in a recipe."
        if setting == "image_column":
            fix += " If a column holds only each image's id, set image_path, as in images/{image_id}.jpg."
        if setting == "question_column":
            fix += " To ask the same about every row, set --prompt-template, or let `mmgrpo init` write one."
        return InputError(f"In {self._file}, {cause}. Its columns are: {listed_columns(self._found)}.", fix)


def _singular_or_plural(column: str) -> str:
    return column.removesuffix("s") if column.endswith("s") else f"{column}s"
