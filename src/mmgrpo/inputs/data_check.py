"""Checks a dataset as a run would read it."""

from collections.abc import Callable

from mmgrpo.data.dataset import Dataset
from mmgrpo.data.mixture import describe_sources, samples_by_source
from mmgrpo.data.records import Fault
from mmgrpo.data.sample import Sample
from mmgrpo.data.summary import describe, split_warnings
from mmgrpo.files import cache_dir
from mmgrpo.inputs.origins import refuse_revisions_off_the_hub
from mmgrpo.inputs.samples import (
    check_environment,
    empty_split_error,
    read_dataset,
    reject_long_prompts,
    reject_rows_without_reward,
)
from mmgrpo.installer.reward_packages import provide_requirements
from mmgrpo.run.baseline import commonest_answer_baseline
from mmgrpo.settings.plan import Plan
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.scoring import scoring_warnings


def check_data(plan: Plan, measure_prompts: bool, say: Callable[[str], None]) -> Dataset:
    """Reads all the splits of the plan's data, gives `say` each line of the findings, and returns the dataset.

    Bad rows raise nothing: they are in the result. `measure_prompts` needs the model's tokenizer.
    """
    refuse_revisions_off_the_hub(plan.settings)
    for warning in scoring_warnings(plan.settings):
        say(f"Warning: {warning}")
    provide_requirements(plan.settings, say)
    dataset = read_dataset(plan, say, with_unused=True)
    reject_rows_without_reward(dataset, plan)
    if measure_prompts:
        reject_long_prompts(dataset, plan, cache_dir() / "logs", say)
        check_environment(dataset, plan, cache_dir() / "logs", say)
    for line in (*dataset.notes, *describe(dataset), *describe_sources(plan.settings, dataset.samples)):
        say(line)
    if measure_prompts and plan.settings.environment_file:
        say("Prompts: written by the environment, which was tried on a few rows")
    elif measure_prompts:
        say(f"Prompts: checked against the limit of {plan.settings.max_prompt_tokens} tokens")
    else:
        say("Prompts: not measured; name a --model for that")
    if dataset.samples:
        for source, samples in samples_by_source(plan.settings, dataset.samples):
            if samples and not plan.settings.environment_file:
                say(source.labelled(_baseline(samples, source.settings)))
        for warning in split_warnings(dataset.samples):
            say(f"Warning: {warning}")
        error = empty_split_error(dataset, plan.settings)
        if error:
            say(f"Warning: {error}")
    _list_faults("Bad rows", dataset.faults, say)
    _list_faults("In splits that a run leaves alone", dataset.unused_faults, say)
    return dataset


def _baseline(samples: list[Sample], settings: Settings) -> str:
    baseline = commonest_answer_baseline(samples, settings.reward, settings.reward_timeout_seconds)
    if baseline is None:
        return "Baseline: none"
    rows = "the held-out rows" if any(sample.split == "val" for sample in samples) else "all rows"
    return (
        f"Baseline: always giving the most common answer, {baseline.answer[:60]!r}, scores {baseline.score:.3f} "
        f"on {rows} by {settings.reward}"
    )


def _list_faults(title: str, faults: list[Fault], say: Callable[[str], None]) -> None:
    if faults:
        say(f"{title}: {len(faults):,}")
    for fault in faults:
        say(f"  {fault}")
