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
from parlons_protocols.encoding import from_array

from .records import SCALARS, convert, fields_of, find_class, has_changed, label, rebuild

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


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
    for name, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {"$": name, "items": [pack(item) for item in value]}
    for kind, (write, _) in _PLAIN.items():
        if isinstance(value, kind):
            return {"$": kind.__name__, "items": write(value)}
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "tolist"):  # one of numpy's numbers, as a key or a member
        return pack(from_array(value))
    raise TypeError(f"a {type(value).__name__} cannot be saved")


class Unpacker:
    """Reads one variable. `expected` are the classes that its annotation names."""

    def __init__(self, expected: Collection[type]) -> None:
        self._expected = expected
        self._keys: dict[str, Any] = {}
        self.converted = False
        """Whether some value's class has changed since it was saved."""

    def value(self, data: Any) -> Any:
        """Raises LookupError or ValueError."""
        if isinstance(data, list):
            return [self.value(item) for item in data]
        if not isinstance(data, dict):
            return data
        if "$" not in data:
            return {key: self.value(item) for key, item in data.items()}
        kind, items = data["$"], data["items"]
        if kind in _READERS:
            return _READERS[kind](items)
        if kind == "dict":
            return {self.key(key): self.value(item) for key, item in items}
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(self.key if kind == "set" else self.value, items))
        cls = find_class(kind, self._expected)
        if has_changed(cls, kind):
            self.converted = True
            return convert(cls, self.value(items))
        return rebuild(cls, self.value(items))

    def key(self, data: Any) -> Any:
        """A key or a member is read once, so that a later edit still finds it if it gained a random default."""
        if not isinstance(data, dict):
            return data
        if (text := repr(data)) not in self._keys:
            self._keys[text] = self.value(data)
        return self._keys[text]
