"""Which keys verl's config has. Shipped as a list, so that a machine without verl can check a job."""

import difflib
import functools
from importlib.resources import files
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from mmgrpo.errors import InputError

KINDS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "bool": (TypeAdapter(bool), "true or false"),
    "number": (TypeAdapter(int | FiniteFloat), "a number"),
}


@functools.cache
def known_keys() -> dict[str, str]:
    """Each key's kind: bool, number or any. `a.b.*` stands for any key below a.b."""
    lines = files("mmgrpo.settings").joinpath("verl_keys.txt").read_text().splitlines()
    return dict(map(str.split, lines))


def checked_override(key: str, value: Any) -> Any:
    """The value as the kind that the key takes: to verl, the text "false" would be true."""
    kind = _kind_of(key)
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
