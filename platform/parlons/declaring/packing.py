"""Variables' values as JSON data that keeps their types: what JSON lacks becomes {"$": KIND, "items": ...}."""

from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from parlons_protocols import Description

from .records import fields_of, find_class, label, rebuild
from .tracking import SCALARS

_CONTAINERS = (tuple, set, frozenset)


def _moment(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [(value.replace(tzinfo=None) if zone else value).isoformat(), zone, value.fold]


def _moment_reader(kind: type[datetime] | type[time]) -> Callable[[list[Any]], Any]:
    def read(items: list[Any]) -> Any:
        moment = kind.fromisoformat(items[0])
        return moment.replace(tzinfo=ZoneInfo(items[1]) if items[1] else moment.tzinfo, fold=items[2])

    return read


_PLAIN: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    Description: (lambda it: it, Description.model_validate),
    datetime: (_moment, _moment_reader(datetime)),
    date: (date.isoformat, date.fromisoformat),
    time: (_moment, _moment_reader(time)),
    timedelta: (lambda it: [it.days, it.seconds, it.microseconds], lambda items: timedelta(*items)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    Path: (str, Path),
    PureWindowsPath: (str, PureWindowsPath),
    PurePosixPath: (str, PurePosixPath),
    PurePath: (str, PurePath),
}
"""How to write and read each type. A subclass stands before its base."""
_READERS = {kind.__name__: read for kind, (_, read) in _PLAIN.items()}
_BUILDERS: dict[str, Callable[[Any], Any]] = {kind.__name__: kind for kind in (dict, *_CONTAINERS)}


def pack(value: Any) -> Any:
    """Raises TypeError for what would not come back as it is."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        if "$" not in value and all(type(key) is str for key in value):
            return {key: pack(item) for key, item in value.items()}
        return {"$": "dict", "items": [[pack(key), pack(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return list(value) if SCALARS.issuperset(map(type, value)) else [pack(item) for item in value]
    if isinstance(value, Enum):
        return {"$": label(type(value)), "items": value.value if isinstance(value, Flag) else value.name}
    if not isinstance(value, Description) and (fields := fields_of(value)) is not None:
        return {"$": label(type(value)), "items": pack(fields)}
    for container in _CONTAINERS:
        if isinstance(value, container):
            return {"$": container.__name__, "items": [pack(item) for item in value]}
    for kind, (write, _) in _PLAIN.items():
        if isinstance(value, kind):
            return {"$": kind.__name__, "items": write(value)}
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "tolist"):  # one of numpy's numbers, as a key or a member
        return pack(value.tolist())
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def unpack(data: Any, expected: Collection[type]) -> Any:
    """`expected` are the classes that the variable's annotation names. Raises LookupError or ValueError."""
    if isinstance(data, list):
        return [unpack(item, expected) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: unpack(item, expected) for key, item in data.items()}
    kind, items = data["$"], data["items"]
    if kind in _READERS:
        return _READERS[kind](items)
    if kind in _BUILDERS:
        return _BUILDERS[kind](unpack(items, expected))
    return rebuild(find_class(kind, expected), kind, unpack(items, expected))
