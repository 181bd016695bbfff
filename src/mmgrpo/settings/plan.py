"""Works out everything that a run will use from the user's settings. It needs no network, no GPU and no torch."""

import math
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any

from mmgrpo.errors import InputError
from mmgrpo.models.family import Family
from mmgrpo.models.registry import DEFAULT_FAMILY, TINY_MODELS, RegisteredFamily
from mmgrpo.settings.algorithm_config import algorithm_warnings, warmup_warnings
from mmgrpo.settings.algorithms import ALGORITHMS
from mmgrpo.settings.cache_policy import CacheDecision, cache_warnings, decide_cache
from mmgrpo.settings.earlier_default import keep_circles_for_old_runs, keep_skipping_text_only_rows
from mmgrpo.settings.episodes import episode_warnings, refuse_impossible_episodes
from mmgrpo.settings.gpus import read_gpus
from mmgrpo.settings.guards import override_warnings, refuse_overrides_against_settings
from mmgrpo.settings.mixture import mixture_warnings, sources_of
from mmgrpo.settings.model_name import likely_family, model_folder
from mmgrpo.settings.overrides import refuse_interpolation
from mmgrpo.settings.parallelism import refuse_impossible_split
from mmgrpo.settings.passes import sharing_warnings
from mmgrpo.settings.paths import BUILT_IN_TASKS, absolute_paths
from mmgrpo.settings.pins import installed_vllm_version
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.scoring import require_judge_settings, scoring_warnings
from mmgrpo.settings.sizing import GB, Sizing, parameter_count, size_for_gpus, state_bytes
from mmgrpo.settings.verl_config import RAY_RESOURCES, verl_overrides
from mmgrpo.settings.verl_keys import ACTOR, known_defaults
from mmgrpo.settings.yaml_text import format_yaml

# The length of the built-in tasks' question.
QUESTION_TOKENS = 16
# What the default grace time assumes for a save and for the update before it.
SLOW_DISK_BYTES_PER_SECOND = 100e6
UPDATE_SECONDS = 60
# This must stay below the stop_grace_period in compose.yaml.
MOST_GRACE_SECONDS = 1700
# The settings that say how to read the user's own data, and so mean nothing for a built-in task.
FOR_OWN_DATA = (
    "val_data",
    "train_split",
    "val_split",
    "image_column",
    "question_column",
    "answer_column",
    "options_column",
    "image_path",
    "video_column",
    "video_frames",
    "answer_coordinates",
    "box_format",
)
# Unless the user has set these, a written recipe leaves them out, so that they follow another algorithm.
CHOSEN_BY_ALGORITHM = ("dynamic_sampling", "mini_batch_size")


@dataclass(frozen=True)
class Plan:
    """The settings of a run, checked and completed, with all that follows from them."""

    settings: Settings
    family: RegisteredFamily
    gpus: int
    """The number of workers that share the batch, on all nodes together. On the CPU, a node has `tensor_parallel`."""
    cache: CacheDecision
    verl: dict[str, Any]
    """The values that are laid over verl's default config, nested as in that config."""
    warnings: tuple[str, ...]
    sizing: Sizing | None = None
    """The offload and batching that were chosen for the GPUs. None on the CPU."""

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.settings.nodes

    @property
    def ray_resources(self) -> dict[str, int]:
        """The resources that each node offers to Ray, as arguments of `ray.init`."""
        return {name: self.verl["ray_kwargs"]["ray_init"][name] for name in RAY_RESOURCES}

    @property
    def has_reference(self) -> bool:
        """Whether a KL term, in the loss or in the reward, needs the log-probs of the model as it started."""
        return bool(self.verl_value(f"{ACTOR}.use_kl_loss") or self.verl_value("algorithm.use_kl_in_reward"))

    def verl_value(self, key: str) -> object:
        """Returns the value that verl will have at this dotted key: the one that the run sets, or else its default."""
        *sections, name = key.split(".")
        values = self.verl
        for section in sections:
            values = values.get(section) or {}
        return values.get(name, known_defaults()[key])

    def as_json(self) -> dict[str, object]:
        """Returns the settings, the cache decision and verl's config, ready for `json.dumps`."""
        return {
            "settings": self.settings.model_dump(mode="json"),
            "cache": asdict(self.cache),
            "verl": self.verl,
        }

    def as_recipe(self) -> str:
        """Returns the YAML of a recipe that repeats this run, with `auto` replaced by what it chose."""
        values = self.settings.model_dump(mode="json", exclude={"prefix_caching"})
        if self.settings.epochs:
            del values["steps"]
        for name in CHOSEN_BY_ALGORITHM:
            if name not in self.settings.model_fields_set:
                del values[name]
        return f"# {self.cache}\nprefix_caching: {self.cache.switch}\n{format_yaml(values)}"


