"""Train a vision-language model with GRPO on Agent Lightning, verl and vLLM.

    import mmgrpo

    run = mmgrpo.train(mmgrpo.load_settings(device="cpu", steps=2))
    print(run.metrics[-1]["val_score"], run.model_dir)

The names in `__all__` are the Python API. Each is imported at its first use, so that importing mmgrpo is quick.
"""

import importlib
from typing import TYPE_CHECKING

from mmgrpo.old_names import finder

if TYPE_CHECKING:
    from mmgrpo.api.data import check_data, score
    from mmgrpo.api.first_steps import init, trial
    from mmgrpo.api.hub import push
    from mmgrpo.api.inference import ask, evaluate, export, serve
    from mmgrpo.api.runs import Run, diagnose, open_run, write_report
    from mmgrpo.api.settings import load_settings
    from mmgrpo.api.training import setup, train
    from mmgrpo.data.originals import open_image
    from mmgrpo.data.sample import Sample
    from mmgrpo.episodes.environment import Environment, Observation, StepResult
    from mmgrpo.errors import InputError, Interrupted, RunError
    from mmgrpo.settings.schema import Settings

__all__ = [
    "Environment",
    "InputError",
    "Interrupted",
    "Observation",
    "Run",
    "RunError",
    "Sample",
    "Settings",
    "StepResult",
    "ask",
    "check_data",
    "diagnose",
    "evaluate",
    "export",
    "init",
    "load_settings",
    "open_image",
    "open_run",
    "push",
    "score",
    "serve",
    "setup",
    "train",
    "trial",
    "write_report",
]
_NAMES_BY_MODULE = {
    "mmgrpo.api.data": ("check_data", "score"),
    "mmgrpo.api.first_steps": ("init", "trial"),
    "mmgrpo.api.hub": ("push",),
    "mmgrpo.api.inference": ("ask", "evaluate", "export", "serve"),
    "mmgrpo.api.runs": ("Run", "diagnose", "open_run", "write_report"),
    "mmgrpo.api.settings": ("load_settings",),
    "mmgrpo.api.training": ("setup", "train"),
    "mmgrpo.data.originals": ("open_image",),
    "mmgrpo.data.sample": ("Sample",),
    "mmgrpo.episodes.environment": ("Environment", "Observation", "StepResult"),
    "mmgrpo.errors": ("InputError", "Interrupted", "RunError"),
    "mmgrpo.settings.schema": ("Settings",),
}

finder.install()


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'mmgrpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
