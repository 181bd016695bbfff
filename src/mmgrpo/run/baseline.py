"""What a model that never looks would score: baseline.json."""

import json
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from mmgrpo.data.sample import Sample
from mmgrpo.data.summary import commonest_answer
from mmgrpo.errors import InputError
from mmgrpo.files import write_atomically
from mmgrpo.rewards.reward import score_all
from mmgrpo.run.folder import RunFolder, read_json
from mmgrpo.settings.schema import Settings


@dataclass(frozen=True)
class Baseline:
    answer: str
    score: float


def commonest_answer_baseline(samples: Sequence[Sample], reward: str, timeout_seconds: float) -> Baseline:
    """The training rows' commonest answer, as the reply to each held-out row."""
    answer = commonest_answer(samples)
    rows = [sample for sample in samples if sample.split == "val"] or samples
    scores = score_all(reward, timeout_seconds, ((answer, row.whole_row()) for row in rows))
    return Baseline(answer, statistics.fmean(scores))


def record_baseline(folder: RunFolder, settings: Settings, samples: Sequence[Sample], data_fingerprint: str) -> None:
    """Here, since a report has neither the rows nor leave to run the user's reward. An agent scores by itself."""
    if settings.agent:
        folder.baseline.unlink(missing_ok=True)
        return
    basis = {"reward": settings.reward, "data_fingerprint": data_fingerprint}
    with suppress(InputError):
        if basis.items() <= read_json(folder.baseline).items():
            return
    folder.baseline.unlink(missing_ok=True)
    # A reward that fails on a bare answer may still score real replies.
    with suppress(InputError):
        baseline = commonest_answer_baseline(samples, settings.reward, settings.reward_timeout_seconds)
        write_atomically(folder.baseline, json.dumps(asdict(baseline) | basis, indent=2) + "\n")
