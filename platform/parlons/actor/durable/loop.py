"""The event loop of one durable action. It runs only when told to, so the same outcomes always lead to the same run."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, copy_context
from types import FrameType
from typing import Any, NoReturn, Protocol

from msgspec import Struct

_MOST_CALLS = 1_000_000


class _Thread(threading.local):
    loop: "ReplayLoop | None" = None
    """That of the durable action whose own code runs. Asking asyncio costs a system call."""


THREAD = _Thread()


class Call(Struct):
    """Stands in for asyncio's Handle, which takes as long to make and run as all the rest of a turn."""

    callback: Callable[..., object]
    args: tuple[Any, ...]
    context: Context
    _source_traceback = None

    def cancel(self) -> None:
        self.callback = _nothing

    def cancelled(self) -> bool:
        return self.callback is _nothing


def _nothing(*_: object) -> None: ...


class Driver(Protocol):
    """Gives the loop what it cannot have by itself."""

    def set_timer(self, when: float, callback: Callable[..., object], args: tuple[Any, ...]) -> Any: ...
    def offload(self, function: Callable[..., Any], args: tuple[Any, ...]) -> asyncio.Future[Any]: ...
    def woken_from_outside(self) -> None: ...


class _Task(asyncio.Task[Any]):
    __slots__ = ("number",)
    number: int

    def __hash__(self) -> int:
        """`asyncio.wait` gives sets of tasks, whose order must not go by their addresses."""
        return self.number


class Spinning(RuntimeError):
    pass


class ReplayLoop(asyncio.AbstractEventLoop):
    __slots__ = ("_made", "_ready", "driver", "is_replaying", "now", "tasks")

    def __init__(self, driver: Driver, first_number: int) -> None:
        """asyncio keeps the tasks of all loops in one set, so their numbers should differ from loop to loop."""
        self.driver = driver
        self.now = 0.0
        self.is_replaying = False
        self.tasks: list[asyncio.Task[Any]] = []
        """Those that may not have ended yet."""
        self._made = first_number
        self._ready: list[Call] | None = None  # very many loops may be idle

    def run_ready(self) -> None:
        """Until all its tasks wait. Raises Spinning."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            self._run_calls()
        finally:
            sys.set_asyncgen_hooks(*hooks)
        self.tasks = [task for task in self.tasks if not task.done()]

    def _run_calls(self) -> None:
        calls = 0
        while self._ready:
            ready, self._ready = self._ready, None
            for call in ready:
                try:
                    call.context.run(call.callback, *call.args)
                except SystemExit:
                    continue  # its task holds it too
            if (calls := calls + len(ready)) > _MOST_CALLS:
                raise Spinning("it runs without ever waiting: give its sleep a length above 0")

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """On the thread's own loop, its `finally` would act outside the journal, and again after each replay."""
        if THREAD.loop is self:
            self.create_task(generator.aclose())

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        if THREAD.loop is not self:
            self.driver.woken_from_outside()
        self._ready = self._ready or []
        self._ready.append(call := Call(callback, args, copy_context() if context is None else context))
        return call

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.driver.set_timer(when, callback, args)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        return self.driver.offload(func, args)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if _is_as_completed(sys._getframe(1)):
            coro.close()
            coro = _refuse_as_completed()
        options.pop("eager_start", None)
        options["name"] = options.get("name") or "durable"
        self._made += 1
        task = _Task.__new__(_Task)
        task.number = self._made
        task.__init__(coro, loop=self, **options)  # type: ignore[misc]
        self.tasks.append(task)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Like any loop, it says so when no one has looked at a task's exception."""
        error = context.get("exception")
        if error and not self.is_replaying:
            asyncio.log.logger.error(context["message"], exc_info=error)  # type: ignore[attr-defined]

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False


def _is_as_completed(caller: FrameType | None) -> bool:
    """It starts coroutines in the order of their addresses, so a replay would give each the outcomes of another."""
    while caller and caller.f_globals is vars(asyncio.tasks) and caller.f_code.co_name != "create_task":
        if caller.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            return True
        caller = caller.f_back
    return False


async def _refuse_as_completed() -> NoReturn:
    raise RuntimeError(
        "as_completed starts coroutines in an order that a replay cannot repeat. "
        "In a durable action give it tasks: `as_completed([asyncio.create_task(it) for it in coroutines])`"
    )


def _no_io(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("a durable action does no I/O itself: use `await self.step(...)` or `await self.offload(...)`")


for _name in vars(asyncio.AbstractEventLoop).keys() - vars(ReplayLoop).keys():
    if not _name.startswith("_"):
        setattr(ReplayLoop, _name, _no_io)


class Running:
    """The thread's loop and its task wait, as for any blocking call, while another loop uses the thread.

    asyncio exports these functions for those who write loops.
    """

    __slots__ = ("_before", "_loop", "_task")

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop

    def __enter__(self) -> None:
        self._before = before = THREAD.loop or asyncio._get_running_loop()
        self._task = task = asyncio.current_task(before) if before else None
        if task:
            asyncio._leave_task(task.get_loop(), task)
        _run_on(self._loop)

    def __exit__(self, *_: object) -> None:
        _run_on(self._before)
        if task := self._task:
            asyncio._enter_task(task.get_loop(), task)


def _run_on(loop: asyncio.AbstractEventLoop | None) -> None:
    asyncio._set_running_loop(loop)
    THREAD.loop = loop if type(loop) is ReplayLoop else None
