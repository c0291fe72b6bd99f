"""Data as YAML that compose reads back unchanged."""

import math
import re

import yaml

# PyYAML quotes `null` and `on`, but not all that compose's parser takes for something else, such as `1e3`.
_WORD = re.compile(r"[A-Za-z/][\w/:.-]+", re.ASCII)


def dump(document: object) -> str:
    """A list takes a line for each item, and a tuple one line in all."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def verbatim(text: str) -> str:
    """A value that compose's `$` substitution leaves as it is."""
    return text.replace("$", "$$")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    if text.isascii() and "\n" in text:
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|")
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if _WORD.fullmatch(text) else '"')


def _line(dumper: _Dumper, items: tuple[object, ...]) -> yaml.Node:
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(tuple, _line)
