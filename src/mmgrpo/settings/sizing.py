"""GPU settings from the model's size and the GPUs' memory. They are reasoned from tensor sizes, not measured."""

import re
from dataclasses import dataclass
from pathlib import Path

from mmgrpo.models.family import read_config
from mmgrpo.models.registry import TINY_MODELS, family_from_name
from mmgrpo.settings.cache_policy import ROLLOUT
from mmgrpo.settings.guards import ACTOR
from mmgrpo.settings.model_name import local_config_file, model_folder, text_config
from mmgrpo.settings.schema import Settings

GB = 1024**3
TINY_PARAMETERS = 1_000_000
# Up to here, a model gains nothing from a second thread on the CPU.
SMALL_PARAMETERS = 5_000_000
BF16_BYTES = 2
# The embedding is a seventh of Qwen3-VL-2B, and grows no larger than this in its family.
USUAL_EMBEDDING_SHARE, LARGE_EMBEDDING = 0.15, 780_000_000
# A weight in fp32 is 4 bytes; so is its gradient, and each of Adam's two moments. LoRA's own are too few to count.
WEIGHT_BYTES, GRADIENT_BYTES, OPTIMIZER_BYTES = 4, 4, 8
# Logits in bf16, their fp32 softmax and its gradient, over Qwen's largest vocabulary.
LOGIT_BYTES_PER_TOKEN = 10 * 250_000
# Each layer's input, which gradient checkpointing keeps, and the work of one layer, in both towers.
ACTIVATION_BYTES_PER_TOKEN = 600_000
PASS_BYTES_PER_TOKEN = LOGIT_BYTES_PER_TOKEN + ACTIVATION_BYTES_PER_TOKEN
# Unless it is fused, AdamW makes a temporary copy of one moment.
FOREACH_BYTES = 4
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
    parameters: int | None = None
    gpu_bytes: int | None = None

    def __str__(self) -> str:
        offloaded = [
            name for name, is_so in (("weights", self.offload_weights), ("optimizer", self.offload_optimizer)) if is_so
        ]
        return (
            f"vLLM takes {self.vllm_share:.0%} of a GPU; offloaded to RAM: {' and '.join(offloaded) or 'nothing'}; "
            f"up to {self.pass_tokens} tokens a pass (reasoned, not measured: {self.basis})"
        )


@dataclass(frozen=True)
class ActorState:
    """One GPU's share, in bytes."""

    weights: float
    optimizer: float
    total: float
    """With the gradients."""
    certain: float
    """The part that is on the GPU in an update, whichever optimizer the user has chosen."""


def parameter_count(model: str) -> int | None:
    """By its files where they are here, else by its name, as in Qwen3-VL-8B."""
    if model in TINY_MODELS:
        return TINY_PARAMETERS
    config_file = local_config_file(model)
    files = config_file.parent.glob("*.safetensors") if config_file else ()
    stored = sum(file.stat().st_size for file in files if file.exists())
    by_files = stored // stored_bytes_per_parameter(config_file) if config_file else 0
    if by_files and model_folder(model):
        return by_files
    # In the Hub's cache, some of the files may be missing yet.
    return max(by_files, _parameters_by_name(model)) or None


def stored_bytes_per_parameter(config_file: Path) -> int:
    config = read_config(config_file)
    return WEIGHT_BYTES if "float32" in (config.get("dtype"), config.get("torch_dtype")) else BF16_BYTES


def _parameters_by_name(model: str) -> int:
    named = re.search(r"(?<![\d.A-Za-z])(\d+(?:\.\d+)?)([BM])\b", model.rpartition("/")[2])
    if not named:
        return 0
    family = family_from_name(model)
    if family and named[0] in family.parameters_by_size:
        return family.parameters_by_size[named[0]]
    # A name leaves out the vision tower.
    return round(1.1e9 * float(named[1]) + 0.4e9) if named[2] == "B" else 0


def largest_weight(model: str, parameters: int) -> int:
    """The token embedding's parameters: by the model's config where that is here, else as is usual for its size."""
    config = text_config(model)
    exact: int = config.get("vocab_size", 0) * config.get("hidden_size", 0)
    return exact or min(round(USUAL_EMBEDDING_SHARE * parameters), LARGE_EMBEDDING)


