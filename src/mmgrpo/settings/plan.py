"""From what the user set to all that a run will use. Needs no network, no GPU and no torch."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from mmgrpo.errors import InputError
from mmgrpo.settings.cache_policy import ROLLOUT, CacheDecision, cache_warnings, decide_cache
from mmgrpo.settings.families import QWEN3_VL, Family
from mmgrpo.settings.gpus import read_gpus
from mmgrpo.settings.model_name import likely_family, model_folder
from mmgrpo.settings.overrides import refuse_interpolation
from mmgrpo.settings.paths import CIRCLES, absolute_paths
from mmgrpo.settings.pins import installed_vllm_version
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.sizing import GB, Sizing, parameter_count, size_for_gpus
from mmgrpo.settings.verl_config import RAY_RESOURCES, verl_overrides
from mmgrpo.settings.yaml_text import format_yaml

# The circles' question within its chat template, with room for a default system prompt.
TEXT_TOKENS = 48
FOR_OWN_DATA = ("val_data", "train_split", "val_split", "image_column", "question_column", "answer_column")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    family: Family
    gpus: int
    """Workers that share the batch, on all nodes together: one a node on the CPU."""
    cache: CacheDecision
    verl: dict[str, Any]
    warnings: tuple[str, ...]
    sizing: Sizing | None = None
    """For GPUs."""

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.settings.nodes

    @property
    def ray_resources(self) -> dict[str, int]:
        """What each node offers to Ray."""
        return {name: self.verl["ray_kwargs"]["ray_init"][name] for name in RAY_RESOURCES}

    def as_json(self) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump(mode="json"),
            "cache": asdict(self.cache),
            "verl": self.verl,
        }

    def as_recipe(self) -> str:
        """A recipe that repeats this run, with `auto` replaced by what it chose."""
        values = self.settings.model_dump(mode="json", exclude={"prefix_caching"})
        return f"# {self.cache}\nprefix_caching: {self.cache.switch}\n{format_yaml(values)}"


def make_plan(settings: Settings, vllm_version: str | None = None) -> Plan:
    """`vllm_version` stands in for the installed one."""
    refuse_interpolation(settings.model)
    if folder := model_folder(settings.model):
        refuse_interpolation(str(folder))
        settings = settings.model_copy(update={"model": str(folder)})
    settings = settings.model_copy(update=absolute_paths(dict(settings)))
    _refuse_unused_settings(settings)
    warnings = []
    family = likely_family(settings.model)
    if family is None:
        family = QWEN3_VL
        warnings.append(
            f"{settings.model} is not on this machine, so these settings assume a {family.name} model. "
            "`train` reads its config, and refuses a family that it can't train."
        )
    gpus_per_node = _worker_count(settings)
    _refuse_replica_across_nodes(settings, gpus_per_node)
    gpus = gpus_per_node * settings.nodes
    settings = _with_even_batch(settings, gpus)
    _refuse_uneven_batch(settings, gpus)
    if settings.data == CIRCLES:
        _refuse_oversized_image(settings, family)
    version = installed_vllm_version() if vllm_version is None else vllm_version
    cache = decide_cache(settings.prefix_caching, settings.mm_cache_gb, version, family)
    parameters = parameter_count(settings.model)
    sizing = None
    if settings.device == "cuda":
        sizing = size_for_gpus(settings, parameters, _gpu_bytes(settings, gpus_per_node), gpus)
    verl = verl_overrides(settings, family, cache, gpus, sizing, parameters)
    return Plan(settings, family, gpus, cache, verl, (*warnings, *cache_warnings(cache, family)), sizing)


def _refuse_unused_settings(settings: Settings) -> None:
    unused = [name for name in (*FOR_OWN_DATA, "system_prompt", "prompt_template") if getattr(settings, name)]
    if settings.data == CIRCLES and unused:
        raise InputError(f"{unused[0]} is set, but data is circles.", "Set data to your own file, folder or dataset.")
    if settings.lora_alpha and not settings.lora_rank:
        raise InputError("lora_alpha is set, but lora_rank is not.", "Set lora_rank, or drop lora_alpha.")
    if settings.fork_workers and settings.device != "cpu":
        raise InputError("fork_workers is set, and CUDA can't be forked.", "Leave it unset on GPUs.")
    if not settings.agent and any(key.startswith("agentlightning.local.") for key in settings.verl):
        raise InputError("agentlightning.local.env_map is set, but no agent is.", "Set agent, or drop the override.")


def _worker_count(settings: Settings) -> int:
    if settings.device == "cuda":
        return settings.gpus or len(read_gpus().gpus) or 1
    if settings.gpus not in (None, 1):
        raise InputError(f"gpus is {settings.gpus}, but the device is cpu.", "Leave gpus unset on the CPU.")
    return 1


def _refuse_replica_across_nodes(settings: Settings, gpus_per_node: int) -> None:
    sizes = (
        settings.verl.get(f"{ROLLOUT}.{kind}_parallel_size") for kind in ("tensor_model", "data", "pipeline_model")
    )
    replica = math.prod(size for size in sizes if isinstance(size, int) and size > 0)
    if settings.nodes > 1 and gpus_per_node % replica:
        raise InputError(
            f"A vLLM replica of {replica} GPUs would span nodes of {gpus_per_node}.",
            f"Make {ROLLOUT}.tensor_model_parallel_size a divisor of gpus.",
        )


def _gpu_bytes(settings: Settings, gpus: int) -> int | None:
    if settings.gpu_memory_gb:
        return round(settings.gpu_memory_gb * GB)
    return min(filter(None, (gpu.total_bytes for gpu in read_gpus().gpus[:gpus])), default=None)


def _questions_per_even_share(settings: Settings, gpus: int) -> int:
    return gpus // math.gcd(gpus, settings.group_size)


def _with_even_batch(settings: Settings, gpus: int) -> Settings:
    if "batch_size" in settings.model_fields_set or settings.mini_batch_size:
        return settings
    unit = _questions_per_even_share(settings, gpus)
    return settings.model_copy(update={"batch_size": math.ceil(settings.batch_size / unit) * unit})


def _refuse_uneven_batch(settings: Settings, gpus: int) -> None:
    mini_batch_size = settings.mini_batch_size or settings.batch_size
    if settings.batch_size % mini_batch_size:
        raise InputError(
            f"batch_size {settings.batch_size} is not a multiple of mini_batch_size {mini_batch_size}.",
            "Change one of them, or leave mini_batch_size unset.",
        )
    if mini_batch_size % (unit := _questions_per_even_share(settings, gpus)):
        raise InputError(
            f"{mini_batch_size} questions x {settings.group_size} replies don't share evenly among {gpus} GPUs.",
            f"Make {'mini_batch_size' if settings.mini_batch_size else 'batch_size'} a multiple of {unit}.",
        )


def _refuse_oversized_image(settings: Settings, family: Family) -> None:
    image_tokens = round(settings.image_size / family.grid_pixels) ** 2
    if image_tokens + TEXT_TOKENS > settings.max_prompt_tokens:
        raise InputError(
            f"A {settings.image_size} px picture takes {image_tokens} tokens and its question up to {TEXT_TOKENS}, "
            f"but max_prompt_tokens is {settings.max_prompt_tokens}.",
            f"Raise max_prompt_tokens to {image_tokens + TEXT_TOKENS}, or lower image_size.",
        )
