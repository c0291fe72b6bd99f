"""A variable's dicts and sets. Each method does what Python's does, as edits."""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self

from parlons.values.records import IMMUTABLE
from parlons.values.sets import OrderlySet
from parlons_protocols.encoding import in_order

from .tracking import Places, Tracked

_RANKS = itertools.count()


class _Mapping(Tracked):
    """Once it has lost a key, `_order` ranks its keys, so that an undo can put one back where it was."""

    __slots__ = ()

    def _fill(self, contents: Any) -> None:
        dict.clear(self)  # type: ignore[arg-type]
        dict.update(self, contents)  # type: ignore[call-overload]

    def _children(self: Any) -> Iterable[tuple[Any, Any]]:
        return [(key, value) for key, value in self.items() if type(value) not in IMMUTABLE]

    def _valid(self: Any, places: Places, contents: Any) -> Any:
        return {
            self._admitted_key(places, key): it if key in self and self[key] is it else self._admitted(places, it, key)
            for key, it in contents.items()
        }

    def _admitted_key(self: Any, places: Places, key: Any) -> Any:
        return key if key in self else places[0][0].admit_key(key, [layout.key for _, layout in places])

    def _put(self: Any, key: Any, value: Any, is_new: bool = True, rank: int | None = None) -> None:
        places = self._begin([key])
        if is_new and places:
            key = self._admitted_key(places, key)
            value = self._admitted(places, value, key)
        old = [(key, self[key])] if key in self else []
        self._note(places, ("put", key, value), (self._put, *old[0], False) if old else (self._remove, key))
        self._plain.__setitem__(self, key, value)
        if self._order is not None and not old:
            self._order[key] = (next(_RANKS) if rank is None else rank, key)
        self._relink(places, old, [(key, value)])

    def _remove(self: Any, key: Any) -> Any:
        places = self._begin([key])
        value = self[key]
        if places:
            if self._order is None:
                self._order = {it: (next(_RANKS), it) for it in self}
            rank, key = self._order.pop(key)
            self._note(places, ("remove", key), (self._put_back, key, value, rank))
        self._plain.__delitem__(self, key)
        self._relink(places, [(key, value)], ())
        return value

    def _put_back(self, key: Any, value: Any, rank: int) -> None:
        self._put(key, value, False, rank)
        self._begin()[0][0].changes.after_undo[id(self)] = self._sort

    def _sort(self: Any) -> None:
        """Unless the undo has gone on to replace all its contents."""
        if self._order and (keys := sorted(self, key=self._order.__getitem__)) != list(self):
            self._refill({key: self[key] for key in keys})

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if key not in self or self[key] is not value:
            self._put(key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def pop(self: Any, key: Any, /, *default: Any) -> Any:
        return self._remove(key) if key in self else self._plain.pop(self, key, *default)

    def popitem(self: Any) -> Any:
        if not self:
            return self._plain.popitem(self)
        key = next(reversed(self))
        return key, self._remove(key)

    def setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, /, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def clear(self) -> None:
        self._refill({})

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self


class TrackedDict(_Mapping, dict[Any, Any]):
    __slots__ = ("_links", "_order")
    _plain = dict


class TrackedCounter(Counter[Any], TrackedDict):
    """Counter's own methods make their changes through those of a dict."""

    def _copy(self) -> Any:
        return Counter(dict(self))

    def __repr__(self) -> str:
        return repr(self._copy())


class TrackedDefaultDict(_Mapping, defaultdict[Any, Any]):
    __slots__ = ("_links", "_order")
    _plain = defaultdict

    def _copy(self) -> Any:
        return defaultdict(self.default_factory, self)

    def __missing__(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        return self.setdefault(key, self.default_factory())

    def __repr__(self) -> str:
        return repr(self._copy())


class TrackedOrderedDict(_Mapping, OrderedDict[Any, Any]):
    _plain = OrderedDict

    def _fill(self, contents: Any) -> None:
        OrderedDict.clear(self)
        for key, value in contents.items():
            OrderedDict.__setitem__(self, key, value)

    def popitem(self, last: bool = True) -> Any:
        if last or not self:
            return super().popitem()
        key = next(iter(self))
        return key, self._remove(key)

    def move_to_end(self, key: Any, last: bool = True) -> None:
        if last:
            self._put(key, self._remove(key), is_new=False)
        else:
            self._refill({key: self[key], **self})

    def __repr__(self) -> str:
        return repr(self._copy())


class TrackedSet(Tracked, OrderlySet):
    _plain = set

    def _fill(self, contents: Any) -> None:
        set.clear(self)
        set.update(self, contents)

    def _valid(self, places: Places, contents: Any) -> Any:
        rules = [layout.item for _, layout in places]
        return {member if member in self else places[0][0].admit_key(member, rules) for member in contents}

    def _include(self, member: Any) -> None:
        self._note(self._begin([member]), ("add", member), (self.discard, member))
        set.add(self, member)
        if self._order is not None:
            self._order.append(member)
            if len(self._order) > 2 * len(self):
                self._order = None

    def add(self, member: Any, /) -> None:
        if member not in self:
            if places := self._begin():
                member = places[0][0].admit_key(member, [layout.item for _, layout in places])
            self._include(member)

    def discard(self, member: Any, /) -> None:
        if member in self:
            member = frozenset(member) if isinstance(member, set) else member
            self._note(self._begin([member]), ("discard", member), (self._include, member))
            set.discard(self, member)

    def remove(self, member: Any, /) -> None:
        if member not in self:
            raise KeyError(member)
        self.discard(member)

    def clear(self) -> None:
        self._refill(set())

    def update(self, *others: Iterable[Any]) -> None:
        for member in in_order(set().union(*others)):
            self.add(member)

    def difference_update(self, *others: Iterable[Any]) -> None:
        for member in in_order(set().union(*others)):
            self.discard(member)

    def intersection_update(self, *others: Iterable[Any]) -> None:
        self.difference_update(set.difference(self, set.intersection(self, *others)))

    def symmetric_difference_update(self, other: Iterable[Any], /) -> None:
        members = set(other)
        leaving = members & self
        self.update(members)
        self.difference_update(leaving)

    def _apply(self, method: Callable[[Any], None], other: Any) -> Any:
        if not isinstance(other, set | frozenset):
            return NotImplemented
        method(other)
        return self

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._apply(self.update, other)

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._apply(self.difference_update, other)

    def __iand__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._apply(self.intersection_update, other)

    def __ixor__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._apply(self.symmetric_difference_update, other)
