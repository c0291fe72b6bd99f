"""Notices a change that went round a container's methods, as `list.append(self.log, 1)` and code in C can.

Python tells no one of those. So each container in a variable has a plain shadow, which gets the same edits, and the
two are compared.
"""

from collections import Counter
from collections.abc import Iterable
from operator import methodcaller
from typing import Any

from .journal import EDITS

_SMALL_BYTES = 8192
"""So much is compared in a few microseconds, in every turn."""
_BYTES_PER_TURN = 1024
"""More is compared so seldom that it comes to this."""
_ABSENT = object()
_size = methodcaller("__sizeof__")


class Shadows:
    """Those of one agent's containers, by their ids."""

    __slots__ = ("_containers", "of", "turns_to_wait")

    def __init__(self) -> None:
        self._containers: dict[int, Any] = {}
        self.of: dict[int, Any] = {}
        self.turns_to_wait = 0

    def add(self, container: Any) -> None:
        self._containers[id(container)] = container
        # Counters would be compared slowly, and without their zeros.
        self.of[id(container)] = dict(container) if isinstance(container, Counter) else container._copy()

    def remove(self, container: Any) -> Any:
        """Gives its shadow."""
        self._containers.pop(id(container), None)
        return self.of.pop(id(container)) if id(container) in self.of else container._copy()

    def edit(self, container: Any, edit: tuple[Any, ...]) -> None:
        try:  # noqa: SIM105  `suppress` would take longer than the edit
            EDITS[edit[0]](self.of[id(container)], *edit[1:])
        except LookupError:  # they may differ during an undo, until the next comparison
            pass

    def agree(self, container: Any, at: Iterable[Any] | None) -> bool:
        """Whether it and its shadow have one length, and the same at those keys or positions, or else everywhere."""
        shadow = self.of[id(container)]
        if at is None:
            return are_equal(container, shadow)
        if len(container) != len(shadow):
            return False
        for key in at:
            if isinstance(shadow, dict):
                is_same = container.get(key, _ABSENT) is shadow.get(key, _ABSENT)
            elif isinstance(shadow, set):
                is_same = (key in container) == (key in shadow)
            else:
                is_same = container[key] is shadow[key]
            if not is_same:
                return False
        return True

    def strays(self, outermost: Iterable[Any]) -> list[Any]:
        """The containers that differ from their shadows. Between comparisons, those of `outermost` whose lengths do."""
        if self.turns_to_wait:
            self.turns_to_wait -= 1
            return [it for it in outermost if id(it) in self.of and len(it) != len(self.of[id(it)])]
        if (size := sum(map(_size, self.of.values()))) > _SMALL_BYTES:
            self.turns_to_wait = size // _BYTES_PER_TURN
        if are_equal(self._containers, self.of):
            return []
        return [it for key, it in self._containers.items() if not are_equal(it, self.of[key])]


def are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # an array has taken the place of something else
        return False
