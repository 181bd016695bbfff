"""Prints the keys of the installed verl's config: the content of settings/verl_keys.txt."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from hydra.utils import get_class
from omegaconf import OmegaConf

from mmgrpo.training.compose import stock_config

# Filled with another library's arguments, whatever the YAML shows.
OPEN_SECTIONS = ("ray_init", "mixed_precision", "override_optimizer_config")
KIND_BY_TYPE = {bool: "bool", int: "number", float: "number"}


def _keys_below(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    takes_text = set()
    if target := section.get("_target_"):
        fields = dataclasses.fields(get_class(target))
        section = {field.name: field.default for field in fields} | section
        takes_text = {field.name for field in fields if "str" in str(field.type)}
    for name, value in section.items():
        if name.startswith("_"):
            continue
        if value == {} or name in OPEN_SECTIONS:
            yield f"{prefix}{name}.*", "any"
        elif isinstance(value, dict):
            yield from _keys_below(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", "any" if name in takes_text else KIND_BY_TYPE.get(type(value), "any")


def verl_keys() -> dict[str, str]:
    config: Any = OmegaConf.to_container(stock_config())
    return dict(sorted(_keys_below(config, "")))


if __name__ == "__main__":
    print("\n".join(map(" ".join, verl_keys().items())))
