"""Keeps the names of earlier releases usable from their old paths. Nothing else in the package knows of them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# A workaround that no pinned version needs any more.
RETIRED = "mmgrpo.old_names:do_nothing"
# By old module and old name: where the name is now, as `module` or, if it was renamed too, as `module:name`.
OLD_NAMES: dict[str, dict[str, str]] = {
    "mmgrpo.compat.cpu.exact_weights": {"repair": RETIRED},
    "mmgrpo.compat.cpu.verl_device": {"schedule_on_logical_gpu": RETIRED},
    "mmgrpo.compat.cpu.verl_engine": {"pad_without_flash_attn": RETIRED},
    "mmgrpo.compat.cpu.vllm_worker": {"name_the_device": RETIRED, "set_worker_device": RETIRED},
    "mmgrpo.compat.qwen2_5_vl_positions": {"repair": RETIRED},
    "mmgrpo.settings.families": {
        "Family": "mmgrpo.models.family",
        "QWEN2_5_VL": "mmgrpo.models.qwen2_5_vl",
        "QWEN3_5": "mmgrpo.models.qwen3_5",
        "QWEN3_VL": "mmgrpo.models.qwen3_vl",
        "FAMILIES": "mmgrpo.models.registry",
        "SUPPORTED": "mmgrpo.models.registry",
        "TINY_MODELS": "mmgrpo.models.registry",
        "family_from_config": "mmgrpo.models.registry",
        "family_from_name": "mmgrpo.models.registry",
    },
    "mmgrpo.settings.plan": {"TEXT_TOKENS": "mmgrpo.old_names"},
    "mmgrpo.training.alarms": {
        "GAP_JUMP": "mmgrpo.training.gap_alarm",
        "GAP_RANGE": "mmgrpo.old_names",
        "REMEMBERED_GAPS": "mmgrpo.old_names",
    },
    "mmgrpo.training.tiny.architecture": {"VISION_TOKENS": "mmgrpo.models.qwen_tiny:SPECIAL_TOKENS"},
}
# Constants that nothing reads any more, with their last values.
TEXT_TOKENS = 48
GAP_RANGE = {"cpu": (0.005, 0.005), "cuda": (0.05, 0.5)}
REMEMBERED_GAPS = 20


def do_nothing(*_arguments: object, **_options: object) -> None:
    """Stands in for a retired workaround."""


class OldNameFinder:
    """An import finder for the modules in the table, whether they still have a file or not."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in OLD_NAMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _LoaderWithOldNames(name, spec.origin or "")
        return spec


class _LoaderWithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        old_names = OLD_NAMES[self.name]

        def look_up(name: str) -> object:
            if name not in old_names:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            new_module, _, new_name = old_names[name].partition(":")
            return getattr(importlib.import_module(new_module), new_name or name)

        vars(module)["__getattr__"] = look_up
        if self.path:
            super().exec_module(module)
        else:
            vars(module)["__all__"] = list(old_names)


def install() -> None:
    sys.meta_path.insert(0, OldNameFinder())
