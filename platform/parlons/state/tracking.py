"""How a container inside a variable knows where it is, and what each change to it involves.

- A container has a link to each thing that holds it, for just as long as it is inside some variable. With no links, as
  after a `pop`, it is an ordinary container.
- Each change is one of a few edits. An edit validates what it adds, tells the variable's journal, and leaves its
  inverse for an undo. None of that looks at the rest of the variable.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol

from parlons.values.records import IMMUTABLE, frozen_fields

from .journal import Journal
from .rules import Layout, Rule
from .shadows import Shadows

Via = tuple[tuple[Any, Any], ...]
"""The tuples and records on the way from a container to one inside it, each with the position or the field."""
Due = list[tuple["Root", Any, Layout]]
"""Values that their layout is to check as a whole."""
Places = list[tuple["Root", Layout]]


class Changes(Protocol):
    """What one agent's turn has done to its containers."""

    inverses: list[tuple[Any, ...]]
    """Each is a function and its arguments."""
    after_undo: dict[int, Callable[[], None]]
    shadows: Shadows
    is_undoing: bool

    def check_later(self, container: "Tracked") -> None: ...


class Root(Protocol):
    """A variable, as its containers see it."""

    name: str
    journal: Journal

    @property
    def changes(self) -> Changes: ...

    def touch(self) -> None:
        """It is about to change. Raises RuntimeError if it may not."""

    def admit(self, value: Any, rules: list[Rule], into: "Tracked") -> Any:
        """The valid value, as the variable can hold it. Raises TypeError."""

    def admit_key(self, key: Any, rules: list[Rule]) -> Any:
        """Likewise for a dict's key or a set's member."""

    def _places(self, due: Due) -> Places: ...


class Tracked:
    """The base of a variable's lists, dicts, sets and deques."""

    __slots__ = ()
    _plain: ClassVar[Any]
    """The ordinary class, whose methods change it unseen."""
    _links: list[tuple["Tracked | Root", Any, Via]]
    """What holds it, under which key, and through what."""
    _order: Any
    """What a dict or a set has noted about the order of its keys."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        container = cls._plain.__new__(cls)
        container._links = []
        container._order = None
        return container

    def _copy(self) -> Any:
        """An ordinary container with the same contents."""
        return self._plain(self)

    def _fill(self, contents: Any) -> None:
        """Hold these instead, unseen."""
        raise NotImplementedError

    def _children(self) -> Iterable[tuple[Any, Any]]:
        """The keys and the values that may hold containers. Only a dict's links need their key."""
        return ()

    def _places(self, due: Due) -> Places:
        """The variables that it is in, each with what its annotation says of this container."""
        places = []
        for parent, key, via in self._links:
            for root, above in parent._places(due):
                rule = above.rule(key)
                for holder, part in via:
                    layout = rule.layout(type(holder))
                    rule = layout.rule(part)
                    if layout.check:
                        due.append((root, holder, layout))
                layout = rule.layout(type(self))
                places.append((root, layout))
                if layout.check:
                    due.append((root, self, layout))
        return places

    def _is_in(self, other: object) -> bool:
        return any(it is other or (isinstance(it, Tracked) and it._is_in(other)) for it, _, _ in self._links)

    def _begin(self, at: Iterable[Any] | None = ()) -> Places:
        """An edit is about to change what is at those keys or positions, or with None everything.

        Raises RuntimeError outside the agent, and what `_catch_up` does.
        """
        due: Due = []
        places = self._places(due)
        for root, _ in places:
            root.touch()
        if places:
            changes = places[0][0].changes
            if due:
                changes.check_later(self)
            if not (changes.is_undoing or changes.shadows.agree(self, at)):
                self._catch_up(changes.shadows)
        return places

    def _catch_up(self, shadows: Shadows) -> None:
        """Take back what was done round its methods, and do it again as an edit. Raises TypeError."""
        if id(self) in shadows.of:  # unless it has left with the one that held it
            contents = self._copy()
            self._fill(shadows.of[id(self)])
            self._refill(self._valid(self._begin(), contents))

    def _valid(self, places: Places, contents: Any) -> Any:
        """`contents`, with whatever it does not hold yet admitted. Raises TypeError."""
        raise NotImplementedError

    def _admitted(self, places: Places, value: Any, key: Any = None) -> Any:
        return places[0][0].admit(value, [layout.rule(key) for _, layout in places], self) if places else value

    def _note(self, places: Places, edit: tuple[Any, ...], inverse: tuple[Any, ...]) -> None:
        """Before the edit is made, so that the journal can tell what was in the variable already."""
        if places:
            for root in dict(places):
                root.journal.add(self, edit)
            changes = places[0][0].changes
            changes.inverses.append(inverse)
            changes.shadows.edit(self, edit)

    def _relink(self, places: Places, old: Iterable[tuple[Any, Any]], new: Iterable[tuple[Any, Any]]) -> None:
        if places:
            for key, value in new:
                link(value, self, key, places[0][0].changes)
            for key, value in old:
                unlink(value, self, key, places[0][0].changes)

    def _refill(self, contents: Any, order: Any = None) -> None:
        """The edit that replaces all its contents, with valid ones."""
        places = self._begin(None)
        old = list(self._children())
        self._note(places, ("refill", contents), (self._refill, self._copy(), self._order))
        self._reset(contents, order)
        self._relink(places, old, self._children())

    def _reset(self, contents: Any, order: Any) -> None:
        self._fill(contents)
        self._order = order

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Copies and pickles are ordinary containers.
        return _same, (self._copy(),)

    def __copy__(self) -> Any:
        return self._copy()


def _same(value: Any) -> Any:
    return value


def link(value: Any, parent: Tracked | Root, key: Any, changes: Changes) -> None:
    """`parent` now holds `value`."""
    for container, via in containers_in(value):
        container._links.append((parent, key, via))
        if len(container._links) == 1:
            changes.shadows.add(container)
            for inner_key, child in container._children():
                link(child, container, inner_key, changes)


def unlink(value: Any, parent: Tracked | Root, key: Any, changes: Changes) -> None:
    """`parent` no longer holds `value`."""
    for container, via in containers_in(value):
        links = container._links
        for at, (its_parent, its_key, its_via) in enumerate(links):
            if its_parent is parent and its_key in (key,) and (its_via is via or _steps(its_via) == _steps(via)):
                del links[at]
                break
        if not links:
            # From now on its changes go unseen, and an undo has to bring it back as its edits left it.
            changes.inverses.append((container._reset, changes.shadows.remove(container), container._order))
            container._order = None
            for inner_key, child in container._children():
                unlink(child, container, inner_key, changes)


def _steps(via: Via) -> list[tuple[int, Any]]:
    return [(id(holder), part) for holder, part in via]


def containers_in(value: Any, via: Via = ()) -> list[tuple[Tracked, Via]]:
    """The outermost ones."""
    if isinstance(value, Tracked):
        return [(value, via)]
    if type(value) in IMMUTABLE:
        return []
    parts = [(part, item) for part, item in parts_of(value) if type(item) not in IMMUTABLE]
    return [found for part, item in parts for found in containers_in(item, (*via, (value, part)))]


def parts_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """The positions or fields of a tuple or a record, with their values."""
    if isinstance(value, tuple):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    return (frozen_fields(value) or {}).items()
