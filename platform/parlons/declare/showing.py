"""Settings and variables as a trace or run.json may show them: as JSON, without secrets, and of a bounded size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields as fields_of
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from itertools import chain, islice
from numbers import Number
from operator import length_hint
from pathlib import PurePath
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from parlons.values.masking import MASK, mask
from parlons_protocols.encoding import decode, encode

from .actions import Condition
from .blueprint import Blueprint, Field, WrongSetting

PLAIN = frozenset({int, float, bool, type(None)})
_MOST_ITEMS, _MOST_BYTES = 1000, 20_000
_NO_TEXT = (type(None), Number, date, time, timedelta, Enum, PurePath)
_HOLDERS = (dict, list, tuple, set, frozenset, BaseModel)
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
    return {name: _setting(blueprint, name, values.get(name)) for name in names}


def _setting(blueprint: Blueprint, name: str, value: Any) -> Any:
    if blueprint.fields[name].is_secret:
        return MASK
    if type(value) in PLAIN:
        return value
    parts = list(islice(_parts(value), _MOST_ITEMS + 2))
    if len(parts) > _MOST_ITEMS + 1:
        return f"(too large to show: over {_MOST_ITEMS:,} items)"
    if any(isinstance(part, Iterator) for part in parts):  # writing it as JSON would use it up
        return "(it holds an iterator)"
    return "(free text is not kept)" if holds_free_text(blueprint, name, value) else without_secrets(shown(value))


def holds_free_text(blueprint: Blueprint, name: str, value: Any) -> bool:
    """Nothing tells a password from other text, unless the text is one of a `Literal`'s or in a public variable."""
    return name not in blueprint.public and not all(
        _is_no_text(part) or (isinstance(part, str) and part in ("", *_choices(blueprint.fields[name])))
        for part in _parts(value)
    )


def _is_no_text(part: Any) -> bool:
    is_numpy_number = getattr(getattr(part, "dtype", None), "kind", None) in ("b", "i", "u", "f")
    is_starred = hasattr(part, "get_secret_value")
    return isinstance(part, _NO_TEXT + _HOLDERS) or is_dataclass(part) or is_numpy_number or is_starred


def _choices(field: Field) -> Iterator[Any]:
    with suppress(WrongSetting):  # only a type checker imports its type
        kinds = [field.kind]
        for kind in kinds:
            if get_origin(kind) is Literal:
                yield from get_args(kind)
            else:
                kinds += get_args(kind)


def _parts(value: Any) -> Iterator[Any]:
    """The value and all that it holds, with the keys of its dicts."""
    groups: list[Iterable[Any]] = [[value]]
    opened = set()
    for part in chain.from_iterable(groups):
        yield part
        if id(part) in opened:
            continue
        if isinstance(part, BaseModel):
            groups += vars(part).values(), (part.model_extra or {}).values()
        elif is_dataclass(part):
            groups.append([getattr(part, field.name, None) for field in fields_of(part)])
        elif isinstance(part, _HOLDERS):
            groups += (part, part.values()) if isinstance(part, dict) else (part,)
        else:
            continue
        opened.add(id(part))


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
