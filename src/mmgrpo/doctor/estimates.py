"""What a run needs. The figures for GPUs are reasoned from tensor sizes, not measured."""

from mmgrpo.settings.memory import estimate_gpu_memory
from mmgrpo.settings.plan import Plan
from mmgrpo.settings.sizing import BF16_BYTES, GB, WEIGHT_BYTES, Sizing, state_bytes

TIED_BELOW_PARAMETERS = 5_000_000_000
# Three channels, which Qwen's processors hold twice.
BYTES_PER_PIXEL = 6


def gpu_bytes(plan: Plan, parameters: int) -> float:
    """Returns the memory that each GPU needs at the peak of a step."""
    sizing = plan.sizing or Sizing()
    return estimate_gpu_memory(plan.settings, sizing, parameters, plan.gpus, sizing.gpu_bytes).peak


def ram_bytes(plan: Plan, parameters: int) -> int:
    """Returns the RAM that each node needs: for the processes, and for loading the model or offloading the actor."""
    process_bytes = 6 * GB if plan.settings.device == "cpu" else (8 + 8 * plan.gpus_per_node) * GB
    # Where the embeddings are tied, as in the small models, every worker loads the full model. Otherwise one does.
    loaders = plan.gpus_per_node if parameters < TIED_BELOW_PARAMETERS else 1
    loading_bytes = WEIGHT_BYTES * parameters * loaders
    offloaded_bytes = sum(state_bytes(plan.settings)) * parameters // plan.settings.nodes
    # Without LoRA, a KL term's reference is a second model, which stays in RAM.
    reference_bytes = 0
    if plan.has_reference and not plan.settings.uses_lora:
        reference_bytes = WEIGHT_BYTES * parameters // plan.settings.nodes
    return process_bytes + reference_bytes + max(loading_bytes, offloaded_bytes) + _episode_pixel_bytes(plan)


def _episode_pixel_bytes(plan: Plan) -> int:
    """Each later turn of an episode is a row with all the images so far. This assumes a new image in every turn."""
    settings = plan.settings
    if not settings.environment:
        return 0
    images_that_fit = settings.max_prompt_tokens // plan.family.square_image_tokens(settings.image_size)
    images = sum(range(2, min(settings.max_turns, images_that_fit) + 1))
    return settings.batch_size * settings.group_size * images * settings.image_size**2 * BYTES_PER_PIXEL


def disk_bytes(plan: Plan, parameters: int) -> int:
    """Returns the disk space for the checkpoints that are kept, those being written or uploaded, and the export."""
    settings = plan.settings
    checkpoints = settings.keep_checkpoints + 1
    # With epochs, the number of steps is unknown until the rows are read.
    validates_on_the_way = settings.val_every > 0 and (settings.epochs or settings.val_every < settings.steps)
    if settings.keep_best and validates_on_the_way:
        checkpoints += 1
    if settings.run_url:  # A checkpoint that is being uploaded can outlive those that are kept.
        checkpoints += 1
    return (checkpoints * sum(state_bytes(settings)) + BF16_BYTES) * parameters


def threads(plan: Plan) -> int:
    """Returns about how many processes and threads the run starts on each node."""
    return 1024 if plan.settings.device == "cpu" else 2048 + 1024 * plan.gpus_per_node
