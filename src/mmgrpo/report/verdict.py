"""Whether a run learned, in figures and in plain words."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from mmgrpo.intervals import Estimate, estimate, paired_change
from mmgrpo.models.registry import TINY_MODELS
from mmgrpo.report.record import Reply, RunRecord, Validation

Outcome = Literal["better", "trivial", "noise", "worse", "unknown"]
HEADLINES: dict[Outcome, str] = {
    "better": "It got better.",
    "trivial": "It got better, but not clearly better than always giving one answer.",
    "noise": "The change is within noise.",
    "worse": "It got worse.",
    "unknown": "There is no verdict: it takes two validations of the same rows, by the same reward.",
}


@dataclass(frozen=True)
class Score:
    step: int
    estimate: Estimate


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    scores: tuple[Score, ...]
    """Before and after; or the only one; or none."""
    change: Estimate | None
    rows: int
    remarks: tuple[str, ...]

    @property
    def headline(self) -> str:
        return HEADLINES[self.outcome]


def paired_replies(before: Validation, after: Validation) -> list[tuple[Reply, Reply]]:
    """A row whose rollout failed in either is left out of both."""
    return [(before.replies[row_id], reply) for row_id, reply in after.replies.items() if row_id in before.replies]


def judge_run(run: RunRecord) -> Verdict:
    pairs = paired_replies(*run.validations) if len(run.validations) == 2 else []
    if not pairs:
        latest = run.validations[-1:]
        only = tuple(Score(v.step, estimate([reply.reward for reply in v.replies.values()])) for v in latest)
        return Verdict("unknown", only, None, sum(len(v.replies) for v in latest), _remarks(run, only))
    before, after = ([pair[side].reward for pair in pairs] for side in (0, 1))
    scores = (Score(run.validations[0].step, estimate(before)), Score(run.validations[1].step, estimate(after)))
    change = paired_change(before, after)
    outcome: Outcome = "better" if change.low > 0 else "worse" if change.high < 0 else "noise"
    if outcome == "better" and run.baseline and scores[1].estimate.low <= run.baseline.score:
        outcome = "trivial"
    if len(_rewards_used(run)) > 1:
        outcome = "unknown"
    return Verdict(outcome, scores, change, len(pairs), _remarks(run, scores))


def lead_over(first: RunRecord, other: RunRecord) -> Estimate | None:
    """Of `other`'s latest validation, paired by content; None unless the rows and the reward are the same."""
    if not (first.validations and other.validations) or _reward_of(first) != _reward_of(other):
        return None
    ours, theirs = (_by_content(run.validations[-1]) for run in (first, other))
    shared = [row for row in ours if row in theirs]
    if 2 * len(shared) <= max(len(ours), len(theirs)):
        return None
    return paired_change([ours[row] for row in shared], [theirs[row] for row in shared])


def _by_content(validation: Validation) -> dict[object, float]:
    """Ids follow the files, which may have been rearranged. Rows that repeat are told apart by their turn."""
    turns: Counter[object] = Counter()
    rewards: dict[object, float] = {}
    for reply in validation.replies.values():
        turns[content := (reply.images, reply.question, reply.answers)] += 1
        rewards[content, turns[content]] = reply.reward
    return rewards


def _reward_of(run: RunRecord) -> list[tuple[float, str]]:
    return [(term.weight, term.name) for term in run.reward_terms]


def _rewards_used(run: RunRecord) -> list[str]:
    """Since the run last began from nothing, by the starts that the latest validation rests on."""
    rewards: list[str] = []
    for entry in run.history:
        if entry["event"] == "start" and "reward" in entry and entry["step"] < max(1, run.validations[-1].step):
            rewards = [*rewards, entry["reward"]] if entry["step"] else [entry["reward"]]
    return list(dict.fromkeys(rewards))


def _remarks(run: RunRecord, scores: tuple[Score, ...]) -> tuple[str, ...]:
    remarks = []
    if len(scores) == 2:
        first, last = scores
        if len(rewards := _rewards_used(run)) > 1:
            remarks.append(f"The reward was changed along the way: {', then '.join(rewards)}.")
        if first.step:
            remarks.append(
                f"The model was not validated before training; the first validation is of step {first.step}."
            )
        validated = [line for line in run.metrics if line.get("val_score") is not None]
        best = max(validated, key=lambda line: line["val_score"], default=None)
        if best and best["step"] > first.step and best["val_score"] > last.estimate.high:
            remarks.append(f"Step {best['step']} scored higher than the latest: {best['val_score']:.3f}.")
    if scores and run.metrics and (trained := run.metrics[-1]["step"]) > scores[-1].step:
        remarks.append(f"It has trained to step {trained} since its latest validation.")
    if run.manifest.get("model") in TINY_MODELS:
        remarks.append("This is a tiny test model. It proves the plumbing, not any real model's quality.")
    return tuple(remarks)
