"""The deadlines of all waits in one host. One timer serves them, since nearly all end long before their deadline."""

import asyncio
import heapq
import itertools
import math
from contextvars import Context
from typing import Protocol


class Wait(Protocol):
    def _expire(self) -> None: ...


class Deadlines:
    least = 0.0
    """No wait is shorter. Only a clock with a speed needs that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.of: dict[Wait, float] = {}
        """A wait that ends takes itself out."""
        self._heap: list[tuple[float, int, Wait]] = []
        """It gets the new ones only when the soonest of them has come."""
        self._order = itertools.count()
        self._soonest_new = self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, wait: Wait, timeout: float) -> None:
        self.of.pop(wait, None)
        self.of[wait] = deadline = self._loop.time() + timeout
        if deadline < self._soonest_new:
            self._soonest_new = deadline
            self._arm(deadline)

    def _arm(self, deadline: float) -> None:
        if deadline < self._due:
            if self._timer:
                self._timer.cancel()
            self._due = deadline
            self._timer = self._loop.call_at(deadline, self._expire, context=Context())

    def _expire(self) -> None:
        now = max(self._due, self._loop.time())
        self._due = math.inf
        if self._soonest_new <= now:
            self._soonest_new = math.inf
            for wait in reversed([*itertools.takewhile(lambda it: it is not self, reversed(self.of))]):
                heapq.heappush(self._heap, (self.of[wait], next(self._order), wait))
            self.of.pop(self, None)
            self.of[self] = math.inf  # marks where the next new ones begin
        if len(self._heap) > 2 * len(self.of):  # long waits that ended early would stay, with all that they hold
            self._heap = sorted(entry for entry in self._heap if self.of.get(entry[2]) == entry[0])
        while self._heap and self._heap[0][0] <= now:
            wait = heapq.heappop(self._heap)[2]
            if self.of.get(wait, math.inf) <= now:
                del self.of[wait]
                wait._expire()
        self._arm(min(self._soonest_new, self._heap[0][0] if self._heap else math.inf))
