"""A variable stores a copy of an ordinary container. A later change to the original would be lost: it is an error."""

import asyncio
from collections import OrderedDict
from typing import Any

from .adopting import Originals
from .shadows import are_equal

_MOST_ITEMS = 100_000
"""A task that never ends must not keep all that it ever stored."""
_ITEMS_PER_TURN = 1000
"""Where a task has stored n times as many, every nth of its turns compares them."""


class Copies:
    """The originals are looked at when the turn that stored them ends, and at their task's later awaits and its end."""

    __slots__ = ("_earlier", "_recent", "_task")

    def __init__(self) -> None:
        self._recent: Originals = {}
        self._task: asyncio.Task[object] | None = None
        self._earlier: dict[asyncio.Task[object], _Pile] = {}

    def add(self, originals: Originals) -> None:
        self._recent.update(originals)
        self._task = _current_task()

    def forget_turn(self) -> None:
        self._recent = {}
        self._task = None

    def end_turn(self) -> None:
        """Raises TypeError."""
        if not self._recent:
            return
        recent, task = self._recent, self._task
        self.forget_turn()
        _check(recent)
        if task and not task.done():
            if task not in self._earlier:
                self._earlier[task] = _Pile()
                task.add_done_callback(self._forget)
            self._earlier[task].add(recent)

    def _forget(self, task: asyncio.Task[object]) -> None:
        self._earlier.pop(task, None)

    def check_earlier(self) -> None:
        """At an await, since a task may never end. Raises TypeError."""
        task = _current_task() if self._earlier else None
        if task in self._earlier and self._earlier[task].is_due():
            pile = self._earlier.pop(task)  # one mistake is told once
            _check(pile.originals)
            self._earlier[task] = pile

    def end_work(self) -> None:
        """Raises TypeError."""
        if self._recent or self._earlier:
            task = _current_task()
            earlier = self._earlier.pop(task).originals if task in self._earlier else {}
            recent = self._recent
            self.forget_turn()
            _check(earlier | recent)


class _Pile:
    """What one task has stored in its earlier turns, the oldest first."""

    def __init__(self) -> None:
        self.originals: OrderedDict[int, tuple[str, Any, Any]] = OrderedDict()
        self._items = self._turns = 0

    def add(self, originals: Originals) -> None:
        for key in originals.keys() & self.originals.keys():
            self._items -= _weight(self.originals.pop(key))
        while self._items > _MOST_ITEMS:
            self._items -= _weight(self.originals.popitem(last=False)[1])
        self.originals.update(originals)
        self._items += sum(map(_weight, originals.values()))

    def is_due(self) -> bool:
        self._turns = 0 if self._turns >= self._items // _ITEMS_PER_TURN else self._turns + 1
        return not self._turns


def _weight(entry: tuple[str, Any, Any]) -> int:
    return len(entry[2]) + 20


def _check(originals: Originals) -> None:
    for name, original, held in originals.values():
        if not are_equal(original, held):
            raise TypeError(
                f"a {type(original).__name__} was changed after the variable {name} took a copy of it. "
                f"Change it through self.{name}, or store it when it is complete, or store a copy of your own"
            )


def _current_task() -> asyncio.Task[object] | None:
    return asyncio.current_task() if asyncio._get_running_loop() else None
