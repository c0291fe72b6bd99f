"""Dicts, lists and sets that say so just before they change, and that can go back to how the turn found them."""

import datetime
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from decimal import Decimal
from enum import Enum
from functools import partialmethod
from inspect import iscoroutine
from pathlib import PurePath
from typing import Any, Protocol, Self
from uuid import UUID

from parlons.values.records import SCALARS, frozen_fields
from parlons_protocols import Description
from parlons_protocols.encoding import forgotten_await, from_array

WHOLE: Any = object()
"""The part of a variable that changes, when it is not one key of a dict."""
EDIT: Any = object()
"""The part of a list that one call changes, which is reported again once it has succeeded."""
_TOP: Any = object()
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_IMMUTABLE = (int, float, str, Enum, Decimal, UUID, PurePath, Description, *_TIMES)
_QUICK_TO_COPY = 200


class Watcher(Protocol):
    def touch(self, part: Any) -> None:
        """That part of the variable is about to change."""

    def edited(self, items: "Tracked", method: str, operands: tuple[Any, ...]) -> None:
        """That method of a list has run."""

    def holds(self, part: Any) -> bool:
        """Whether the variable still has that part."""

    def copied(self, original: Any) -> None:
        """The variable took a copy of this container."""

    def check_keys(self, keys: Iterable[Any]) -> None:
        """Raises TypeError for a key or a member that could not be saved."""

    def lend(self, container: "Tracked") -> None:
        """This turn may change the container."""


Places = tuple[tuple[Watcher, Any], ...]
"""The variables in which a container sits, each with the part that it belongs to."""


def track(value: Any, watcher: Watcher, original: Any = None) -> Any:
    """A copy of `value` that reports its changes. Raises TypeError for what could change unseen.

    Containers from inside a variable are not copied but moved, so that whoever holds one still changes the variable.
    `value` may be the validated twin of an `original` that holds such containers.
    """
    return _track(value, ((watcher, _TOP),), original)


def _track(value: Any, places: Places, original: Any = None) -> Any:
    if type(value) in SCALARS or isinstance(value, _IMMUTABLE):
        return value
    if isinstance(original, Tracked) and original == value:
        value = original
    watcher, part = places[0]
    tracked: Any
    if isinstance(value, Tracked) and part is not _TOP and value._places[0][1] is not _TOP:
        _add_places(value, places)
        return value
    inner = ((watcher, WHOLE),) if part is _TOP else places
    if isinstance(value, dict) and not hasattr(value, "default_factory") and not hasattr(value, "most_common"):
        watcher.check_keys(value)
        twins = original if isinstance(original, dict) else {}
        tracked = TrackedDict(value)
        for key, item in value.items():
            if type(item) not in SCALARS:
                within = ((watcher, key),) if part is _TOP else places
                dict.__setitem__(tracked, key, _track(item, within, dict.get(twins, key)))
    elif isinstance(value, list):
        olds = original if isinstance(original, list) and len(original) == len(value) else value
        tracked = TrackedList([_track(item, inner, old) for item, old in zip(value, olds, strict=True)])
    elif isinstance(value, set):
        watcher.check_keys(value)
        tracked = TrackedSet(value)
    else:
        return _track_within(value, inner)
    tracked._places = places
    tracked._before = None
    return tracked


