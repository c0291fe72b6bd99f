"""A variable stores a copy of an ordinary container. A later change to the original would be lost: it is an error."""

import asyncio
from collections import deque

from .adopting import Originals

_MOST_ITEMS = 100_000
"""A task that never ends must not keep all that it ever stored."""


class Copies:
    """The originals are looked at when the turn that stored them ends, and again when its task does."""

    __slots__ = ("_earlier", "_recent", "_task")

    def __init__(self) -> None:
        self._recent: Originals = {}
        self._task: asyncio.Task[object] | None = None
        self._earlier: dict[asyncio.Task[object], _Pile] = {}

    def __bool__(self) -> bool:
        return bool(self._recent or self._earlier)

    def add(self, originals: Originals) -> None:
        self._recent.update(originals)
        self._task = _current_task()

    def forget_turn(self) -> None:
        self._recent = {}
        self._task = None

    def end_turn(self) -> None:
        """Raises TypeError."""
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

    def end_work(self) -> None:
        """Raises TypeError."""
        task = _current_task() if self._earlier else None
        pile = self._earlier.pop(task, None) if task else None
        earlier = {key: it for _, originals in pile.turns for key, it in originals.items()} if pile else {}
        recent = self._recent
        self.forget_turn()
        _check(earlier | recent)


class _Pile:
    def __init__(self) -> None:
        self.turns: deque[tuple[int, Originals]] = deque()
        self._items = 0

    def add(self, originals: Originals) -> None:
        while self._items > _MOST_ITEMS:
            self._items -= self.turns.popleft()[0]
        items = sum(len(held) + 20 for _, _, held in originals.values())
        self.turns.append((items, originals))
        self._items += items


def _check(originals: Originals) -> None:
    for name, original, held in originals.values():
        try:
            is_unchanged = original == held
        except ValueError:  # an array has taken the place of something else
            is_unchanged = False
        if not is_unchanged:
            raise TypeError(
                f"a {type(original).__name__} was changed after the variable {name} took a copy of it. "
                f"Change it through self.{name}, or store it when it is complete, or store a copy of your own"
            )


def _current_task() -> asyncio.Task[object] | None:
    return asyncio.current_task() if asyncio._get_running_loop() else None