def make_plan(settings: Settings, vllm_version: str | None = None) -> Plan:
    """Checks the settings against each other and the model, and returns the plan for a run.

    `vllm_version` is the version to plan for, if not the installed one. Raises an InputError if the run can't work.
    """
    settings = keep_skipping_text_only_rows(keep_circles_for_old_runs(_with_absolute_paths(settings)))
    _refuse_unused_settings(settings)
    for source in sources_of(settings):
        with source.named_in_errors():
            _refuse_unused_settings(source.settings)
    refuse_overrides_against_settings(settings)
    refuse_impossible_episodes(settings)
    require_judge_settings(settings)
    warnings = mixture_warnings(settings) + scoring_warnings(settings) + episode_warnings(settings)
    family = likely_family(settings.model, settings.model_revision)
    if family is None:
        family = DEFAULT_FAMILY
        warnings.append(
            f"{settings.model} is not on this machine, so these settings assume a {family.name} model. "
            "`train` reads its config, and refuses a family that it can't train."
        )
    known_gpus = _worker_count(settings)
    gpus_per_node = known_gpus or settings.tensor_parallel or 1
    gpus = gpus_per_node * settings.nodes
    settings = _with_even_batch(settings, gpus)
    _refuse_uneven_batch(settings, gpus)
    settings = _with_updates_of_algorithm(settings, gpus)
    warnings += override_warnings(settings) + algorithm_warnings(settings) + warmup_warnings(settings)
    if any(source.settings.data in BUILT_IN_TASKS for source in sources_of(settings)):
        _refuse_oversized_image(settings, family)
    version = installed_vllm_version(settings.device) if vllm_version is None else vllm_version
    cache = decide_cache(settings.prefix_caching, settings.mm_cache_gb, version, family)
    parameters = parameter_count(settings.model)
    settings = with_time_to_save(settings, parameters)
    sizing = None
    if settings.device == "cuda":
        sizing = size_for_gpus(settings, parameters, _gpu_bytes(settings, gpus_per_node), gpus)
    verl = verl_overrides(settings, family, cache, gpus, sizing, parameters)
    packed = verl["actor_rollout_ref"]["model"]["use_remove_padding"]
    refuse_impossible_split(settings, family, known_gpus, packed)
    all_warnings = (*warnings, *cache_warnings(cache, family), *sharing_warnings(settings))
    return Plan(settings, family, gpus, cache, verl, all_warnings, sizing)


def with_steps_for_epochs(plan: Plan, training_rows: int) -> Plan:
    """Returns the plan with `steps` in place of `epochs`, if it has those. Until then, its `steps` mean nothing."""
    epochs = plan.settings.epochs
    if epochs is None:
        return plan
    # As a float, 1.1 times 100 rows would be slightly more than 110.
    steps = math.ceil(Fraction(str(epochs)) * training_rows / plan.settings.batch_size)
    settings = plan.settings.model_copy(update={"steps": steps, "epochs": None})
    verl = plan.verl | {"trainer": plan.verl["trainer"] | {"total_training_steps": steps}}
    return replace(plan, settings=settings, verl=verl)


def _with_absolute_paths(settings: Settings) -> Settings:
    refuse_interpolation(settings.model)
    folder = model_folder(settings.model)
    if folder:
        refuse_interpolation(str(folder))
        settings = settings.model_copy(update={"model": str(folder)})
    return settings.model_copy(update=absolute_paths(dict(settings)))


def _refuse_unused_settings(settings: Settings) -> None:
    unused = [name for name in (*FOR_OWN_DATA, "system_prompt", "prompt_template") if getattr(settings, name)]
    if settings.data in BUILT_IN_TASKS and unused:
        cause = f"{unused[0]} is set, but data is {settings.data}."
        raise InputError(cause, "Set data to your own file, folder or dataset.")
    if settings.epochs and "steps" in settings.model_fields_set:
        raise InputError("Both steps and epochs are set, and each gives the run's length.", "Keep one of the two.")
    if settings.lora_alpha and not settings.uses_lora:
        raise InputError("lora_alpha is set, but lora_rank is not.", "Set lora_rank, or drop lora_alpha.")
    if not settings.dynamic_sampling and settings.max_sampling_rounds != Settings().max_sampling_rounds:
        cause = "max_sampling_rounds is set, but dynamic_sampling is off."
        raise InputError(cause, "Set dynamic_sampling, or drop max_sampling_rounds.")
    if settings.patience and not settings.val_every:
        raise InputError("patience counts validations, but val_every is 0.", "Set val_every, or drop patience.")
    if settings.patience and not settings.keep_best:
        raise InputError("patience exports the best step, but keep_best is off.", "Drop one of the two.")
    if settings.fork_workers and settings.device != "cpu":
        raise InputError("fork_workers is set, but CUDA can't be forked.", "Leave it unset on GPUs.")
    if not settings.agent and any(key.startswith("agentlightning.local.") for key in settings.verl):
        raise InputError("agentlightning.local.env_map is set, but no agent is.", "Set agent, or drop the override.")


