"""An asyncio loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextvars import Context, copy_context
from typing import Any, NoReturn

from parlons.actor.durable.loop import Call

_SWEEP_FROM = 1000


class Stuck(RuntimeError):
    """Nothing is ready, no timer is set and nothing is offloaded."""


def _fire(timer: asyncio.TimerHandle) -> None:
    if not timer.cancelled():
        timer._run()


class VirtualLoop(asyncio.BaseEventLoop):
    """Timers that are due at one instant fire in the order in which they were set.

    Work given to `run_in_executor` takes no virtual time. Its results are handed over in the order of the calls,
    and only when nothing else is ready, so the speed of threads cannot change a run.
    """

    virtual = True
    _ready: deque[Call]
    _stopping: bool

    def __init__(self) -> None:
        super().__init__()
        self._now = 0.0
        self._no_context = Context()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._order = itertools.count()
        self._cancelled = 0
        self._threads = futures.ThreadPoolExecutor(thread_name_prefix="offload")
        self._offloaded: deque[tuple[futures.Future[Any], asyncio.Future[Any]]] = deque()
        self.when_stuck: Callable[[], None] | None = None

    def time(self) -> float:
        return self._now

    now = time
    get_debug = staticmethod(bool)  # never, and every new future asks

    def instant_is_over(self) -> bool:
        """Whether the caller is the last thing to run before the clock would move."""
        return not self._ready and not (self._timers and self._timers[0][0] <= self._now)

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        call = Call(callback, args, copy_context() if context is None else context)
        self._ready.append(call)
        return call

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if when < math.inf:
            heapq.heappush(self._timers, (max(float(when), self._now), next(self._order), timer))
        return timer

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self._cancelled += 1
        if self._cancelled > max(_SWEEP_FROM, len(self._timers) // 2):
            self._timers[:] = sorted(entry for entry in self._timers if not entry[2].cancelled())
            self._cancelled = 0

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        result = self.create_future()
        self._offloaded.append(((executor or self._threads).submit(func, *args), result))
        return result

    def _run_once(self) -> None:
        ready, timers = self._ready, self._timers
        if not ready and not self._stopping:
            self._wait()
        while timers and timers[0][0] <= self._now:
            timer = heapq.heappop(timers)[2]
            ready.append(Call(_fire, (timer,), self._no_context))
        while ready:
            call = ready.popleft()
            try:
                call.context.run(call.callback, *call.args)
            except (Exception, asyncio.CancelledError) as error:
                self.call_exception_handler({"message": f"Exception in {call.callback!r}", "exception": error})
            if self._stopping or (timers and timers[0][0] <= self._now):
                return

    def _wait(self) -> None:
        timers = self._timers
        while timers and timers[0][2].cancelled():
            heapq.heappop(timers)
        if timers and timers[0][0] <= self._now:
            return
        if self._offloaded:
            self._finish_oldest_offload()
        elif timers:
            self._now = timers[0][0]
        elif self.when_stuck:
            notify, self.when_stuck = self.when_stuck, None
            notify()
        else:
            raise Stuck("nothing can happen any more")

    def _finish_oldest_offload(self) -> None:
        work, result = self._offloaded[0]
        # A short wait lets a signal handler's callback through.
        if result.cancelled() or futures.wait([work], timeout=0.1).done:
            self._offloaded.popleft()
            if result.cancelled():
                work.cancel()
            elif error := work.exception():
                result.set_exception(error)
            else:
                result.set_result(work.result())

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _no_io(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "the virtual clock cannot wait for sockets or subprocesses: "
            "put blocking I/O in `await self.offload(...)`, or run with --clock real"
        )

    sock_connect = sock_recv = add_reader = add_writer = _make_socket_transport = _no_io  # type: ignore[assignment]
    _make_subprocess_transport = _start_serving = _no_io
