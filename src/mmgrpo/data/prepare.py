"""From the data settings to samples whose images are ready on disk."""

import hashlib
import json
from pathlib import Path

from mmgrpo.data.circles import QUESTION, circle_pictures
from mmgrpo.data.cluttered_circles import cluttered_images
from mmgrpo.data.dataset import load_dataset
from mmgrpo.data.images import prepare_image, store_image
from mmgrpo.data.sample import Sample, Split
from mmgrpo.settings.paths import BUILT_IN_TASKS, CIRCLES, CLUTTERED_CIRCLES
from mmgrpo.settings.schema import Settings

IMAGES_BY_TASK = {CIRCLES: circle_pictures, CLUTTERED_CIRCLES: cluttered_images}


def prepare_samples(settings: Settings, grid_pixels: int, image_folder: Path) -> list[Sample]:
    if settings.data not in BUILT_IN_TASKS:
        dataset = load_dataset(settings, grid_pixels, image_folder)
        dataset.require_no_faults(settings)
        return dataset.samples
    image_folder.mkdir(parents=True, exist_ok=True)
    samples: list[Sample] = []
    held_out: set[Path] = set()
    usual = Settings(device=settings.device)
    sizes: dict[Split, int | None] = {
        "val": settings.val_size or usual.val_size,
        "train": settings.train_size or usual.train_size,
    }
    for split, size in sizes.items():
        assert size is not None
        pictures = IMAGES_BY_TASK[settings.data](settings.image_size, f"{split}-{settings.seed}")
        end = len(samples) + size
        for picture, count in pictures:
            image = store_image(prepare_image(picture, grid_pixels), image_folder)
            if split == "val":
                held_out.add(image)
            elif image in held_out:
                continue  # a lone circle can land on the same spot twice
            row_id = f"{split}-{len(samples) + size - end}"
            samples.append(Sample(id=row_id, split=split, question=QUESTION, answers=(str(count),), images=(image,)))
            if len(samples) == end:
                break
    return samples


def fingerprint(samples: list[Sample]) -> str:
    """Equal for equal rows in equal order, wherever their images are stored."""
    digest = hashlib.sha256()
    for sample in samples:
        row = [sample.split, sample.question, sample.answers, [image.stem for image in sample.images]]
        digest.update(json.dumps(row + [[turn.role, turn.text] for turn in sample.prompt]).encode())
    return digest.hexdigest()
