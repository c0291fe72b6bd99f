"""Settings and variables as a trace or run.json may show them: as JSON, without secrets, and of a bounded size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from itertools import islice
from operator import length_hint
from typing import Any

from pydantic import BaseModel

from parlons.values.masking import MASK, mask
from parlons_protocols.encoding import decode, encode

from .actions import Condition
from .blueprint import Blueprint

PLAIN = frozenset({int, float, bool, type(None)})
_MOST_ITEMS, _MOST_BYTES = 1000, 20_000
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@\"]*:)[^/\s\"]+@")


def shown(value: Any, most_items: int = _MOST_ITEMS, most_bytes: int = _MOST_BYTES) -> Any:
    """The value itself if JSON can hold it within these sizes, or else a few words about it."""
    if type(value) in PLAIN:
        return value
    try:
        if not isinstance(value, str) and length_hint(value) > most_items:
            return f"(too large to show: {length_hint(value):,} items)"
        size = len(encode(value, nan_as_null=True))
    except Exception:  # a setting may be any object
        return f"(a {type(value).__name__}, which cannot be shown)"
    return value if size <= most_bytes else f"(too large to show: {size:,} bytes)"


def without_secrets(value: Any) -> Any:
    """As plain JSON data. Raises WireError."""
    if type(value) in PLAIN:
        return value
    text = encode(value, nan_as_null=True).decode()
    return mask(decode(_PASSWORD_IN_URL.sub(rf"\1{MASK}@", text).encode()))


def shown_settings(blueprint: Blueprint, values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: MASK if blueprint.fields[name].is_secret else _setting(values.get(name)) for name in names}


def _setting(value: Any) -> Any:
    """It is looked through first, since writing it as JSON would use up an iterator in it."""
    parts = [value]
    for part in parts:
        if type(part) in PLAIN or type(part) is str:
            continue
        if isinstance(part, Iterator):
            return "(it holds an iterator)"
        if isinstance(part, dict | list | tuple | set | frozenset):
            parts += islice(part.values() if isinstance(part, dict) else part, _MOST_ITEMS + 1)
        elif is_dataclass(part) or isinstance(part, BaseModel):
            parts += getattr(part, "__dict__", {}).values()
        if len(parts) > _MOST_ITEMS + 1:
            return f"(too large to show: over {_MOST_ITEMS:,} items)"
    return without_secrets(shown(value))


def values_in(
    conditions: Iterable[Condition], blueprint: Blueprint, fields: Mapping[str, Any], args: Mapping[str, Any]
) -> dict[str, Any]:
    """What the names in these conditions stand for, but for private variables and secrets."""
    found = {}
    for name in (name for condition in conditions for name in condition.names):
        if name in args:
            found[name] = shown(args[name])
        elif name in blueprint.public:
            found[name] = shown(fields[name])
        elif name in blueprint.fields and name not in blueprint.variables:
            found |= shown_settings(blueprint, fields, [name])
    return found
