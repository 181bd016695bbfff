"""Which keys verl's config has. Shipped as a list, so that a machine without verl can check a job."""

import difflib
import functools
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from mmgrpo.errors import InputError

KINDS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "bool": (TypeAdapter(bool), "true or false"),
    "number": (TypeAdapter(int | FiniteFloat), "a number"),
}
# Earlier releases accepted these, so stored recipes may hold them. verl has dropped them, and none changed a run.
RETIRED_KEYS = (
    "*.checkpoint.mbridge_config.*",
    "*.fsdp_config.grad_offload",
    "actor_rollout_ref.actor.router_replay.*",
    "actor_rollout_ref.ref.router_replay.*",
    "actor_rollout_ref.rollout.skip.*",
    "algorithm.filter_groups",
    "critic.fsdp.grad_offload",
    "distillation.teacher_models.teacher_model.inference.skip",
    "reward.reward_model.rollout.skip",
)


def is_retired(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in RETIRED_KEYS)


@functools.cache
def known_keys() -> dict[str, str]:
    """Each key's kind: bool, number or any. `a.b.*` stands for any key below a.b."""
    lines = files("mmgrpo.settings").joinpath("verl_keys.txt").read_text().splitlines()
    return dict(map(str.split, lines))


def checked_override(key: str, value: Any) -> Any:
    """The value as the kind that the key takes: to verl, the text "false" would be true."""
    kind = "any" if is_retired(key) else _kind_of(key)
    if value is None or kind not in KINDS:
        return value
    adapter, wanted = KINDS[kind]
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key} is {value!r}.", f"Set it to {wanted}.") from error


def _kind_of(key: str) -> str:
    keys, parts = known_keys(), key.split(".")
    for candidate in (key, *(".".join([*parts[:end], "*"]) for end in range(1, len(parts)))):
        if candidate in keys:
            return keys[candidate]
    # A key that only lacks its first parts is nearer than any misspelling.
    longer = [known for known in keys if known.endswith(f".{key}")]
    nearest = longer or difflib.get_close_matches(key, keys, n=1, cutoff=0)
    raise InputError(f"verl has no setting {key}.", f"The nearest is {nearest[0]}.")
