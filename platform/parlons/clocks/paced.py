"""An event loop in which agents go by the calendar, and all else by real time.

Which is which goes by who asks: an agent's work gets the calendar's `time()` and timers. So `asyncio.sleep` and
`asyncio.timeout` follow the calendar in an agent, while commits, repeats and stops are not held up or rushed with it.
"""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any

from parlons.actor.work import CURRENT

_SWEEP_FROM = 1000


class Pace:
    """The clock of a `PacedLoop`, and its timers. It stands still until it is moved or set going."""

    def __init__(self, loop: "PacedLoop", virtual: bool) -> None:
        self.virtual = virtual
        self._loop = loop
        self._standing = 0.0
        self._running: Callable[[], float] | None = None
        self.speed = 0.0
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._order = itertools.count()
        self._sweep_at = _SWEEP_FROM

    def now(self) -> float:
        if self._running:
            self._standing = max(self._standing, self._running())
        return self._standing

    time = now

    def move_to(self, now: float) -> None:
        """Never back. It wakes no one."""
        self._standing = max(self._standing, now)

    def set_going(self, now: Callable[[], float], speed: float) -> None:
        self._running = now
        self.speed = speed

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:
        timers, timer = self._timers, asyncio.TimerHandle(when, callback, args, self._loop, context)
        if len(timers) > self._sweep_at:
            timers[:] = sorted(entry for entry in timers if not entry[2].cancelled())
            self._sweep_at = max(_SWEEP_FROM, 2 * len(timers))
        heapq.heappush(timers, (when, next(self._order), timer))
        return timer

    def next_timer(self, but: object = None) -> float:
        return min((when for when, _, it in self._timers if not it.cancelled() and it is not but), default=math.inf)

    def first_timer(self) -> float:
        """It may have been cancelled."""
        return self._timers[0][0] if self._timers else math.inf

    def wake_those_due(self) -> bool:
        """They go before all that was ready, as they would in the simulation. Says whether there were any."""
        ready, now, any_woke = self._loop._ready, self.now(), False
        before = len(ready)
        while self.first_timer() <= now:
            if not (timer := heapq.heappop(self._timers)[2]).cancelled():
                any_woke = True
                timer._run()
        ready.rotate(len(ready) - before)
        return any_woke


class PacedLoop(asyncio.SelectorEventLoop):
    _ready: deque[asyncio.Handle]

    def __init__(self, in_lockstep: bool) -> None:
        super().__init__()
        self.pace = Pace(self, in_lockstep)
        self.is_ending = False
        """While it is, timers that are due wait for the stop to cancel them."""
        self.when_idle: Callable[[], None] | None = None
        self._offloaded = 0
        self._alarm: asyncio.TimerHandle | None = None

    def time(self) -> float:
        return self.pace.now() if CURRENT.get() else super().time()

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return (self.pace.call_at if CURRENT.get() else super().call_at)(when, callback, *args, context=context)

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        if context is not None and not context.get(CURRENT):  # the host's own, whoever led to it
            return super().call_at(super().time() + delay, callback, *args, context=context)
        return super().call_later(delay, callback, *args, context=context)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        result: asyncio.Future[Any] = super().run_in_executor(executor, func, *args)
        if CURRENT.get():
            self._offloaded += 1
            result.add_done_callback(self._came_back)
        return result

    def _came_back(self, _result: object) -> None:
        self._offloaded -= 1

    @property
    def is_idle(self) -> bool:
        return not (self._ready or self._offloaded)

    def _run_once(self) -> None:
        pace = self.pace
        if pace.first_timer() <= pace.now() and not self.is_ending:
            pace.wake_those_due()
        if self.when_idle and self.is_idle:
            self.when_idle()
        if pace.speed and not self._ready:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = self.call_later(min(60.0, (pace.first_timer() - pace.now()) / pace.speed), int)
        super()._run_once()  # type: ignore[misc]

    def _no_io_in_lockstep(self) -> None:
        if self.pace.virtual and CURRENT.get():
            raise RuntimeError("lockstep cannot wait for sockets or subprocesses: put I/O in `await self.offload(...)`")

    async def sock_connect(self, *args: Any) -> None:
        self._no_io_in_lockstep()
        await super().sock_connect(*args)

    async def _make_subprocess_transport(self, *args: Any, **options: Any) -> Any:
        self._no_io_in_lockstep()
        return await super()._make_subprocess_transport(*args, **options)  # type: ignore[misc]
