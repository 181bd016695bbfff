"""Works out how each file of a dataset is laid out, from all its rows, before any row is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mmgrpo.data.column_choice import ColumnChooser, survey_rows
from mmgrpo.data.columns import Columns, keyed
from mmgrpo.data.loading import filled_records
from mmgrpo.data.option_answers import AnswerForms
from mmgrpo.data.records import BadRow, Part, Record
from mmgrpo.data.rows import options_and_answers
from mmgrpo.data.survey import Survey
from mmgrpo.data.templates import require_usable_template, shows_options
from mmgrpo.errors import InputError
from mmgrpo.meter import Meter
from mmgrpo.settings.schema import Settings
from mmgrpo.wording import Say


@dataclass(frozen=True)
class Layout:
    """The roles of a file's columns, and the survey that they were chosen from."""

    columns: Columns
    survey: Survey
    not_options: tuple[str, ...] = ()
    """Columns that are named like options, but that the answers don't refer to."""


class LayoutFinder:
    """Finds the layouts of the parts of one dataset. Where one part alone is unclear, it consults the others."""

    def __init__(
        self,
        parts: Sequence[Part],
        settings: Settings,
        asked_split: str | None = None,
        say: Say | None = None,
    ) -> None:
        """`asked_split` is a split that a command names. `say` is told the progress."""
        self._parts = list(parts)
        self._settings = settings
        self._asked_split = asked_split
        self._say = say
        self._own_layouts: dict[int, Layout | None] = {}

    def add_parts(self, parts: Sequence[Part]) -> None:
        """Adds the parts of a second source, such as `val_data`."""
        self._parts += parts

    def layout_of(self, part: Part) -> Layout | None:
        """Returns the part's layout, or None if it has no rows. Raises `InputError` if the layout is unclear."""
        layout = self._own_layout(part)
        if layout is None:
            return None
        columns = self._with_clear_answer_forms(part, layout.columns)
        if not columns.has_split and layout.survey.facts("split").filled:
            # A file whose rows all say `holdout` has a split column if the file beside it says `train` there.
            has_split = any(other.has_split and other.split == "split" for other in self._columns_beside(part))
            columns = replace(columns, has_split=has_split)
        return replace(layout, columns=columns)

    def _own_layout(self, part: Part) -> Layout | None:
        if id(part) not in self._own_layouts:
            self._own_layouts[id(part)] = self._find_layout(part)
        return self._own_layouts[id(part)]

    def _find_layout(self, part: Part) -> Layout | None:
        settings = self._settings
        rows = (keyed(record.columns) for record in self._records(part))
        survey = survey_rows(rows, settings, self._asked_split)
        if not survey.row_count:
            return None
        columns = ColumnChooser(survey, part.name, settings).choose()
        require_usable_template(settings.prompt_template, columns)
        if not columns.options:
            return Layout(columns, survey)
        forms = self._count_answer_forms(part, columns)
        if settings.options_column or _is_multiple_choice(columns, forms, settings.prompt_template):
            return Layout(replace(columns, answer_forms=forms), survey)
        return Layout(replace(columns, options=()), survey, not_options=columns.options)

    def _count_answer_forms(self, part: Part, columns: Columns) -> AnswerForms:
        forms = AnswerForms()
        for record in self._records(part):
            # Loading reports the bad rows.
            with suppress(BadRow, RecursionError):
                found = options_and_answers(keyed(record.columns), columns)
                if found:
                    options, answers = found
                    for answer in answers:
                        forms.add(answer, options, str(record.place))
        return forms

    def _with_clear_answer_forms(self, part: Part, columns: Columns) -> Columns:
        """Lets the other parts' answers settle what this part's leave open. Raises `InputError` if they don't."""
        forms = columns.answer_forms
        if not forms.ambiguity():
            return columns
        counts = forms.counts.copy()
        for other in self._columns_beside(part):
            counts += other.answer_forms.counts
        forms = AnswerForms(counts, forms.conflicts)
        ambiguity = forms.ambiguity()
        if ambiguity:
            raise InputError(
                f"{ambiguity}, and the other rows don't settle which is meant.",
                "Write each answer as its option's letter, or as the letter and the text: `B. plum`.",
            )
        return replace(columns, answer_forms=forms)

    def _columns_beside(self, part: Part) -> Iterator[Columns]:
        """Yields the columns of each other part that can be read."""
        for other in self._parts:
            layout = None
            with suppress(InputError):
                layout = self._own_layout(other)
            if layout and other is not part:
                yield layout.columns

    def _records(self, part: Part) -> Iterator[Record]:
        with Meter(f"Choosing the columns of {part.name}", "rows", self._say) as meter:
            for done, item in enumerate(filled_records(part), 1):
                meter.show(done)
                if isinstance(item, Record):
                    yield item


def _is_multiple_choice(columns: Columns, forms: AnswerForms, template: str | None) -> bool:
    """Whether columns that were found by their names really hold options."""
    # Columns named `a` and `b` may just as well be two sides of a triangle.
    if columns.options[0] == "a":
        return forms.share_that_fits() > 0.5
    # A template may put such a column to another use. Without one, answers that fit no option make bad rows.
    return forms.share_that_fits() > 0 or not shows_options(template, columns)
