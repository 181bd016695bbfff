"""Reading YAML the way verl's users expect, and writing it so that it reads back the same."""

import re
from typing import Any

import yaml

# What it raises for endless nesting, or for a tag that doesn't fit its value.
UNCHECKED_BY_PYYAML = (RecursionError, ValueError, LookupError)


class Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which PyYAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class Dumper(yaml.SafeDumper):
    pass


# YAML 1.1 takes 1e-6 for text; Hydra, and everyone who types a learning rate, takes it for a number.
for _side in (Loader, Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
    )
# verl's config has no place for a date.
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str) -> Any:
    return yaml.load(text, Loader)


def format_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=False)
