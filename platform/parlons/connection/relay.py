"""Calls from one thread's loop into another's. asyncio's own way costs more than the request that it carries."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any


class Relay:
    """Runs functions in a loop, and wakes it once for all that are waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._waiting: deque[Callable[[], object]] = deque()
        self._is_due = False

    def call(self, function: Callable[[], object]) -> None:
        """From any thread."""
        self._waiting.append(function)
        if not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # the loop is closed, so nothing in it waits any more
                self.loop.call_soon_threadsafe(self._run, context=Context())

    def _run(self) -> None:
        self._is_due = False
        for _ in range(len(self._waiting)):
            self._waiting.popleft()()


class Errand:
    """A task in one loop, for which `outcome` waits in another."""

    __slots__ = ("_home", "_task", "outcome")

    def __init__(self, home: Relay) -> None:
        self._home = home
        self.outcome: asyncio.Future[Any] = home.loop.create_future()

    def start(self, make_task: Callable[[], asyncio.Task[Any]]) -> None:
        self._task = make_task()
        self._task.add_done_callback(self._go_home)

    def cancel(self) -> None:
        self._task.cancel()

    def _go_home(self, _: object) -> None:
        self._home.call(self._report)

    def _report(self) -> None:
        error = None if self._task.cancelled() else self._task.exception()
        if self.outcome.done() or self._task.cancelled():
            self.outcome.cancel()
        elif error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(self._task.result())
