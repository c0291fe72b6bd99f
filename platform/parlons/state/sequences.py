"""A variable's lists and deques. Each method does what Python's does, as edits."""

import operator
from collections import deque
from collections.abc import Iterable
from typing import Any, Self

from parlons.values.records import IMMUTABLE

from .journal import splice, swap
from .tracking import Places, Tracked


class _Sequence(Tracked):
    __slots__ = ()

    def _fill(self, contents: Any) -> None:
        self._plain.clear(self)
        self._plain.extend(self, contents)

    def _children(self: Any) -> Iterable[tuple[Any, Any]]:
        return () if IMMUTABLE.issuperset(map(type, self)) else _unkeyed(self)

    def _valid(self: Any, places: Places, contents: Any) -> Any:
        held = set(map(id, self))
        return [item if id(item) in held else self._admitted(places, item) for item in contents]

    def _splice(self: Any, start: int, stop: int, items: list[Any], are_new: bool = True) -> None:
        """The edit that puts `items` in place of those from `start` to `stop`."""
        places = self._begin(range(start, stop))
        if are_new and items:
            items = [self._admitted(places, item) for item in items]
        old = list(map(self.__getitem__, range(start, stop))) if stop > start else []
        self._note(places, ("splice", start, stop, items), (self._splice, start, start + len(items), old, False))
        splice(self, start, stop, items)
        if not IMMUTABLE.issuperset(map(type, old + items)):
            self._relink(places, _unkeyed(old), _unkeyed(items))

    def _swap(self: Any, one: int, other: int) -> None:
        self._note(self._begin(), ("swap", one, other), (self._swap, one, other))
        swap(self, one, other)

    def _rewrite(self, method: str, *operands: Any, **options: Any) -> None:
        """For what rearranges the whole, and adds nothing that is not valid."""
        contents = self._copy()
        getattr(contents, method)(*operands, **options)
        self._refill(contents)

    def _position(self: Any, index: Any) -> int:
        """Raises IndexError or TypeError, as Python does."""
        self[operator.index(index)]
        return int(operator.index(index) % len(self))

    def __setitem__(self: Any, index: Any, item: Any) -> None:
        at = self._position(index)
        if self[at] is not item:  # as it is after `+=`
            self._splice(at, at + 1, [item])

    def __delitem__(self, index: Any) -> None:
        at = self._position(index)
        self._splice(at, at + 1, [])

    def insert(self: Any, index: Any, item: Any, /) -> None:
        at = slice(operator.index(index), None).indices(len(self))[0]
        self._splice(at, at, [item])

    def append(self, item: Any, /) -> None:
        self.extend((item,))

    def extend(self: Any, items: Iterable[Any], /) -> None:
        items = list(items)
        self._splice(len(self), len(self), items)

    def pop(self: Any, index: Any = -1, /) -> Any:
        if not self:
            return self._plain.pop(self)
        item = self[operator.index(index)]
        del self[index]
        return item

    def remove(self: Any, item: Any, /) -> None:
        del self[self.index(item)]

    def clear(self) -> None:
        self._refill([])

    def reverse(self) -> None:
        self._rewrite("reverse")

    def __add__(self, other: Any, /) -> Any:
        """Without this, `operator.iconcat` would take the inherited one, and change nothing."""
        return self._copy() + other

    def __iadd__(self, items: Iterable[Any], /) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def __imul__(self, times: Any, /) -> Self:
        self._rewrite("__imul__", times)
        return self


def _unkeyed(items: Iterable[Any]) -> list[tuple[None, Any]]:
    return [(None, item) for item in items if type(item) not in IMMUTABLE]


class TrackedList(_Sequence, list[Any]):
    __slots__ = ("_links", "_order")
    _plain = list

    def __setitem__(self, index: Any, item: Any) -> None:
        if not isinstance(index, slice):
            return super().__setitem__(index, item)
        items = list(item)
        start, stop, step = index.indices(len(self))
        if step == 1:
            return self._splice(start, max(start, stop), items)
        places = self._begin()
        return self._rewrite("__setitem__", index, [self._admitted(places, it) for it in items])

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            super().__delitem__(index)
        elif index.step in (None, 1):
            self[index] = []
        else:
            self._rewrite("__delitem__", index)

    def sort(self, **options: Any) -> None:
        self._rewrite("sort", **options)


class TrackedDeque(_Sequence, deque[Any]):
    __slots__ = ("_links", "_order")
    _plain = deque

    def _copy(self) -> Any:
        return deque(self, self.maxlen)

    def _add(self, items: Iterable[Any], at_left: bool) -> None:
        """What no longer fits leaves at the other end, but only once the newcomer has proved valid."""
        for item in list(items):
            admitted = [self._admitted(self._begin(), item)]
            if self.maxlen == 0:
                continue
            if len(self) == self.maxlen:
                del self[-1 if at_left else 0]
            at = 0 if at_left else len(self)
            self._splice(at, at, admitted, are_new=False)

    def extend(self, items: Iterable[Any], /) -> None:
        self._add(items, at_left=False)

    def extendleft(self, items: Iterable[Any], /) -> None:
        self._add(items, at_left=True)

    def appendleft(self, item: Any, /) -> None:
        self._add((item,), at_left=True)

    def popleft(self) -> Any:
        return self.pop(0)

    def insert(self, index: Any, item: Any, /) -> None:
        if len(self) == self.maxlen:
            raise IndexError("deque already at its maximum size")
        super().insert(index, item)

    def rotate(self, steps: Any = 1, /) -> None:
        steps = operator.index(steps) % (len(self) or 1)
        self._note(self._begin(), ("rotate", steps), (self.rotate, -steps))
        deque.rotate(self, steps)

    def __repr__(self) -> str:
        return repr(self._copy())
