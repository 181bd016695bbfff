"""Whether a job fits its GPUs, and what would fit if it doesn't."""

import math
from dataclasses import dataclass

from mmgrpo.errors import InputError
from mmgrpo.settings.memory import GpuMemory, estimate_gpu_memory
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.sizing import GB, size_for_gpus

GPU_COUNTS = (2, 4, 8, 16, 32, 64)
CARD_SIZES_GB = (24, 40, 48, 80, 141, 180)
SUGGESTED_LORA_RANK = 16
OTHER_FIXES = "Choose a smaller model, lower max_prompt_tokens and max_reply_tokens, or drop your verl overrides."


@dataclass(frozen=True)
class Shortfall:
    cause: str
    fix: str
    certain: bool
    """True where the model's tensors alone are too large. Otherwise only the estimate is, which can be wrong."""


def memory_on(settings: Settings, parameters: int, gpus: int, gpu_bytes: int | None) -> GpuMemory:
    """What each GPU would hold, with the offload and batching that a run on these GPUs would choose."""
    sizing = size_for_gpus(settings, parameters, gpu_bytes, gpus)
    return estimate_gpu_memory(settings, sizing, parameters, gpus, gpu_bytes)


def find_shortfall(settings: Settings, parameters: int, gpus: int, gpu_bytes: int) -> Shortfall | None:
    """None if the job fits on `gpus` GPUs of `gpu_bytes` each."""
    memory = memory_on(settings, parameters, gpus, gpu_bytes)
    if memory.peak <= gpu_bytes:
        return None
    certain = memory.unavoidable > gpu_bytes
    trained = "with LoRA" if settings.lora_rank else "with all its weights"
    cause = (
        f"Training {settings.model} {trained} {'does not' if certain else 'may not'} fit "
        f"{gpus} x {gpu_bytes / GB:.0f} GB: each GPU needs about {memory.peak / GB:.1f} GB in {memory.fullest_moment}."
    )
    return Shortfall(cause, _what_would_fit(settings, parameters, gpus, gpu_bytes), certain)


def require_fit(settings: Settings, parameters: int | None, gpus: int, gpu_bytes: int | None) -> list[str]:
    """Raises an InputError if the job can't fit, and returns a warning if it may not. Unknown sizes pass."""
    shortfall = find_shortfall(settings, parameters, gpus, gpu_bytes) if parameters and gpu_bytes else None
    if shortfall is None:
        return []
    if shortfall.certain:
        raise InputError(shortfall.cause, shortfall.fix)
    return [f"{shortfall.cause} {shortfall.fix}"]


def describe_memory(settings: Settings, parameters: int, gpus: int, gpu_bytes: int | None) -> str:
    """A sentence on what each GPU holds. Where their size is unknown, it names the least that would do."""
    if gpu_bytes:
        return f"By estimate, each GPU holds {memory_on(settings, parameters, gpus, gpu_bytes)}."
    # A GPU that is far too small gets all the offload and the smallest passes.
    least_gb = math.ceil(memory_on(settings, parameters, gpus, GB).peak / GB)
    return f"By estimate, this job needs GPUs of {least_gb} GB or more where it has {gpus} of them."


def _what_would_fit(settings: Settings, parameters: int, gpus: int, gpu_bytes: int) -> str:
    def fits(job: Settings, count: int, card_bytes: int) -> bool:
        return memory_on(job, parameters, count, card_bytes).peak <= card_bytes

    more_gpus = [count for count in GPU_COUNTS if count > gpus]
    card = f"{gpu_bytes / GB:.0f} GB"
    ways = []
    if count := next((count for count in more_gpus if fits(settings, count, gpu_bytes)), None):
        ways.append(f"on {count} x {card}")
    if size := next(
        (size for size in CARD_SIZES_GB if size * GB > gpu_bytes and fits(settings, gpus, size * GB)), None
    ):
        ways.append(f"on {gpus} x {size} GB")
    if not settings.lora_rank:
        with_lora = settings.model_copy(update={"lora_rank": SUGGESTED_LORA_RANK})
        if count := next((count for count in (gpus, *more_gpus) if fits(with_lora, count, gpu_bytes)), None):
            ways.append(f"with lora_rank: {SUGGESTED_LORA_RANK} on {count} x {card}")
    return f"It would fit {', or '.join(ways)}." if ways else OTHER_FIXES
