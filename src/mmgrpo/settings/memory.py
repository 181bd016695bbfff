"""What one GPU holds at each moment of a step. It is reasoned from tensor sizes, and has not been measured on a GPU."""

from dataclasses import dataclass

from mmgrpo.settings.cache_policy import ROLLOUT
from mmgrpo.settings.guards import ACTOR
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.sizing import (
    BF16_BYTES,
    CUDA_CONTEXTS_BYTES,
    GB,
    PASS_BYTES_PER_TOKEN,
    WEIGHT_BYTES,
    Sizing,
    actor_state,
    largest_weight,
    update_bytes,
)

SYNC_BUCKET_MEGABYTES = 512
# vLLM refuses to start without room for its own pass and for one request's KV cache.
VLLM_WORKING_BYTES = GB


@dataclass(frozen=True)
class GpuMemory:
    """In bytes."""

    update: float
    """vLLM sleeps. The actor has all its state, offloaded or not, and one pass of tokens."""
    weight_sync: float
    """vLLM has its weights back but no KV cache, and the actor hands over its own."""
    rollouts: float
    """vLLM has its whole share, beside what the actor has not offloaded."""
    save: float
    """The actor's weights are on the GPU. If they are usually offloaded, vLLM sleeps. Resuming takes no more."""
    unavoidable: float
    """The tensors that the update or vLLM needs whatever the batch, without any margin. Less memory can't work."""

    @property
    def moments(self) -> dict[str, float]:
        return {
            "the update": self.update,
            "the weight sync": self.weight_sync,
            "the rollouts": self.rollouts,
            "a save": self.save,
        }

    @property
    def peak(self) -> float:
        return max(self.moments.values())

    @property
    def fullest_moment(self) -> str:
        return max(self.moments, key=self.moments.__getitem__)

    def __str__(self) -> str:
        return ", ".join(f"{byte_count / GB:.1f} GB in {moment}" for moment, byte_count in self.moments.items())


def estimate_gpu_memory(
    settings: Settings, sizing: Sizing, parameters: int, gpus: int, gpu_bytes: int | None
) -> GpuMemory:
    """For one of `gpus` GPUs, with the user's overrides laid over `sizing`.

    vLLM takes a share of `gpu_bytes`. Where that is unknown, it is given the least that it works with.
    """
    override = settings.verl.get
    state = actor_state(settings, parameters, gpus)
    weights_offloaded = override(f"{ACTOR}.fsdp_config.param_offload", sizing.offload_weights)
    optimizer_offloaded = override(f"{ACTOR}.fsdp_config.optimizer_offload", sizing.offload_optimizer)
    resident_optimizer = 0 if optimizer_offloaded else state.optimizer
    resident = resident_optimizer + (0 if weights_offloaded else state.weights)

    vllm_weights = BF16_BYTES * parameters / (override(f"{ROLLOUT}.tensor_model_parallel_size") or 1)
    vllm_share = override(f"{ROLLOUT}.gpu_memory_utilization") or sizing.vllm_share
    vllm_awake = max(vllm_share * (gpu_bytes or 0), vllm_weights + VLLM_WORKING_BYTES)
    never_sleeps = False in (override(f"{ROLLOUT}.free_cache_engine"), override(f"{ROLLOUT}.enable_sleep_mode"))
    vllm_asleep = vllm_awake if never_sleeps else 0

    bucket_megabytes = override(f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes") or SYNC_BUCKET_MEGABYTES
    in_transit = bucket_megabytes * 1024**2 + WEIGHT_BYTES * largest_weight(settings.model, parameters)
    one_pass = PASS_BYTES_PER_TOKEN * _pass_tokens(settings, sizing)
    vllm_while_saving = vllm_asleep if weights_offloaded else vllm_awake
    return GpuMemory(
        update=CUDA_CONTEXTS_BYTES + vllm_asleep + update_bytes(settings, parameters, gpus) + one_pass,
        weight_sync=CUDA_CONTEXTS_BYTES + max(vllm_weights, vllm_asleep) + resident + in_transit,
        rollouts=CUDA_CONTEXTS_BYTES + vllm_awake + resident,
        save=CUDA_CONTEXTS_BYTES + vllm_while_saving + state.weights + resident_optimizer,
        unavoidable=max(state.certain, vllm_weights),
    )


def _pass_tokens(settings: Settings, sizing: Sizing) -> int:
    row_tokens = settings.max_prompt_tokens + settings.max_reply_tokens
    if rows := settings.verl.get(f"{ACTOR}.ppo_micro_batch_size_per_gpu"):
        return int(rows) * row_tokens
    return int(settings.verl.get(f"{ACTOR}.ppo_max_token_len_per_gpu") or max(sizing.pass_tokens, row_tokens))