def _worker_count(settings: Settings) -> int | None:
    """Returns the number of workers on each node, or None if `gpus` is unset and this machine has no GPU."""
    if settings.device == "cuda":
        return settings.gpus or len(read_gpus().gpus) or None
    workers = settings.tensor_parallel or 1
    if settings.gpus not in (None, workers):
        raise InputError(f"gpus is {settings.gpus}, but the device is cpu.", "Leave gpus unset on the CPU.")
    return workers


def with_time_to_save(settings: Settings, parameters: int | None) -> Settings:
    """Returns the settings with enough grace time for an update and a save to a slow network disk or a bucket.

    They are unchanged if the user has set `stop_grace_seconds`, or if the model's size is unknown.
    """
    if "stop_grace_seconds" in settings.model_fields_set or not parameters:
        return settings
    save_seconds = sum(state_bytes(settings)) * parameters / SLOW_DISK_BYTES_PER_SECOND
    if settings.run_url:  # The checkpoint before it may still be on its way.
        save_seconds *= 2
    needed = min(MOST_GRACE_SECONDS, 10 * math.ceil((UPDATE_SECONDS + save_seconds) / 10))
    return settings.model_copy(update={"stop_grace_seconds": float(max(settings.stop_grace_seconds, needed))})


def _gpu_bytes(settings: Settings, gpus: int) -> int | None:
    """Returns the memory of the smallest GPU that the run uses, or None if that is unknown."""
    if settings.gpu_memory_gb:
        return round(settings.gpu_memory_gb * GB)
    return min((gpu.total_bytes for gpu in read_gpus().gpus[:gpus] if gpu.total_bytes), default=None)


def _smallest_even_batch(settings: Settings, gpus: int) -> int:
    """Returns the fewest rows whose replies can be shared evenly among the GPUs."""
    return gpus // math.gcd(gpus, settings.group_size)


def _with_even_batch(settings: Settings, gpus: int) -> Settings:
    """Rounds the default batch size up until its replies share evenly. A size that the user chose is kept."""
    if "batch_size" in settings.model_fields_set or settings.mini_batch_size:
        return settings
    unit = _smallest_even_batch(settings, gpus)
    return settings.model_copy(update={"batch_size": math.ceil(settings.batch_size / unit) * unit})


def _with_updates_of_algorithm(settings: Settings, gpus: int) -> Settings:
    """Sets an unset mini_batch_size, to give as nearly the algorithm's updates in a step as the batch divides into."""
    wanted = ALGORITHMS[settings.algorithm].updates_per_step
    if settings.mini_batch_size or wanted == 1:
        return settings
    units = settings.batch_size // _smallest_even_batch(settings, gpus)
    possible = [updates for updates in range(2, units + 1) if units % updates == 0]
    nearest = min(possible, key=lambda updates: abs(updates - wanted), default=1)
    settings = settings.model_copy(update={"mini_batch_size": settings.batch_size // nearest})
    settings.model_fields_set.discard("mini_batch_size")  # The user has not set it.
    return settings


def _refuse_uneven_batch(settings: Settings, gpus: int) -> None:
    mini_batch_size = settings.mini_batch_size or settings.batch_size
    if settings.batch_size % mini_batch_size:
        raise InputError(
            f"batch_size {settings.batch_size} is not a multiple of mini_batch_size {mini_batch_size}.",
            "Change one of them, or leave mini_batch_size unset.",
        )
    unit = _smallest_even_batch(settings, gpus)
    if mini_batch_size % unit:
        setting = "mini_batch_size" if settings.mini_batch_size else "batch_size"
        raise InputError(
            f"{mini_batch_size} rows x {settings.group_size} replies don't share evenly among {gpus} GPUs.",
            f"Make {setting} a multiple of {unit}.",
        )


def _refuse_oversized_image(settings: Settings, family: Family) -> None:
    if settings.model in TINY_MODELS and family.grid_pixels == 1:
        return  # The estimate is for the released models' tiles, which take many more tokens.
    image_tokens = family.square_image_tokens(settings.image_size)
    text_tokens = family.chat_template_tokens + QUESTION_TOKENS
    if image_tokens + text_tokens > settings.max_prompt_tokens:
        raise InputError(
            f"A {settings.image_size} px image takes {image_tokens} tokens and its question up to {text_tokens}, "
            f"but max_prompt_tokens is {settings.max_prompt_tokens}.",
            f"Raise max_prompt_tokens to {image_tokens + text_tokens}, or lower image_size.",
        )
