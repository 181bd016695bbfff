"""Reads one source of a new recipe, and finds its reward and its prompt."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from mmgrpo.data.dataset import Dataset
from mmgrpo.data.sample import Sample
from mmgrpo.errors import InputError
from mmgrpo.inputs.init.answer_kinds import find_kind, kind_for_reward
from mmgrpo.inputs.init.kinds import AnswerKind
from mmgrpo.inputs.init.region_answers import asks_for_places
from mmgrpo.inputs.samples import missing_split_error, read_dataset, reject_rows_without_reward
from mmgrpo.settings.mixture import Source
from mmgrpo.settings.plan import Plan
from mmgrpo.settings.reward_spec import grounding_kind, has_scorer
from mmgrpo.wording import Say, counted

ASKS_FOR_REASONING = re.compile(r"\\boxed|<answer>|<think>|step[ -]by[ -]step", re.IGNORECASE)
ASKS_FOR_THINK_TAGS = re.compile("<think>")
THINK_FIRST = "First think within <think> </think>, and then give the answer within <answer> </answer>."


@dataclass(frozen=True)
class FittedSource:
    """The rows of a source, with what was found for them."""

    samples: list[Sample]
    kind: AnswerKind
    template: str | None
    """The `prompt_template` to write. None where the user's own or the rows' own wording stays."""
    needs_reasoning: bool


def fit_source(source: Source, plan: Plan, given: Collection[str], say: Say) -> FittedSource:
    """Reads a source, whose settings named in `given` are the user's. Raises an InputError where a run would."""
    plan = replace(plan, settings=source.settings)
    dataset = read_dataset(plan, say)
    _require_usable(dataset, source)
    coordinates = plan.settings.reply_coordinates or plan.family.coordinates
    if "reward" in given:
        reward = plan.settings.reward
        kind = kind_for_reward(reward, dataset.samples, coordinates)
    else:
        kind = find_kind(dataset.samples, coordinates)
        if grounding_kind(kind.reward) or asks_for_places(dataset.samples):
            kind = _kind_as_regions(plan, grounding_kind(kind.reward) or "box", say) or kind
        reward = kind.reward

    found = {name: value for name, value in kind.settings.items() if name not in given}
    plan = replace(plan, settings=plan.settings.model_copy(update={"reward": reward, **found}))
    if grounding_kind(reward):
        # These settings change which column is read, and how.
        dataset = read_dataset(plan, say)
    for note in dataset.notes:
        say(source.labelled(note))
    reject_rows_without_reward(dataset, plan)
    _require_usable(dataset, source)
    if dataset.faults:
        say(source.labelled(f"Bad rows skipped: {len(dataset.faults):,}, such as {dataset.faults[0]}"))

    samples = dataset.samples
    needs_thinking = has_scorer(reward, "format")
    own_form = ASKS_FOR_THINK_TAGS if needs_thinking else ASKS_FOR_REASONING
    has_own_form = all(any(own_form.search(turn.text) for turn in sample.turns()) for sample in samples)
    template = None
    if "prompt_template" not in given and not has_own_form:
        template = _template(samples, kind, needs_thinking, lambda line: say(source.labelled(line)))
    return FittedSource(samples, kind, template, kind.needs_reasoning or has_own_form or needs_thinking)


def _require_usable(dataset: Dataset, source: Source) -> None:
    dataset.require_no_faults(source.settings)
    error = missing_split_error(source, dataset.samples)
    if error:
        raise error


def _kind_as_regions(plan: Plan, reward: str, say: Say) -> AnswerKind | None:
    """Returns the kind of the answers as `box` or `point` reads them: from a column such as `bbox`, with its labels."""
    with suppress(InputError):
        samples = read_dataset(replace(plan, settings=plan.settings.model_copy(update={"reward": reward})), say).samples
        if samples:
            kind = find_kind(samples, plan.settings.reply_coordinates or plan.family.coordinates)
            if grounding_kind(kind.reward):
                return kind
    return None


def _template(samples: list[Sample], kind: AnswerKind, needs_thinking: bool, say: Say) -> str:
    question = "{question}"
    without_question = [sample.id for sample in samples if not sample.question.strip()]
    if len(without_question) == len(samples):
        question = kind.question
        say("Warning: no column looks like the question, so the recipe has a generic one. Reword it to fit your task.")
    elif without_question:
        say(f"Warning: the question is empty in {counted(len(without_question), 'row')}, as in {without_question[0]}.")
    instruction = kind.instruction
    if kind.reward != "choice" and any(sample.lettered_options for sample in samples):
        instruction += " If there are options, the answer is the letter of the right one."
    if needs_thinking:
        instruction += f" {THINK_FIRST}"
    return f"{question}\n{instruction.strip()}".strip()
