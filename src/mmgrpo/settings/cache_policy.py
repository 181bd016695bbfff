"""Which of vLLM's caches a run may use. docs/troubleshooting.md has the evidence."""

from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from mmgrpo.errors import InputError
from mmgrpo.models.family import Family
from mmgrpo.settings.schema import Switch

# vllm#43001: from here on, sleep empties the front end's image cache along with the engine's.
CACHES_MENDED_IN = Version("0.22.0")
ROLLOUT = "actor_rollout_ref.rollout"
ENGINE = f"{ROLLOUT}.engine_kwargs.vllm"


@dataclass(frozen=True)
class CacheDecision:
    prefix_caching: bool
    mm_cache_gb: float
    reason: str

    @property
    def switch(self) -> Switch:
        return "on" if self.prefix_caching else "off"

    def __str__(self) -> str:
        return f"prefix caching {self.switch} ({self.reason}); processor cache {self.mm_cache_gb:g} GB"

    def verl_overrides(self) -> dict[str, Any]:
        return {
            f"{ROLLOUT}.enable_prefix_caching": self.prefix_caching,
            f"{ENGINE}.mm_processor_cache_gb": self.mm_cache_gb,
        }


def decide_cache(
    prefix_caching: Switch,
    mm_cache_gb: float,
    vllm_version: str | None,
    family: Family,
    *,
    unsafe: bool = False,
) -> CacheDecision:
    """`unsafe` lets the probe try what a run would be refused."""
    version = _parse(vllm_version)
    if mm_cache_gb > 0 and not unsafe and (version is None or version < CACHES_MENDED_IN):
        raise InputError(
            f"MMGRPO_MM_CACHE_GB={mm_cache_gb:g} needs vLLM {CACHES_MENDED_IN} or newer, and this one's version is "
            f"{version or 'unreadable'}. Older ones lose cached images over sleep and wake, then hang (vllm#42995).",
            "Set MMGRPO_MM_CACHE_GB=0.",
        )
    if prefix_caching != "auto":
        enabled, reason = prefix_caching == "on", f"set to {prefix_caching}"
    elif version is None:
        enabled, reason = False, "auto: vLLM's version can't be read"
    elif version < CACHES_MENDED_IN:
        enabled, reason = False, f"auto: vLLM {version} is below {CACHES_MENDED_IN}, which mended vllm#42995"
    elif family.hybrid_attention:
        enabled, reason = False, f"auto: {family.name} has hybrid attention"
    else:
        enabled, reason = True, f"auto: vLLM {version} clears its caches together on sleep"
    return CacheDecision(enabled, mm_cache_gb, reason)


def cache_warnings(cache: CacheDecision, family: Family) -> list[str]:
    warnings = []
    if cache.mm_cache_gb > 0:
        warnings.append(
            "With a processor cache, a request that vLLM refuses as too long, or one that races a pause, "
            "can still break the next use of its image. MMGRPO_MM_CACHE_GB=0 is safe."
        )
    if cache.prefix_caching and family.hybrid_attention:
        warnings.append(f"vLLM's prefix caching is experimental for {family.name}. Watch logprob_gap.")
    return warnings


def refuse_cache_override(key: str, value: Any, cache: CacheDecision) -> bool:
    """Raise if the override contradicts the decision. True if it only repeats it."""
    agreeing: dict[str, tuple[Any, str]] = {
        f"{ROLLOUT}.enable_prefix_caching": (cache.prefix_caching, "MMGRPO_PREFIX_CACHING"),
        f"{ENGINE}.enable_prefix_caching": (cache.prefix_caching, "MMGRPO_PREFIX_CACHING"),
        f"{ENGINE}.no_enable_prefix_caching": (not cache.prefix_caching, "MMGRPO_PREFIX_CACHING"),
        f"{ENGINE}.mm_processor_cache_gb": (cache.mm_cache_gb, "MMGRPO_MM_CACHE_GB"),
    }
    if key not in agreeing:
        return False
    expected, variable = agreeing[key]
    if value != expected:
        raise InputError(
            f"{key}={value} contradicts the cache policy: {cache}.", f"Drop the override, and set {variable}."
        )
    return True


def _parse(version: str | None) -> Version | None:
    try:
        return Version(version or "")
    except InvalidVersion:
        return None
