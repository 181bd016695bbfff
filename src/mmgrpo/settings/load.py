"""Settings from their sources: defaults < a recipe < MMGRPO_* variables < flags."""

import difflib
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mmgrpo.errors import InputError
from mmgrpo.settings.overrides import flatten, parse_overrides
from mmgrpo.settings.paths import beside_recipe
from mmgrpo.settings.placement import PLACEMENT_VARIABLES
from mmgrpo.settings.recipe import read_recipe
from mmgrpo.settings.schema import ENV_PREFIX, Settings, variable_name
from mmgrpo.settings.verl_config import AGENT_CLASS, SETTING_BY_VERL_KEY
from mmgrpo.settings.verl_keys import checked_override

VARIABLES = {variable_name(name): name for name in Settings.model_fields}
# NAME_JSON holds a value whole: its line ends, its outer spaces and its types, in characters that every platform keeps.
JSON_SUFFIX = "_JSON"


def load_settings(
    recipe: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    overrides: Iterable[str] = (),
    environ: Mapping[str, str] = os.environ,
    base: Mapping[str, Any] | None = None,
) -> Settings:
    """`base` goes below the recipe: the settings of a run that is being evaluated or served."""
    layers: list[tuple[dict[str, Any], Callable[[str], str]]] = [
        (_given(base), lambda name: f"the run's {name}"),
        (_given(beside_recipe(read_recipe(recipe), recipe) if recipe else None), lambda name: f"{name} in {recipe}"),
        (_from_variables(environ), variable_name),
        (_given(flags) | {"verl": parse_overrides(overrides)}, lambda name: "--" + name.replace("_", "-")),
    ]
    values: dict[str, Any] = {}
    verl: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer, describe in layers:
        layer_overrides = _overrides_in(layer.pop("verl", {}), describe("verl"))
        origins |= {name: describe(name) for name in layer}
        for key, value in layer_overrides.items():
            # A verl key that a setting fills is that setting, so that all that depends on it follows.
            if (name := "agent" if key == AGENT_CLASS else SETTING_BY_VERL_KEY.get(key)) is None:
                verl[key] = value
            elif name in layer and not _same(layer[name], value):
                raise InputError(f"{key}={value} contradicts {describe(name)}.", "Keep one of the two.")
            else:
                layer[name], origins[name] = value, key
        values |= layer
    try:
        return Settings.model_validate(values | {"verl": verl})
    except ValidationError as error:
        raise _explain(error, origins) from error


def misspelt_variables(environ: Mapping[str, str] = os.environ) -> list[str]:
    """Warnings, not errors: Kubernetes invents MMGRPO_* variables for any service of that name."""
    warnings = []
    for variable in sorted(environ):
        known = variable.removesuffix(JSON_SUFFIX) in VARIABLES or variable in PLACEMENT_VARIABLES
        if variable.upper().startswith(ENV_PREFIX) and not known:
            typed = variable.upper().removeprefix(ENV_PREFIX).lower()
            for name in difflib.get_close_matches(typed, Settings.model_fields, n=1, cutoff=0.75):
                warnings.append(f"{variable} is not a setting, and is ignored. Did you mean {variable_name(name)}?")
    return warnings


def _given(values: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (values or {}).items() if value not in (None, "")}


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    return _given({name: _variable(environ, variable) for variable, name in VARIABLES.items()})


def _variable(environ: Mapping[str, str], variable: str) -> Any:
    if not (encoded := environ.get(variable + JSON_SUFFIX, "").strip()):
        return environ.get(variable, "").strip()
    try:
        return json.loads(encoded)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{variable}{JSON_SUFFIX} is not JSON: {error}.", f"Mend it, or use {variable}.") from error


def _overrides_in(given: object, origin: str) -> dict[str, Any]:
    try:
        if isinstance(given, Mapping):
            overrides = flatten(given)
        elif isinstance(given, list):
            overrides = parse_overrides(map(str, given))
        else:
            overrides = parse_overrides(shlex.split(str(given)))
    except ValueError as error:
        raise InputError(f"Can't split {origin}: {error}.", "Write it as a.b=1 c.d='two words'.") from error
    return {key: checked_override(key, value) for key, value in overrides.items()}


def _same(setting: object, override: object) -> bool:
    try:
        return float(str(setting)) == float(str(override))
    except ValueError:
        return setting == override


def _explain(error: ValidationError, origins: Mapping[str, str]) -> InputError:
    causes = []
    for problem in error.errors():
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            nearest = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0)[0]
            causes.append(f"{origins[name]} is not a setting. The nearest is {nearest}.")
        else:
            rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            causes.append(f"{origins.get(name, name)} is {problem['input']!r}: {rule}.")
    return InputError("\n".join(causes), "Correct it or leave it out; docs/settings.md lists every setting.")
