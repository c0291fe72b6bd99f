"""Users' own classes in saved variables: enums, named tuples, and frozen models and dataclasses.

A value is saved with a label, "MODULE:CLASS#SHAPE". While the class keeps its shape, the value is put back as it was,
since a validator need not accept its own output. Once the shape has changed, validation converts it.
"""

import dataclasses
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, Flag
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel, TypeAdapter

from .tracking import frozen_fields

_labelled: dict[str, type] = {}
"""In a simulation, this finds even a class that has no name to import."""


def shape(annotation: object) -> int:
    """The same in each process, for as long as the annotation reads the same."""
    return zlib.crc32(re.sub(r" at 0x\w+", "", repr(annotation)).encode())


def label(cls: type) -> str:
    _labelled[text := _label(cls)] = cls
    return text


@cache
def _label(cls: Any) -> str:
    fields: dict[str, object]
    if issubclass(cls, BaseModel):
        cls = cls.__pydantic_generic_metadata__["origin"] or cls
        fields = {name: (field.annotation, field.metadata) for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        fields = {field.name: field.type for field in dataclasses.fields(cls)}
    else:
        fields = {name: cls.__annotations__.get(name) for name in getattr(cls, "_fields", ())}
    return f"{cls.__module__}:{cls.__qualname__}#{shape(fields):x}"


def fields_of(value: Any) -> dict[str, Any] | None:
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else frozen_fields(value)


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
        _labelled[saved_label] = _look_for(saved_label.partition("#")[0], expected)
    return _labelled[saved_label]


def _look_for(path: str, expected: Collection[type]) -> type:
    with suppress(ImportError, AttributeError, ValueError):
        if _is_savable(found := resolve_name(path)):
            return found  # type: ignore[no-any-return]
    name = re.split("[:.]", path)[-1]
    moved = {cls for cls in expected if cls.__name__.partition("[")[0] == name}
    if len(moved) != 1:
        raise LookupError(f"there is no class {path} any more. If you renamed it, keep the old name as an alias")
    return moved.pop()


def rebuild(cls: Any, saved_label: str, items: Any) -> Any:
    """Raises LookupError or ValueError."""
    if issubclass(cls, Flag):
        return cls(items)
    if issubclass(cls, Enum):
        if items not in cls.__members__:
            raise LookupError(f"{cls.__name__} has no {items} any more. If you renamed it, keep that as an alias")
        return cls[items]
    if _label(cls).partition("#")[2] != saved_label.partition("#")[2]:
        return _adapter(cls).validate_python(items["root"] if _is_root(cls) else items, by_name=True)
    if issubclass(cls, BaseModel):
        return cls.model_construct(**items)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items.values())
    record = object.__new__(cls)
    with suppress(Exception):  # for what `__post_init__` derives; it may refuse what it has once converted
        record = cls(**{field.name: items[field.name] for field in dataclasses.fields(cls) if field.init})
    for name, item in items.items():
        object.__setattr__(record, name, item)
    return record


def _is_root(cls: type) -> bool:
    return getattr(cls, "__pydantic_root_model__", False)


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)
