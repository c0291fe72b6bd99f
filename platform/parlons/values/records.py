"""Users' own classes in saved variables: enums, named tuples, and frozen models and dataclasses.

A value is saved with a label, "MODULE:CLASS#SHAPE". While the class keeps its shape, the value is put back as it was,
since a validator need not accept its own output. Once the shape has changed, validation converts it.
"""

import dataclasses
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from functools import cache
from pkgutil import resolve_name
from typing import Any
from uuid import UUID

from pydantic import BaseModel, TypeAdapter

from parlons_protocols import Description

SCALARS = frozenset({bool, int, float, str, type(None)})
IMMUTABLE = SCALARS | {bytes, date, datetime, time, timedelta, Decimal, UUID, Description}
"""The usual types that hold no container. Enums, paths and subclasses of these hold none either."""
_UNSET = "$unset"
"""Beside a model's fields: those that merely took their defaults."""
_labelled: dict[str, type] = {}
"""In a simulation, this finds even a class that has no name to import."""


def shape(annotation: object) -> int:
    """The same in each process, for as long as the annotation reads the same."""
    text = re.sub(r" at 0x\w+", "", repr(annotation))
    with_sets_in_order = re.sub(r"(?<=\{)[^{}]*(?=\})", lambda it: ", ".join(sorted(it[0].split(", "))), text)
    return zlib.crc32(with_sets_in_order.encode())


def label(cls: type) -> str:
    _labelled[text := _label(cls)] = cls
    return text


@cache
def _label(cls: Any) -> str:
    fields: dict[str, object]
    if issubclass(cls, BaseModel):
        cls.model_rebuild(raise_errors=False)  # until its first use, a forward reference may still be only a name
        fields = {name: (field.annotation, field.metadata) for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        fields = {field.name: field.type for field in dataclasses.fields(cls)}
    else:
        fields = {name: cls.__annotations__.get(name) for name in getattr(cls, "_fields", ())}
    return f"{cls.__module__}:{cls.__qualname__}#{shape(list(fields.items())):x}"


def frozen_fields(value: Any, or_not_frozen: bool = False) -> dict[str, Any] | None:
    """The fields of a frozen model or dataclass."""
    if isinstance(value, Enum | type):  # an enum's members may be dataclasses too
        return None
    if isinstance(value, BaseModel) and (or_not_frozen or value.model_config.get("frozen")):
        return dict(value)
    if dataclasses.is_dataclass(value) and (or_not_frozen or value.__dataclass_params__.frozen):  # type: ignore[union-attr]
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def fields_of(value: Any, or_not_frozen: bool = False) -> dict[str, Any] | None:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    fields = frozen_fields(value, or_not_frozen)
    if fields and isinstance(value, BaseModel) and (unset := sorted(fields.keys() - value.model_fields_set)):
        fields[_UNSET] = unset
    return fields


def classes_in(schema: Any) -> Iterator[type]:
    """Those that one of pydantic's core schemas names."""
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from classes_in(part)
    elif isinstance(schema, Enum):
        yield type(schema)
    elif _is_savable(schema):
        yield schema


def _is_savable(cls: Any) -> bool:
    if not isinstance(cls, type):
        return False
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or issubclass(cls, Enum | BaseModel) or dataclasses.is_dataclass(cls)


def find_class(saved_label: str, expected: Collection[type]) -> type:
    """Raises LookupError."""
    if saved_label not in _labelled:
        _labelled[saved_label] = _look_for(saved_label.rpartition("#")[0], expected)
    return _labelled[saved_label]


def _look_for(path: str, expected: Collection[type]) -> type:
    plain, bracket, parameters = path.partition("[")
    with suppress(ImportError, AttributeError, ValueError):
        found: Any = resolve_name(plain)
        if _is_savable(found):
            return next((cls for cls in expected if f"{cls.__module__}:{cls.__qualname__}" == path), found)
    name = re.split("[:.]", plain)[-1] + bracket + parameters
    moved = {cls for cls in expected if cls.__name__ == name}
    if len(moved) != 1:
        raise LookupError(f"there is no class {path} any more. If you renamed it, keep the old name as an alias")
    return moved.pop()


def has_changed(cls: Any, saved_label: str) -> bool:
    return not issubclass(cls, Enum) and _label(cls).rpartition("#")[2] != saved_label.rpartition("#")[2]


def convert(cls: Any, fields: dict[str, Any]) -> Any:
    """Raises ValidationError."""
    fields = {name: value for name, value in fields.items() if name != _UNSET}
    given = fields["root"] if getattr(cls, "__pydantic_root_model__", False) and "root" in fields else fields
    return _adapter(cls).validate_python(given, by_name=True, by_alias=False)


def rebuild(cls: Any, items: Any) -> Any:
    """Raises LookupError or ValueError."""
    if issubclass(cls, Flag):
        return cls(items)
    if issubclass(cls, Enum):
        if items not in cls.__members__:
            raise LookupError(f"{cls.__name__} has no {items} any more. If you renamed it, keep that as an alias")
        return cls[items]
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items.values())
    return _rebuild_model(cls, items) if issubclass(cls, BaseModel) else _rebuild_dataclass(cls, items)


def _rebuild_dataclass(cls: Any, items: dict[str, Any]) -> Any:
    record = object.__new__(cls)
    with suppress(Exception):  # for what `__post_init__` derives; it may refuse what it has once converted
        record = cls(**{field.name: items[field.name] for field in dataclasses.fields(cls) if field.init})
    for name, item in items.items():
        object.__setattr__(record, name, item)
    return record


def _rebuild_model(cls: Any, items: dict[str, Any]) -> Any:
    unset = items.pop(_UNSET, ())
    fields = {name: items[name] for name in cls.model_fields}
    extra = {name: item for name, item in items.items() if name not in fields}
    state = {
        "__dict__": fields,
        "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_fields_set__": items.keys() - unset,
        "__pydantic_private__": None,
    }
    model = cls.__new__(cls)
    model.__setstate__(state)
    if cls.__private_attributes__:  # validators derive them, but may refuse what they have once converted
        try:
            object.__setattr__(model, "__pydantic_private__", convert(cls, items).__pydantic_private__)
        except Exception:
            model.model_post_init(None)
    return model


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)
