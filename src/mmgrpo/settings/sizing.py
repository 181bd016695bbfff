"""GPU settings from the model's size and the GPUs' memory. They are reasoned from tensor sizes, not measured."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from mmgrpo.settings.families import TINY_MODELS
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.schema import Settings

GB = 1024**3
TINY_PARAMETERS = 1_000_000
# Up to here, a model gains nothing from a second thread on the CPU.
SMALL_PARAMETERS = 5_000_000
BF16_BYTES = 2
# A weight in fp32 is 4 bytes; so is its gradient, and each of Adam's two moments. LoRA's own are too few to count.
WEIGHT_BYTES, GRADIENT_BYTES, OPTIMIZER_BYTES = 4, 4, 8
# Logits in bf16, their fp32 softmax and its gradient, over Qwen's largest vocabulary.
LOGIT_BYTES_PER_TOKEN = 10 * 250_000
CUDA_CONTEXTS_BYTES = 3 * GB
# Of a GPU's memory, the share that is planned with; the rest is for fragments and the weight sync's buffers.
PLANNED_SHARE = 0.9
USUAL_VLLM_SHARE, MOST_VLLM_SHARE, LEAST_KV_CACHE_BYTES = 0.5, 0.85, 3 * GB
USUAL_PASS_TOKENS, MOST_PASS_TOKENS = 5120, 16384


@dataclass(frozen=True)
class Sizing:
    offload_weights: bool = True
    offload_optimizer: bool = True
    vllm_share: float = USUAL_VLLM_SHARE
    pass_tokens: int = USUAL_PASS_TOKENS
    basis: str = "the model's size or the GPUs' memory is unknown here"

    def __str__(self) -> str:
        offloaded = [
            name for name, is_so in (("weights", self.offload_weights), ("optimizer", self.offload_optimizer)) if is_so
        ]
        return (
            f"vLLM takes {self.vllm_share:.0%} of a GPU; offloaded to RAM: {' and '.join(offloaded) or 'nothing'}; "
            f"up to {self.pass_tokens} tokens a pass (reasoned, not measured: {self.basis})"
        )


def parameter_count(model: str) -> int | None:
    """By its files where they are here, else by its name, as in Qwen3-VL-8B."""
    if model in TINY_MODELS:
        return TINY_PARAMETERS
    folder = model_folder(model)
    if not folder and isinstance(config := try_to_load_from_cache(model, "config.json"), str):
        folder = Path(config).parent
    stored = sum(file.stat().st_size for file in folder.glob("*.safetensors") if file.exists()) if folder else 0
    # The name leaves out the vision tower, and the files may be half downloaded.
    named = re.search(r"(?<![\d.A-Za-z])(\d+(?:\.\d+)?)B\b", model.rpartition("/")[2])
    return max(stored // BF16_BYTES, round(1.1e9 * float(named[1]) + 0.4e9) if named else 0) or None


def state_bytes(settings: Settings) -> tuple[int, int]:
    """For each parameter: what its weight takes, and what its optimizer's state takes."""
    return WEIGHT_BYTES, 0 if settings.lora_rank else OPTIMIZER_BYTES


def training_bytes(settings: Settings) -> int:
    return sum(state_bytes(settings)) + (0 if settings.lora_rank else GRADIENT_BYTES)


def size_for_gpus(settings: Settings, parameters: int | None, gpu_bytes: int | None, gpus: int) -> Sizing:
    if not parameters or not gpu_bytes:
        return Sizing()
    planned = PLANNED_SHARE * gpu_bytes - CUDA_CONTEXTS_BYTES
    needed_share = (BF16_BYTES * parameters + LEAST_KV_CACHE_BYTES) / gpu_bytes
    vllm_share = round(min(MOST_VLLM_SHARE, max(USUAL_VLLM_SHARE, needed_share)), 2)
    # The actor and vLLM take turns, so only what can't stay beside an awake vLLM has to move out.
    beside_vllm = planned - vllm_share * gpu_bytes
    weights, optimizer = (size * parameters / gpus for size in state_bytes(settings))
    reference = weights * bool(settings.verl.get("actor_rollout_ref.actor.use_kl_loss") and not settings.lora_rank)
    for_logits = planned - training_bytes(settings) * parameters / gpus - reference
    return Sizing(
        offload_weights=weights > beside_vllm,
        offload_optimizer=bool(optimizer) and weights + optimizer > beside_vllm,
        vllm_share=vllm_share,
        pass_tokens=max(512, min(MOST_PASS_TOKENS, int(for_logits / LOGIT_BYTES_PER_TOKEN) // 512 * 512)),
        basis=f"{parameters / 1e9:.1f} billion parameters on {gpus} x {gpu_bytes / GB:.0f} GB",
    )
