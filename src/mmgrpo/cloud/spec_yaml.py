"""YAML that Go's parser, in Kubernetes, reads as Python's does."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, _data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML would leave y, n, 1e-06 and 0o7 bare, which others take for booleans and numbers.
    bare = re.fullmatch(r"[A-Za-z/][\w./-]+", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None if bare else "'")


_Dumper.add_representer(str, _text)


def as_yaml(*documents: Any) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1_000_000)
