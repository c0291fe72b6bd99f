"""From any value to the one that a variable holds, in which nothing can change unseen."""

from collections import Counter, OrderedDict, defaultdict, deque
from copy import copy
from inspect import iscoroutine
from typing import Any

from parlons.values.packing import pack
from parlons.values.records import IMMUTABLE, frozen_fields
from parlons.values.sets import orderly
from parlons_protocols.encoding import forgotten_await, from_array

from .mappings import TrackedCounter, TrackedDefaultDict, TrackedDict, TrackedOrderedDict, TrackedSet
from .sequences import TrackedDeque, TrackedList
from .tracking import Tracked, parts_of

Originals = dict[int, tuple[str, Any, Any]]
"""By their ids: the variable that copied a container, that container, and what it held then."""
_CONTAINERS = (dict, list, set, deque)


class Adopter:
    """Copies ordinary containers. One from inside a variable moves instead, so that whoever holds it can go on."""

    __slots__ = ("_changes", "_into", "_name", "originals", "twins")

    def __init__(self, name: str, changes: object, into: Tracked | None = None) -> None:
        self._name = name
        self._changes = changes
        self._into = into
        self.originals: Originals = {}
        self.twins: dict[int, Any] | None = None
        """At a restart, a container that is in two places stays one."""

    def adopt(self, value: Any, original: Any = None, is_whole: bool = False) -> Any:
        """`value` may be what validation made of `original`. Raises TypeError or ValueError."""
        if type(value) in IMMUTABLE:
            return value
        if not isinstance(value, _CONTAINERS):
            return self._adopt_other(value, original)
        if self.twins is not None and id(value) in self.twins:
            return self.twins[id(value)]
        source = original if isinstance(original, Tracked) else value
        if not isinstance(source, Tracked) or not source._links:
            return self._adopt_container(value, original, source if isinstance(source, Tracked) else None)
        if is_whole or not self._may_share(source) or not (source is value or source == value):
            return self._adopt_container(value, original, None)
        if self._into is not None and (source is self._into or self._into._is_in(source)):
            raise TypeError("it would contain itself")
        return source

    def _may_share(self, container: Any) -> bool:
        """Not the whole of a variable, nor a part of another agent's."""
        holder, _, via = container._links[0]
        is_inside = bool(via) or isinstance(holder, Tracked)
        while isinstance(holder, Tracked):
            holder = holder._links[0][0]
        return is_inside and holder.changes is self._changes

    def _adopt_container(self, value: Any, original: Any, free: Tracked | None) -> Any:
        """`free` has left a variable, and is used again if validation has not made it another kind."""
        adopted = _empty_like(value)
        if type(free) is type(adopted) and getattr(free, "maxlen", None) == getattr(adopted, "maxlen", None):
            adopted = free
        if isinstance(original, _CONTAINERS) and not isinstance(original, Tracked):
            self.originals[id(original)] = (self._name, original, original.copy())
        contents: Any
        if isinstance(value, dict):
            check_keys(value)
            olds = original if isinstance(original, dict) else {}
            contents = {
                key: item if type(item) in IMMUTABLE else self.adopt(item, olds.get(key)) for key, item in value.items()
            }
        elif isinstance(value, set):
            contents = set(value)
            check_keys(contents)
        else:
            contents = self._adopt_items(value, original)
        adopted._reset(contents, None)
        if self.twins is not None:
            self.twins[id(value)] = adopted
        return adopted

    def _adopt_items(self, items: Any, original: Any) -> list[Any]:
        if IMMUTABLE.issuperset(map(type, items)):
            return list(items)
        is_twin = isinstance(original, list | tuple | deque) and len(original) == len(items)
        return [self.adopt(item, old) for item, old in zip(items, original if is_twin else items, strict=True)]

    def _adopt_other(self, value: Any, original: Any) -> Any:
        if isinstance(value, tuple):
            items = self._adopt_items(value, original)
            return tuple.__new__(type(value), items) if hasattr(value, "_fields") else tuple(items)
        if hasattr(value, "tolist"):  # numpy's arrays and numbers
            return self.adopt(from_array(value))
        if iscoroutine(value):
            raise TypeError(forgotten_await(value))
        if frozen_fields(value) is None:
            pack(value)
            return orderly(value)
        twin = copy(value)
        for name, item in parts_of(value):
            if (adopted := self.adopt(item, item)) is not item:
                extra = getattr(twin, "__pydantic_extra__", None) or {}
                if name in extra:
                    extra[name] = adopted
                else:
                    object.__setattr__(twin, name, adopted)
        return twin


def check_keys(keys: Any) -> None:
    """Raises TypeError for a key or a member that could not be saved."""
    if not IMMUTABLE.issuperset(map(type, keys)):
        pack(list(keys))


def _empty_like(value: Any) -> Any:
    if isinstance(value, list):
        return TrackedList()
    if type(value) is dict:
        return TrackedDict()
    if isinstance(value, set):
        return TrackedSet()
    if isinstance(value, deque):
        return TrackedDeque(maxlen=value.maxlen)
    if isinstance(value, defaultdict):
        pack(defaultdict(value.default_factory))
        return TrackedDefaultDict(value.default_factory)
    if isinstance(value, Counter):
        return TrackedCounter()
    return TrackedOrderedDict() if isinstance(value, OrderedDict) else TrackedDict()
