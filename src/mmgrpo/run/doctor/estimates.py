"""What a run needs. The figures for GPUs are reasoned from tensor sizes, not measured."""

from mmgrpo.settings.plan import Plan
from mmgrpo.settings.sizing import (
    BF16_BYTES,
    CUDA_CONTEXTS_BYTES,
    GB,
    LOGIT_BYTES_PER_TOKEN,
    state_bytes,
    training_bytes,
)


def gpu_bytes(plan: Plan, parameters: int) -> float:
    """On each GPU. The actor and vLLM take turns, so the larger of the two."""
    config = plan.verl["actor_rollout_ref"]
    tokens = config["rollout"]["max_model_len"] * (config["actor"]["ppo_micro_batch_size_per_gpu"] or 1)
    if config["actor"]["use_dynamic_bsz"]:
        tokens = config["actor"]["ppo_max_token_len_per_gpu"]
    actor = training_bytes(plan.settings) * parameters / plan.gpus + LOGIT_BYTES_PER_TOKEN * tokens
    weights = BF16_BYTES * parameters / config["rollout"]["tensor_model_parallel_size"]
    rollout = (weights + GB) / config["rollout"]["gpu_memory_utilization"]
    return float(max(actor, rollout)) + CUDA_CONTEXTS_BYTES


def ram_bytes(plan: Plan, parameters: int) -> int:
    """On each node: the processes themselves, and the actor's state, which waits in RAM while vLLM has the GPUs."""
    processes = 6 * GB if plan.settings.device == "cpu" else (8 + 8 * plan.gpus_per_node) * GB
    return processes + sum(state_bytes(plan.settings)) * parameters // plan.settings.nodes


def disk_bytes(plan: Plan, parameters: int) -> int:
    """The checkpoints to be kept, the one being written, and the exported model."""
    return ((plan.settings.keep_checkpoints + 1) * sum(state_bytes(plan.settings)) + BF16_BYTES) * parameters


def threads(plan: Plan) -> int:
    return 1024 if plan.settings.device == "cpu" else 2048 + 1024 * plan.gpus_per_node
