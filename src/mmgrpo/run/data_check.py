"""Checking a dataset as a run would read it."""

from collections.abc import Callable

from mmgrpo.data.dataset import Dataset
from mmgrpo.data.summary import commonest_answer, describe, split_warnings
from mmgrpo.files import cache_dir
from mmgrpo.rewards.reward import score_all
from mmgrpo.run.samples import missing_side, read_dataset, reject_long_prompts
from mmgrpo.settings.plan import Plan


def check_data(plan: Plan, measure_prompts: bool, say: Callable[[str], None]) -> Dataset:
    """Says what it finds. The bad rows are in the result too."""
    dataset = read_dataset(plan, say, with_unused=True)
    if measure_prompts:
        reject_long_prompts(dataset, plan, cache_dir() / "logs", say)
    for line in (*dataset.notes, *describe(dataset)):
        say(line)
    limit = plan.settings.max_prompt_tokens
    say(f"Prompts: held to {limit} tokens" if measure_prompts else "Prompts: not measured; name a --model for that")
    if dataset.samples:
        say(_baseline(dataset, plan))
        for warning in (*split_warnings(dataset.samples), *filter(None, [missing_side(dataset)])):
            say(f"Warning: {warning}")
    for title, faults in (("Bad rows", dataset.faults), ("In splits that a run leaves alone", dataset.unused_faults)):
        if faults:
            say(f"{title}: {len(faults):,}")
        for fault in faults:
            say(f"  {fault}")
    return dataset


def _baseline(dataset: Dataset, plan: Plan) -> str:
    settings, answer = plan.settings, commonest_answer(dataset.samples)
    held_out = [sample for sample in dataset.samples if sample.split == "val"]
    cases = [(answer, sample.whole_row()) for sample in held_out or dataset.samples]
    scores = score_all(settings.reward, settings.reward_timeout_seconds, cases)
    return (
        f"Baseline: always giving the commonest answer, {answer[:60]!r}, scores {sum(scores) / len(scores):.3f} "
        f"on {'the held-out' if held_out else 'all'} rows by {settings.reward}"
    )
