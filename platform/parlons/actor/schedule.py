"""Timers that last. Each is saved under "timer:KEY" until its action begins.

A timer that is due sends its agent a request. It can still be replaced or removed while that request waits.
"""

import heapq
from collections.abc import Iterator
from functools import partial
from threading import get_ident
from typing import Any

import msgspec
from msgspec import Raw, Struct

from parlons.errors import suggest
from parlons.ports import Saved
from parlons_protocols.encoding import decode, encode_field
from parlons_protocols.envelope import Envelope, to_bytes
from parlons_protocols.message import MAX_TIME

from .jobs import TIMER, Acting
from .lifecycle import Life
from .turn import Output

_PREFIX = "timer:"
_AT_ONCE = 100


class _Timer(Struct, array_like=True, gc=False):
    due: float
    number: int
    """Timers that are due together fire in the order in which they were set."""
    call: Raw
    request: str = ""
    """The id of the request, once it has been sent."""


_read = msgspec.json.Decoder(_Timer).decode


class Schedule:
    __slots__ = ("_last_number", "_output", "_queue", "_timers")

    def __init__(self, output: Output) -> None:
        self._output = output
        self._timers: dict[str, _Timer] = {}
        self._queue: list[tuple[float, int, str]] = []
        """A heap, which may still hold timers that are gone."""
        self._last_number = 0

    def __len__(self) -> int:
        return len(self._timers)

    def soonest(self, most: int) -> Iterator[tuple[str, str, float]]:
        """The key, the action and the time of each."""
        queue = self._queue
        edge = [(queue[0], 0)] if queue else []  # down the heap from its top, so that a million timers cost nothing
        while edge and most:
            (due, number, key), place = heapq.heappop(edge)
            for below in range(2 * place + 1, min(2 * place + 3, len(queue))):
                heapq.heappush(edge, (queue[below], below))
            if (timer := self._timers.get(key)) and timer.number == number and not timer.request:
                most -= 1
                yield key, decode(timer.call)["action"], due

    def restore(self, saved: Saved) -> None:
        self._timers = {name[len(_PREFIX) :]: _read(data) for name, data in saved.items() if name.startswith(_PREFIX)}
        self._last_number = max((timer.number for timer in self._timers.values()), default=0)
        self._sort()
        self.arm()

    def add(self, call: dict[str, Any], due: float) -> str:
        """As part of the turn. Raises ValueError now for what could not fire later."""
        name, actions = call["action"], self._output.variables.blueprint.actions
        if name not in actions:
            raise ValueError(f"{self._output.name} has no action {name!r}. {suggest(name, actions, 'actions')}")
        if not abs(due) < MAX_TIME:
            raise ValueError(f"a timer's time is a finite number of seconds, not {due}")
        key: str = call.get("key") or self._output.new_id()
        content = encode_field({"action": name, "args": call["args"], "timer": key})
        actions[name].validate(decode(content)["args"])
        self._last_number += 1
        self._change(key, _Timer(due, self._last_number, content))
        return key

    def remove(self, key: str) -> bool:
        was_there = key in self._timers
        if was_there:
            self._change(key, None)
        return was_there

    def fire(self, request: Envelope) -> bool:
        """Whether this request is still its timer's. If so, the timer is gone."""
        if key := self._key_of(request):
            self._put(key, None)
        return bool(key)

    def hold(self, request: Envelope) -> None:
        """The request has been taken, but its action must wait. A later life sends another."""
        if key := self._key_of(request):
            self._output.save(_PREFIX + key, to_bytes(self._timers[key].__replace__(request="")))

    def _key_of(self, request: Envelope) -> str | None:
        key: str = decode(request.content)["timer"]
        return key if key in self._timers and self._timers[key].request == request.id else None

    def _change(self, key: str, timer: _Timer | None) -> None:
        turn = self._output.turn
        if get_ident() != turn.thread:
            raise RuntimeError(
                "a timer was changed outside the agent, such as in offloaded code: do it after the await"
            )
        turn.on_undo.append(partial(self._put, key, self._timers.get(key)))
        self._put(key, timer)

    def _put(self, key: str, timer: _Timer | None) -> None:
        self._output.save(_PREFIX + key, to_bytes(timer) if timer else None)
        if timer is None:
            del self._timers[key]
        else:
            self._timers[key] = timer
            if not timer.request:
                heapq.heappush(self._queue, (timer.due, timer.number, key))
        if len(self._queue) > 2 * len(self._timers) + _AT_ONCE:
            self._sort()
        self.arm()

    def _sort(self) -> None:
        self._queue = sorted((it.due, it.number, key) for key, it in self._timers.items() if not it.request)

    def _next(self) -> tuple[str, _Timer] | None:
        while self._queue:
            _, number, key = self._queue[0]
            if (timer := self._timers.get(key)) and timer.number == number and not timer.request:
                return key, timer
            heapq.heappop(self._queue)
        return None

    def arm(self) -> None:
        turn = self._output.turn
        if self._output.life is not Life.OVER and (first := self._next()):
            turn.deadlines.set(self, max(0.0, first[1].due - turn.now()))
        else:
            turn.deadlines.of.pop(self, None)

    def _expire(self) -> None:
        output = self._output
        if output.life.is_ending:
            return
        for _ in range(_AT_ONCE):
            first = self._next()
            if not first or first[1].due > output.turn.now():
                break
            key, timer = first
            request = output.post("request", output.name, timer.call, TIMER)
            request.must_arrive = True
            self._put(key, timer.__replace__(request=request.id))
        self.arm()


class Firing(Acting, kw_only=True):
    """A timer's exclusive action. The timer stays until the action's turn has come, however long that takes."""

    timers: Schedule
    has_begun: bool = False

    def waited_in_vain(self) -> bool:
        assert self.jobs
        self.has_begun = self.timers.fire(self.message)
        if self.has_begun:
            self.jobs.save_note(self)
        else:
            self.settle()
        return not self.has_begun

    def tell(self, performative: str, content: dict[str, Any] | None) -> None:
        self.timers.fire(self.message)  # it may have been cancelled while it waited
        super().tell(performative, content)
