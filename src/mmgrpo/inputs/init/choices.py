"""Chooses each setting of a new recipe, with the comment that explains it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mmgrpo.data.sample import Sample
from mmgrpo.inputs.init import limits
from mmgrpo.inputs.init.sources import FittedSource
from mmgrpo.models.registry import DEFAULT_FAMILY, TINY_MODELS
from mmgrpo.settings.model_name import likely_family
from mmgrpo.settings.schema import CPU_DEFAULTS, Settings
from mmgrpo.wording import counted

# The tiny model knows no words, so it could learn nothing from a user's rows.
USUAL_MODELS = {"cpu": "HuggingFaceTB/SmolVLM-256M-Instruct", "cuda": Settings.model_fields["model"].default}
LARGEST_IMAGE_SIDES = {"cpu": 512, "cuda": 1024}
REASONING_TOKENS = {"cpu": 256, "cuda": 1024}
# With LoRA, these teach SmolVLM the task of examples/fashion.
CPU_LORA_RANK = 16
CPU_LEARNING_RATE = 3e-4
CPU_STEPS = 12
CPU_VAL_EVERY_WITH_PATIENCE = 2
CPU_HELD_OUT_IMAGES = 48
CPU_TIMEOUT_SECONDS = 3600
GPU_PASSES = 3
FEWEST_GPU_STEPS = 20


@dataclass(frozen=True)
class Choice:
    """The value of one setting, and the comment above it. No comment holds a user's text."""

    value: object
    comment: str = ""


def choose_for_source(source: FittedSource) -> dict[str, Choice]:
    """Returns the choices that each source of a mixture has for itself."""
    choices = {"reward": Choice(source.kind.reward, f"The answers are {source.kind.description}.")}
    if source.template:
        comment = "Asks for the form of answer that the reward reads."
        if "{question}" not in source.template:
            comment = "The data has no questions, so every row is asked this. Reword it to fit your task."
        choices["prompt_template"] = Choice(source.template, comment)
    if "answer_coordinates" in source.kind.settings:
        choices["answer_coordinates"] = Choice(source.kind.settings["answer_coordinates"], "They count from 0 to 1.")
    return choices


def choose_for_run(sources: Sequence[FittedSource], settings: Settings, given: Collection[str]) -> dict[str, Choice]:
    """Returns the choices that hold for all sources. Of `settings`, the user set those named in `given`."""
    samples = [sample for source in sources for sample in source.samples]
    choices = {}
    for source in sources:
        if "reply_coordinates" in source.kind.settings:
            comment = "As this model's family counts, and as the prompt asks. For another family, run init again."
            choices["reply_coordinates"] = Choice(source.kind.settings["reply_coordinates"], comment)
    image_size = settings.image_size
    if "image_size" not in given:
        image_size = limits.image_size_for(samples, image_size)
    choices["image_size"] = Choice(image_size, "An image with more pixels than a square of this side is shrunk.")
    family = likely_family(settings.model, settings.model_revision) or DEFAULT_FAMILY
    choices["max_prompt_tokens"] = Choice(
        max(limits.prompt_tokens_for(source.samples, source.template or "", image_size, family) for source in sources),
        "Room for the longest row with its images. Raise it if you lengthen the prompt or raise image_size.",
    )
    reply_tokens = max(limits.reply_tokens_for(source.samples, source.kind.reply_tokens) for source in sources)
    if any(source.needs_reasoning for source in sources):
        reply_tokens = max(reply_tokens, REASONING_TOKENS[settings.device])
        choices["max_reply_tokens"] = Choice(reply_tokens, "Room to reason. `mmgrpo trial` tells if it is enough.")
    else:
        choices["max_reply_tokens"] = Choice(reply_tokens, "Room for the longest answer, but not for reasoning.")
    choices |= _training(samples, len(sources), settings, given)
    if settings.epochs:
        del choices["steps"]
    if settings.adapter:
        choices.pop("lora_rank", None)
    return choices


def largest_image_side(device: str, model: str) -> int:
    """Returns the most that `image_size` is set to."""
    return int(CPU_DEFAULTS["image_size"]) if model in TINY_MODELS else LARGEST_IMAGE_SIDES[device]


def _training(
    samples: Sequence[Sample], source_count: int, settings: Settings, given: Collection[str]
) -> dict[str, Choice]:
    training_rows = sum(sample.split == "train" for sample in samples)
    if settings.device == "cuda":
        steps = math.ceil(GPU_PASSES * training_rows / settings.batch_size)
        steps = min(max(steps, FEWEST_GPU_STEPS), settings.steps)
        return {"steps": Choice(steps, _rows_per_step(settings.batch_size))}
    if settings.model in TINY_MODELS:
        return {"steps": Choice(settings.steps, _rows_per_step(settings.batch_size))}
    batch_size = min(settings.batch_size, training_rows)
    if settings.mini_batch_size and "mini_batch_size" in given:
        batch_size = math.ceil(batch_size / settings.mini_batch_size) * settings.mini_batch_size
    choices = {
        "steps": Choice(CPU_STEPS, _rows_per_step(batch_size)),
        "batch_size": Choice(batch_size),
        "lora_rank": Choice(CPU_LORA_RANK, "LoRA trains a small adapter, which a CPU can afford."),
        "learning_rate": Choice(CPU_LEARNING_RATE),
        "val_every": Choice(0, "A CPU takes seconds for each image, so only the first and last step are validated."),
    }
    if settings.patience:
        choices["val_every"] = Choice(
            CPU_VAL_EVERY_WITH_PATIENCE, "Steps between the validations that patience counts."
        )
    held_out_rows = CPU_HELD_OUT_IMAGES // limits.most_images(samples)
    if len(samples) - training_rows > held_out_rows:
        choices["val_size"] = Choice(max(1, held_out_rows // source_count))
    choices["rollout_timeout_seconds"] = Choice(CPU_TIMEOUT_SECONDS)
    choices["phase_timeout_seconds"] = Choice(CPU_TIMEOUT_SECONDS)
    return choices


def _rows_per_step(batch_size: int) -> str:
    return f"A step trains on {counted(batch_size, 'row')}. To train a finished run further, raise this."
