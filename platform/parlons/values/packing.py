"""Variables' values as JSON data that keeps their types: what JSON lacks becomes {"$": KIND, "items": ...}."""

import json
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import to_jsonable_python

from parlons_protocols import Description
from parlons_protocols.encoding import check_time, from_array, in_order

from .records import SCALARS, convert, fields_of, find_class, has_changed, label, rebuild

_to_json = json.JSONEncoder(default=to_jsonable_python, check_circular=False).encode
_TEXT = frozenset({str})
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (defaultdict, Counter, OrderedDict, dict)}
_FACTORIES: dict[str, Any] = {
    kind.__name__: kind for kind in (list, dict, set, deque, Counter, int, float, Decimal, str, bool, tuple)
}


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
    bytes: (lambda it: b64encode(it).decode(), b64decode),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    Path: (str, Path),
    PureWindowsPath: (str, PureWindowsPath),
    PurePosixPath: (str, PurePosixPath),
    PurePath: (str, PurePath),
}
"""How to write and read each type. A subclass stands before its base."""
_READERS = {kind.__name__: read for kind, (_, read) in _PLAIN.items()}


Number = Callable[[Any], int | None]
"""Is shown each container in the order of writing, and gives the number of one that has been written before."""


def to_saved(value: Any) -> str:
    """A copy of a value that is no variable's. Raises TypeError or WireError."""
    return str(value) if type(value) is int else _to_json(pack(value, is_copy=True))


def from_saved(data: str) -> Any:
    value = json.loads(data)
    return Unpacker(()).value(value) if '"$"' in data else value


def pack(value: Any, number: Number | None = None, is_copy: bool = False) -> Any:
    """Raises TypeError or WireError for what would not come back as it is. A copy's records need not be frozen."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict | list | set | deque):
        if number and (earlier := number(value)) is not None:
            return {"$": "same", "items": earlier}
        return _pack_container(value, number, is_copy)
    if isinstance(value, Enum):
        return {"$": label(type(value)), "items": value.value if isinstance(value, Flag) else value.name}
    if not isinstance(value, Description) and (fields := fields_of(value, is_copy)) is not None:
        return {"$": label(type(value)), "items": pack(fields, number, is_copy)}
    if isinstance(value, tuple):
        return {"$": "tuple", "items": [pack(item, number, is_copy) for item in value]}
    if isinstance(value, frozenset):
        return {"$": "frozenset", "items": [pack(member) for member in in_order(value)]}
    if isinstance(value, datetime | timedelta):
        check_time(value)
    for kind, (write, _) in _PLAIN.items():
        if isinstance(value, kind):
            return {"$": kind.__name__, "items": write(value)}
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "tolist"):  # one of numpy's numbers, as a key or a member
        return pack(from_array(value))
    if is_copy:
        raise TypeError(f"a {type(value).__name__} is not data: use numbers, text, containers, dataclasses or models")
    raise TypeError(
        f"a variable cannot hold a {type(value).__name__}, whose changes would go unseen. Use a dict, a list, "
        "a set, a deque, or a model or dataclass with frozen=True; or keep it in an ordinary attribute"
    )


def _pack_container(value: Any, number: Number | None, is_copy: bool) -> Any:
    if isinstance(value, list):
        return list(value) if SCALARS.issuperset(map(type, value)) else [pack(item, number, is_copy) for item in value]
    if isinstance(value, deque):
        return {"$": "deque", "maxlen": value.maxlen, "items": [pack(item, number, is_copy) for item in value]}
    if isinstance(value, set):
        return {"$": "set", "items": [pack(member) for member in set.__iter__(value)]}
    is_special = isinstance(value, (defaultdict, Counter, OrderedDict))
    if not is_special and "$" not in value and _TEXT.issuperset(map(type, value)):
        return {key: item if type(item) in SCALARS else pack(item, number, is_copy) for key, item in value.items()}
    packed = {"$": next(name for name, kind in _MAPPINGS.items() if isinstance(value, kind))}
    if isinstance(value, defaultdict) and (factory := value.default_factory):
        packed["factory"] = getattr(factory, "__name__", "")
        if _FACTORIES.get(packed["factory"]) is not factory:
            raise TypeError(f"a defaultdict is saved with its factory, which must be one of {', '.join(_FACTORIES)}")
    return {**packed, "items": [[pack(key), pack(item, number, is_copy)] for key, item in value.items()]}


class _Record(NamedTuple):
    """One that is not made yet."""

    cls: type
    label: str
    fields: Any


class Unpacker:
    """Reads one variable. `expected` are the classes that its annotation names."""

    def __init__(self, expected: Collection[type]) -> None:
        self._expected = expected
        self._keys: dict[str, Any] = {}
        self._made: dict[int, tuple[Any, Any]] = {}
        self._has_records = False
        self.containers: list[Any] = []
        """In the order in which they were written."""
        self.converted = False
        """Whether some value's class has changed since it was saved."""

    def value(self, data: Any) -> Any:
        """Raises LookupError or ValueError."""
        return self.finished(self.draft(data))

    def draft(self, data: Any) -> Any:
        """The value with its records still to be made, so that the containers in them can first be edited."""
        if isinstance(data, list):
            return self._filled([], data)
        if not isinstance(data, dict):
            return data
        if "$" not in data:
            return self._filled({}, data.items())
        kind, items = data["$"], data["items"]
        if kind in _READERS:
            return _READERS[kind](items)
        if kind in _MAPPINGS:
            empty = defaultdict(_FACTORIES[data["factory"]]) if "factory" in data else _MAPPINGS[kind]()
            return self._filled(empty, [(self.key(key), item) for key, item in items])
        if kind == "same":
            return self.containers[items]
        if kind == "deque":
            return self._filled(deque(maxlen=data["maxlen"]), items)
        if kind == "tuple":
            return tuple(map(self.draft, items))
        if kind == "frozenset":
            return frozenset(map(self.key, items))
        if kind == "set":
            self.containers.append(members := set(map(self.key, items)))
            return members
        self._has_records = True
        return _Record(find_class(kind, self._expected), kind, self.draft(items))

    def _filled(self, container: Any, items: Any) -> Any:
        self.containers.append(container)
        if isinstance(container, dict):
            for key, item in items:
                container[key] = item if type(item) in SCALARS else self.draft(item)
        else:
            container.extend([item if type(item) in SCALARS else self.draft(item) for item in items])
        return container

    def finished(self, draft: Any) -> Any:
        if not self._has_records or not isinstance(draft, dict | list | deque | tuple):
            return draft
        if id(draft) not in self._made:
            self._made[id(draft)] = (draft, self._make(draft))  # the draft stays, or its id could be given again
        return self._made[id(draft)][1]

    def _make(self, draft: Any) -> Any:
        if isinstance(draft, _Record):
            is_changed = has_changed(draft.cls, draft.label)
            self.converted |= is_changed
            return (convert if is_changed else rebuild)(draft.cls, self.finished(draft.fields))
        if isinstance(draft, tuple):
            return tuple(map(self.finished, draft))
        if isinstance(draft, dict):
            for key, item in draft.items():
                draft[key] = self.finished(item)
        else:
            items = list(map(self.finished, draft))
            draft.clear()
            draft.extend(items)
        return draft

    def key(self, data: Any) -> Any:
        """A key or a member is read once, so that a later edit still finds it if it gained a random default."""
        if not isinstance(data, dict):
            return data
        if (text := repr(data)) not in self._keys:
            count = len(self.containers)
            self._keys[text] = self.value(data)
            del self.containers[count:]
        return self._keys[text]
