"""Runs a durable action's code on the entries of its journal.

On a new entry, each operation is done and journalled. On an old one, it is looked up, and must be there.
"""

import asyncio
import zlib
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from parlons.errors import Failed

from .journal import MOST_BYTES, MOST_OPERATIONS, Entry, Journal, Operation
from .loop import Driver, ReplayLoop, Running
from .outcomes import Outcome

ANSWER = "its answer"
_LAST_CANCELS = 10


class Mismatch(Exception):
    """The code no longer does what the journal says that it did."""


class Replay:
    __slots__ = (
        "_begun",
        "_expected",
        "_operations",
        "_size",
        "_why_stopped",
        "is_stopped",
        "journal",
        "loop",
        "resumes",
    )

    def __init__(self, journal: Journal, driver: Driver, request_id: str) -> None:
        self.journal = journal
        self.loop = ReplayLoop(driver, zlib.crc32(request_id.encode()))  # type: ignore[abstract]
        self.resumes: dict[int, Any] = {}
        """For each operation that the code waits for, an object with `resume(outcome)`."""
        self.is_stopped = False
        self._operations = self._size = 0
        self._begun: list[Operation] | None = None
        self._expected: dict[tuple[str, str, str], deque[tuple[int, Operation]]] | None = None
        self._why_stopped: Exception | None = None

    def has_ended(self) -> bool:
        return self._operations > 0 and not self.loop.tasks

    def play(self, index: int, entry: Entry, wake: Callable[[Entry], None]) -> None:
        """Raises Mismatch, Spinning, or Failed if the journal is full."""
        self._size += len(entry.outcome.value)
        self.loop.now = max(self.loop.now, entry.at)
        self.loop.is_replaying = entry.begun is not None
        if entry.begun is None:
            entry.begun = self._begun = []
        else:
            self._expect(entry.begun)
        try:
            with Running(self.loop), suppress(asyncio.CancelledError):  # from `once`, when it has stopped
                wake(entry)
        finally:
            if self._begun is not None and (self.loop.tasks or self._why_stopped):  # or the journal is deleted now
                self.journal.write(index, entry)
            self._operations += len(entry.begun)
            missed = self._next_expected()
            self._begun = self._expected = None
        self.check()
        if missed:
            raise Mismatch(f"the code no longer does what came next: {missed}")

    def refuse(self, why: Exception) -> None:
        """From now on the code has no effect, and `check` raises that."""
        if not self.is_stopped:
            self.is_stopped, self._why_stopped = True, why

    def check(self) -> None:
        if self._why_stopped:
            raise self._why_stopped

    def _expect(self, operations: list[Operation]) -> None:
        """Those of one waking may come in another order, as when `gather` is given the members of a set."""
        self._expected = defaultdict(deque)
        for number, operation in enumerate(operations, self._operations):
            self._expected[_identity(operation)].append((number, operation))

    def _next_expected(self) -> str:
        left = [waiting[0] for waiting in (self._expected or {}).values() if waiting]
        return _described(min(left, key=lambda it: it[0])[1]) if left else ""

    def once(self, kind: str, subject: str, fingerprint: str, do: Callable[[int], Outcome]) -> tuple[int, Outcome]:
        """The operation's number, and what `do` gave for it, now or in an earlier life. `do` must not raise."""
        operation = Operation(kind, subject, fingerprint, Outcome())
        if self._expected is not None and not self.is_stopped:
            if recorded := self._expected.get(_identity(operation)):
                number, operation = recorded.popleft()
                self._size += len(operation.outcome.value)
                return number, operation.outcome
            self._note_mismatch(operation)
        if self.is_stopped or self._begun is None:
            raise asyncio.CancelledError
        number = self._operations + len(self._begun)
        if kind != ANSWER and (number >= MOST_OPERATIONS or self._size > MOST_BYTES):
            self.refuse(_too_long())
            raise asyncio.CancelledError
        self._begun.append(operation)
        with Running(self.journal.output.turn.loop):
            operation.outcome = do(number)
        self._size += len(operation.outcome.value)
        return number, operation.outcome

    def _note_mismatch(self, operation: Operation) -> None:
        then, now = self._next_expected(), _described(operation)
        if then == now:
            self.refuse(Mismatch(f"the code gives other arguments than it did to {now}"))
        else:
            self.refuse(Mismatch(f"the code goes on with {now}, and the journal with {then or 'a wait'}"))

    def stop(self) -> None:
        """End its tasks here, where what their `finally` does has no effect, and not when they are collected."""
        self.is_stopped = self.loop.is_replaying = True
        for _ in range(_LAST_CANCELS):
            if not self.loop.tasks:
                break
            with Running(self.loop):
                for task in self.loop.tasks:
                    task.cancel()
                self.loop.run_ready()


def _identity(operation: Operation) -> tuple[str, str, str]:
    return operation.kind, operation.subject, operation.fingerprint


def _described(operation: Operation) -> str:
    return f"{operation.kind} {operation.subject}".strip()


def _too_long() -> Failed:
    return Failed(
        f"its journal is full: a durable action has at most {MOST_OPERATIONS:,} operations and "
        f"{MOST_BYTES // 2**20} MiB of their results. Let it `schedule` an action that goes on",
        code="journal-full",
    )