def uses_fused_adamw(settings: Settings) -> bool:
    """True unless the user's overrides choose another optimizer, or another of AdamW's implementations."""
    optimizer = f"{ACTOR}.optim"
    return bool(
        settings.verl.get(f"{optimizer}.optimizer", "AdamW") == "AdamW"
        and settings.verl.get(f"{optimizer}.optimizer_impl", "torch.optim") == "torch.optim"
        and settings.verl.get(f"{optimizer}.override_optimizer_config.fused", True)
        and not settings.verl.get(f"{optimizer}.override_optimizer_config.foreach")
    )


def state_bytes(settings: Settings) -> tuple[int, int]:
    """For each parameter: what its weight takes, and what its optimizer's state takes."""
    return WEIGHT_BYTES, 0 if settings.lora_rank else OPTIMIZER_BYTES


def training_bytes(settings: Settings) -> int:
    return sum(state_bytes(settings)) + (0 if settings.lora_rank else GRADIENT_BYTES)


def actor_state(settings: Settings, parameters: int, gpus: int) -> ActorState:
    """What FSDP shards among the GPUs."""
    if settings.verl.get(f"{ACTOR}.fsdp_config.offload_policy"):  # it all stays in RAM, also during the update
        return ActorState(0, 0, 0, 0)
    shard = parameters / gpus
    if settings.verl.get(f"{ACTOR}.fsdp_config.model_dtype") in ("bf16", "bfloat16", "fp16", "float16"):
        shard /= 2
    weights, optimizer = (size * shard for size in state_bytes(settings))
    total = training_bytes(settings) * shard
    is_adamw = settings.verl.get(f"{ACTOR}.optim.optimizer", "AdamW") == "AdamW"
    return ActorState(weights, optimizer, total, certain=total if is_adamw else total - optimizer)


def update_bytes(settings: Settings, parameters: int, gpus: int) -> float:
    """What the actor holds on each GPU in an update, before any token. The reference policy stays in RAM."""
    state = actor_state(settings, parameters, gpus)
    foreach_copy = 0 if uses_fused_adamw(settings) else state.optimizer * FOREACH_BYTES / OPTIMIZER_BYTES
    # FSDP gathers one layer at a time in bf16. A trained one also gets a whole gradient, in bf16 and then in fp32.
    gathered = BF16_BYTES if settings.lora_rank else 2 * BF16_BYTES + GRADIENT_BYTES
    largest_layer = gathered * largest_weight(settings.model, parameters)
    return state.total + foreach_copy + largest_layer


def size_for_gpus(settings: Settings, parameters: int | None, gpu_bytes: int | None, gpus: int) -> Sizing:
    if not parameters or not gpu_bytes:
        return Sizing(parameters=parameters, gpu_bytes=gpu_bytes)
    planned = PLANNED_SHARE * gpu_bytes - CUDA_CONTEXTS_BYTES
    needed_share = (BF16_BYTES * parameters + LEAST_KV_CACHE_BYTES) / gpu_bytes
    vllm_share = round(min(MOST_VLLM_SHARE, max(USUAL_VLLM_SHARE, needed_share)), 2)
    vllm_share = settings.verl.get(f"{ROLLOUT}.gpu_memory_utilization") or vllm_share
    # The actor and vLLM take turns, so only what can't stay beside an awake vLLM has to move out.
    beside_vllm = planned - vllm_share * gpu_bytes
    state = actor_state(settings, parameters, gpus)
    for_tokens = planned - update_bytes(settings, parameters, gpus)
    return Sizing(
        offload_weights=state.weights > beside_vllm,
        offload_optimizer=bool(state.optimizer) and state.weights + state.optimizer > beside_vllm,
        vllm_share=vllm_share,
        pass_tokens=max(512, min(MOST_PASS_TOKENS, int(for_tokens / PASS_BYTES_PER_TOKEN) // 512 * 512)),
        basis=f"{parameters / 1e9:.1f} billion parameters on {gpus} x {gpu_bytes / GB:.0f} GB",
        parameters=parameters,
        gpu_bytes=gpu_bytes,
    )
