"""Dicts, lists and sets that say so just before they change, so that a change in place counts like an assignment."""

import dataclasses
import datetime
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from decimal import Decimal
from enum import Enum
from inspect import iscoroutine
from pathlib import PurePath
from typing import Any, Protocol, Self
from uuid import UUID

from pydantic import BaseModel

from parlons_protocols import Description
from parlons_protocols.wire import forgotten_await

SCALARS = frozenset({bool, int, float, str, type(None)})
WHOLE: Any = object()
"""The part of a variable that changes, when it is not one key of a dict."""
TAIL: Any = object()
"""The part of a list that changes when it grows at its end."""
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_IMMUTABLE = (int, float, str, Enum, Decimal, UUID, PurePath, Description, *_TIMES)
_TOP: Any = object()


class Watcher(Protocol):
    def touch(self, part: Any) -> None:
        """That part of the variable is about to change."""

    def copied(self, original: Any) -> None:
        """The variable took a copy of this container."""


def track(value: Any, watcher: Watcher, part: Any = _TOP) -> Any:
    """A copy of `value` that reports its changes. Raises TypeError for what could change unseen."""
    if type(value) in SCALARS or isinstance(value, _IMMUTABLE):
        return value
    inner = WHOLE if part is _TOP else part
    tracked: Any
    if isinstance(value, dict) and not hasattr(value, "default_factory") and not hasattr(value, "most_common"):
        tracked = TrackedDict({key: track(item, watcher, key if part is _TOP else part) for key, item in value.items()})
    elif isinstance(value, list):
        tracked = TrackedList([track(item, watcher, inner) for item in value])
    elif isinstance(value, set):
        tracked = TrackedSet(value)
    else:
        return _track_within(value, watcher, inner)
    tracked._watcher, tracked._part = watcher, part
    return tracked


def _track_within(value: Any, watcher: Watcher, part: Any) -> Any:
    if isinstance(value, frozenset):
        return value
    if isinstance(value, tuple):
        items = [track(item, watcher, part) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return track(value.tolist(), watcher, part)
    if isinstance(value, BaseModel) and value.model_config.get("frozen"):
        names = list(type(value).model_fields)
    elif dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        names = [field.name for field in dataclasses.fields(value)]
    elif iscoroutine(value):
        raise TypeError(forgotten_await(value))
    else:
        raise TypeError(
            f"a variable cannot hold a {type(value).__name__}, whose changes would go unseen. Use a dict, a list, "
            "a set, or a model or dataclass with frozen=True; or keep it in an ordinary attribute"
        )
    twin = copy(value)
    for name in names:
        object.__setattr__(twin, name, track(getattr(value, name), watcher, part))
    return twin


class _Tracked:
    __slots__ = ()
    _watcher: Watcher
    _part: Any

    def _touch(self, part: Any = WHOLE) -> None:
        self._watcher.touch(part if self._part is _TOP else self._part)

    def _adopt(self, value: Any, part: Any = WHOLE) -> Any:
        if type(value) in SCALARS:
            return value
        adopted = track(value, self._watcher, part if self._part is _TOP else self._part)
        self._watcher.copied(value)
        return adopted

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Copies and pickles are ordinary containers.
        plain = type(self).__bases__[1]
        return plain, (plain(self),)


def _reporting(*names: str) -> Callable[[type], Any]:
    """Make these methods, which add no container, report a change to the whole."""

    def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
        def changing(self: _Tracked, *args: Any, **kwargs: Any) -> Any:
            self._touch()
            return method(self, *args, **kwargs)

        return changing

    def decorate(cls: type) -> type:
        for name in names:
            setattr(cls, name, wrap(getattr(cls, name)))
        return cls

    return decorate


@_reporting("clear", "popitem")
class TrackedDict(_Tracked, dict[Any, Any]):
    __slots__ = ("_part", "_watcher")

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self or self[key] is not value:
            value = self._adopt(value, key)
            self._touch(key)
            super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def pop(self, key: Any, /, *default: Any) -> Any:
        if key in self:
            self._touch(key)
        return super().pop(key, *default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self


@_reporting("clear", "pop", "remove", "reverse", "sort", "__delitem__", "__imul__")
class TrackedList(_Tracked, list[Any]):
    __slots__ = ("_part", "_watcher")

    def __setitem__(self, index: Any, value: Any) -> None:
        value = [self._adopt(item) for item in value] if isinstance(index, slice) else self._adopt(value)
        self._touch()
        super().__setitem__(index, value)

    def insert(self, index: Any, value: Any, /) -> None:
        self[index:index] = [value]

    def append(self, value: Any, /) -> None:
        self.extend((value,))

    def extend(self, values: Iterable[Any], /) -> None:
        adopted = [self._adopt(value) for value in values]
        self._touch(TAIL)
        super().extend(adopted)

    def __iadd__(self, values: Iterable[Any], /) -> Self:  # type: ignore[misc]
        self.extend(values)
        return self


@_reporting(
    "clear", "pop", "update", "difference_update", "intersection_update", "symmetric_difference_update",
    "__ior__", "__iand__", "__isub__", "__ixor__",
)  # fmt: skip
class TrackedSet(_Tracked, set[Any]):
    __slots__ = ("_part", "_watcher")

    def add(self, member: Any, /) -> None:
        self._touch(member)
        super().add(member)

    def discard(self, member: Any, /) -> None:
        self._touch(member)
        super().discard(member)

    def remove(self, member: Any, /) -> None:
        self._touch(member)
        super().remove(member)

    def __iter__(self) -> Iterator[Any]:
        # Python's own order differs from process to process, and one seed must give one trace.
        members = list(super().__iter__())
        try:
            return iter(sorted(members))
        except TypeError:
            return iter(sorted(members, key=repr))

    def __repr__(self) -> str:
        return repr(set(self))
