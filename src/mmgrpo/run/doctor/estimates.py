"""What a run needs. The figures for GPUs are reasoned from tensor sizes, not measured."""

from mmgrpo.run.doctor.finding import GB
from mmgrpo.settings.plan import Plan

# A parameter in fp32 is 4 bytes; so is its gradient, and each of Adam's two moments.
TRAINING_BYTES = 16
STATE_BYTES = 12
BF16_BYTES = 2
# Logits in bf16, their fp32 softmax and its gradient, over Qwen's largest vocabulary.
LOGIT_BYTES_PER_TOKEN = 10 * 250_000
CUDA_CONTEXTS_BYTES = 3 * GB


def gpu_bytes(plan: Plan, parameters: int) -> float:
    """On each GPU. The actor and vLLM take turns, so the larger of the two."""
    config = plan.verl["actor_rollout_ref"]
    tokens = config["rollout"]["max_model_len"] * (config["actor"]["ppo_micro_batch_size_per_gpu"] or 1)
    actor = TRAINING_BYTES * parameters / plan.gpus + LOGIT_BYTES_PER_TOKEN * tokens
    weights = BF16_BYTES * parameters / config["rollout"]["tensor_model_parallel_size"]
    rollout = (weights + GB) / config["rollout"]["gpu_memory_utilization"]
    return float(max(actor, rollout)) + CUDA_CONTEXTS_BYTES


def ram_bytes(plan: Plan, parameters: int) -> int:
    """The processes themselves, and the actor's state, which waits in RAM while vLLM has the GPUs."""
    processes = 6 * GB if plan.settings.device == "cpu" else (8 + 8 * plan.gpus) * GB
    return processes + STATE_BYTES * parameters


def disk_bytes(plan: Plan, parameters: int) -> int:
    """The checkpoints to be kept, the one being written, and the exported model."""
    return ((plan.settings.keep_checkpoints + 1) * STATE_BYTES + BF16_BYTES) * parameters


def threads(plan: Plan) -> int:
    return 1024 if plan.settings.device == "cpu" else 2048 + 1024 * plan.gpus
