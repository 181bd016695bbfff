"""Settings as the variables of a job."""

import json
import re
from typing import Any

from mmgrpo.settings.load import JSON_SUFFIX
from mmgrpo.settings.schema import Settings, variable_name

ALWAYS = ("device", "gpus", "nodes", "run_dir", "prefix_caching", "mm_cache_gb")
# Their defaults follow the GPUs, the run folder and the model, so a given value is passed on whatever it is.
ADAPTED_UNLESS_GIVEN = {"batch_size", "data", "stop_grace_seconds"}
PLAIN = re.compile(r"[\w./:@=+,*-]+( [\w./:@=+,*-]+)*", re.ASCII)
# Kubernetes expands $(NAME), SkyPilot ${NAME}, and Apptainer whatever a shell would.
ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "$`'"}


def as_variables(settings: Settings) -> dict[str, str]:
    """Only what was chosen, so that the defaults, and `auto`, are decided on the machine that trains."""
    usual = Settings(device=settings.device, data=settings.data, lora_rank=settings.lora_rank).model_dump(mode="json")
    wanted = {*ALWAYS, "lora_rank", *(ADAPTED_UNLESS_GIVEN & settings.model_fields_set)}
    chosen = {
        name: value
        for name, value in settings.model_dump(mode="json").items()
        if value is not None and (name in wanted or value != usual[name])
    }
    return dict(_variable(variable_name(name), value) for name, value in chosen.items())


def _variable(name: str, value: Any) -> tuple[str, str]:
    if isinstance(value, bool | int | float):
        return name, json.dumps(value)
    if isinstance(value, str) and PLAIN.fullmatch(value):
        return name, value
    return name + JSON_SUFFIX, json.dumps(value).translate(ESCAPES)