def _track_within(value: Any, places: Places) -> Any:
    if isinstance(value, frozenset):
        places[0][0].check_keys(value)
        return value
    if isinstance(value, tuple):
        items = [_track(item, places) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return _track(from_array(value), places)
    if iscoroutine(value):
        raise TypeError(forgotten_await(value))
    if (fields := frozen_fields(value)) is None:
        raise TypeError(
            f"a variable cannot hold a {type(value).__name__}, whose changes would go unseen. Use a dict, a list, "
            "a set, or a model or dataclass with frozen=True; or keep it in an ordinary attribute"
        )
    twin = copy(value)
    for name, item in fields.items():
        if type(item) not in SCALARS:
            object.__setattr__(twin, name, _track(item, places))
    return twin


def parts_of(value: Any) -> Iterable[Any]:
    """The values directly inside `value` that may hold containers."""
    if isinstance(value, list | tuple):
        return value
    return dict.values(value if isinstance(value, dict) else frozen_fields(value) or {})


def put_back(value: Any, watcher: Watcher) -> None:
    """After an undo: what had moved out of the variable reports to it again."""
    keyed = value.items() if isinstance(value, dict) else ((WHOLE, item) for item in parts_of(value))
    for part, item in keyed:
        _add_places(item, ((watcher, part),))


def _add_places(value: Any, places: Places) -> None:
    if type(value) in SCALARS or isinstance(value, _IMMUTABLE):
        return
    if isinstance(value, Tracked) and not all(place in value._places for place in places):
        still = (it for it in value._places if it not in places and it[0].holds(it[1]))
        value._places = (*places, *still)  # type: ignore[misc]
    for item in parts_of(value):
        _add_places(item, places)


class Tracked:
    """`_before` is a plain copy of the contents as the turn found them, and `_edits` what the turn has done since.

    A large container keeps its copy from turn to turn and repeats the edits on it, so a small change costs little.
    """

    __slots__ = ()
    _plain: Any
    _places: Places
    _before: Any
    _edits: list[tuple[str, tuple[Any, ...]]] | None
    """None after a change to the whole, which is not repeated."""

    def begin_turn(self) -> None:
        if self._before is None:
            self._before = self._plain.copy(self)
        self._edits = []  # type: ignore[misc]

    def keep_turn(self) -> None:
        with suppress(IndexError):  # `heapq` had made room for that edit
            for method, operands in self._edits or ():
                getattr(self._before, method)(*operands)
        if self._edits is None or len(self._before) <= _QUICK_TO_COPY:
            self._before = None

    def undo_turn(self) -> None:
        if self._edits != [] or self != self._before:
            self._touch()
            self._plain.clear(self)
            getattr(self._plain, "extend" if self._plain is list else "update")(self, self._before)

    def _touch(self, part: Any = WHOLE) -> None:
        for watcher, own_part in self._places:
            watcher.touch(part if own_part is _TOP else own_part)

    def _change(self, part: Any, method: str, /, *operands: Any, **options: Any) -> Any:
        self._touch(part)
        self._places[0][0].lend(self)
        if part is WHOLE:
            self._edits = None  # type: ignore[misc]
        result = getattr(self._plain, method)(self, *operands, **options)
        if self._edits is not None:
            self._edits.append((method, operands))
        return result

    def _adopt(self, value: Any, part: Any = WHOLE) -> Any:
        if type(value) in SCALARS:
            return value
        watcher, own_part = self._places[0]
        adopted = _track(value, ((watcher, part),) if own_part is _TOP else self._places)
        watcher.copied(value)
        return adopted

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Copies and pickles are ordinary containers.
        return self._plain, (self._plain(self),)


def _reporting(*names: str) -> Callable[[type], Any]:
    """Make these methods, which add no container, report a change to the whole."""

    def decorate(cls: type) -> type:
        for name in names:
            setattr(cls, name, partialmethod(Tracked._change, WHOLE, name))
        return cls

    return decorate


@_reporting("clear")
class TrackedDict(Tracked, dict[Any, Any]):
    __slots__ = ("_before", "_edits", "_places")
    _plain = dict

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if type(value) is TrackedList:
            self._places[0][0].lend(value)
        return value

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self or dict.__getitem__(self, key) is not value:
            self._places[0][0].check_keys([key])
            self._change(key, "__setitem__", key, self._adopt(value, key))

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def pop(self, key: Any, /, *default: Any) -> Any:
        return self._change(key, "pop", key) if key in self else super().pop(key, *default)

    def popitem(self) -> Any:
        return self._change(next(reversed(self)), "popitem") if self else super().popitem()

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


@_reporting("clear", "reverse", "sort", "__imul__")
class TrackedList(Tracked, list[Any]):
    __slots__ = ("_before", "_edits", "_places")
    _plain = list

    def keep_turn(self) -> None:
        """`heapq` changes a list without calling its methods. Then the edits do not lead to what it holds."""
        expected, edits = self._before, self._edits
        super().keep_turn()
        # A log that only grows is not compared whole in each turn. Its copy stays, for the next turn that does more.
        is_a_log = edits and self._before and all(method in ("append", "extend") for method, _ in edits)
        if (len(self) != len(expected) or self[0] is not expected[0]) if is_a_log else self != expected:
            self._before = None
            self._touch()
            super().__setitem__(slice(None), [self._adopt(item) for item in self])

    def _edit(self, method: str, *operands: Any) -> Any:
        result = self._change(EDIT, method, *operands)
        self._places[0][0].edited(self, method, operands)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            self._change(WHOLE, "__setitem__", index, [self._adopt(item) for item in value])
        else:
            self._edit("__setitem__", operator.index(index), self._adopt(value))

    def __delitem__(self, index: Any) -> None:
        if isinstance(index, slice):
            self._change(WHOLE, "__delitem__", index)
        else:
            self.pop(index)

    def pop(self, index: Any = -1, /) -> Any:
        return self._edit("pop", operator.index(index))

    def remove(self, value: Any, /) -> None:
        self.pop(self.index(value))

    def insert(self, index: Any, value: Any, /) -> None:
        self._edit("insert", operator.index(index), self._adopt(value))

    def append(self, value: Any, /) -> None:
        self._edit("append", self._adopt(value))

    def extend(self, values: Iterable[Any], /) -> None:
        self._edit("extend", [self._adopt(value) for value in values])

    def __iadd__(self, values: Iterable[Any], /) -> Self:  # type: ignore[misc]
        self.extend(values)
        return self


@_reporting("clear", "pop", "difference_update", "intersection_update", "__iand__", "__isub__")
class TrackedSet(Tracked, set[Any]):
    __slots__ = ("_before", "_edits", "_places")
    _plain = set

    def add(self, member: Any, /) -> None:
        self._places[0][0].check_keys([member])
        self._change(member, "add", member)

    def _merge(self, method: str, *others: Iterable[Any]) -> Any:
        members = set().union(*others)
        self._places[0][0].check_keys(members)
        return self._change(WHOLE, method, members)

    update = partialmethod(_merge, "update")
    symmetric_difference_update = partialmethod(_merge, "symmetric_difference_update")
    __ior__ = partialmethod(_merge, "__ior__")
    __ixor__ = partialmethod(_merge, "__ixor__")

    def discard(self, member: Any, /) -> None:
        self._change(member, "discard", member)

    def remove(self, member: Any, /) -> None:
        self._change(member, "remove", member)

    def __iter__(self) -> Iterator[Any]:
        # Python's own order differs from process to process, and one seed must give one trace.
        members = list(super().__iter__())
        try:
            return iter(sorted(members))
        except TypeError:
            return iter(sorted(members, key=repr))

    def __repr__(self) -> str:
        return repr(set(self))
