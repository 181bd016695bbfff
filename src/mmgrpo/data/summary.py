"""What `mmgrpo data check` tells of a dataset."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from mmgrpo.data.dataset import Dataset
from mmgrpo.data.images import described
from mmgrpo.data.sample import Sample


def row_as_json(sample: Sample) -> dict[str, Any]:
    images = [{"width": w, "height": h, "sha256": digest} for digest, w, h in map(described, sample.images)]
    return {"split": sample.split, "question": sample.question, "answers": list(sample.answers), "images": images}


def commonest_answer(samples: Sequence[Sample]) -> str:
    """Of the training rows, which are all that a model could learn it from; of all rows if there are none."""
    rows = [sample for sample in samples if sample.split == "train"] or samples
    counts = Counter(answer for sample in rows for answer in dict.fromkeys(sample.answers))
    return heapq.nlargest(1, counts, key=counts.__getitem__)[0]


def split_warnings(samples: Sequence[Sample]) -> list[str]:
    trained = {image for sample in samples if sample.split == "train" for image in sample.images}
    leaked = sum(sample.split == "val" and not trained.isdisjoint(sample.images) for sample in samples)
    return [f"{leaked:,} held-out rows show a picture that is trained on, which flatters the score."] if leaked else []


def describe(dataset: Dataset) -> list[str]:
    samples = dataset.samples
    splits = [f"{dataset.count(split):,} {split}" for split in ("train", "val")]
    splits += [f"{unused:,} test, which a run leaves alone"] if (unused := dataset.count("test")) else []
    lines = [f"Rows: {len(samples):,} ({', '.join(splits)})"]
    if not samples:
        return lines
    images = Counter(image for sample in samples for image in sample.images)
    most = max(len(sample.images) for sample in samples)
    lines.append(f"Images: {len(images):,} different ({dataset.newly_prepared:,} newly prepared), up to {most} a row")
    if dataset.source_sizes:
        lines.append(f"Sizes as given: {_range(dataset.source_sizes.elements())}")
    lines.append(f"Sizes as prepared: {_range(described(image)[1:] for image in images)}")
    answers: dict[object, list[tuple[str, ...]]] = {}
    for sample in samples:
        answers.setdefault((sample.images, sample.question, sample.prompt), []).append(sample.answers)
    at_odds = sum(len(set(given)) > 1 for given in answers.values())
    shared = sum(count > 1 for count in images.values())
    lines.append(
        f"Duplicates: {len(samples) - len(answers):,} rows repeat another's images and question "
        f"({at_odds:,} with other answers); {shared:,} images are used more than once"
    )
    return lines


def _range(sizes: Iterable[tuple[int, int]]) -> str:
    ordered = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    least, median, most = (f"{w} x {h}" for w, h in (ordered[0], ordered[len(ordered) // 2], ordered[-1]))
    return least if least == most else f"{least} to {most}, median {median}"
