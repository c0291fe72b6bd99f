"""Starting and ending event loops, and stopping them on a signal."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any, TypeVar

from parlons.actor.durable.loop import Running
from parlons.actor.work import catching_forgotten_awaits
from parlons.errors import ends_the_program, exit_failure

from .virtual import VirtualLoop

T = TypeVar("T")


def run_briefly(
    work: Coroutine[Any, Any, T], virtual: bool = False, loop: asyncio.AbstractEventLoop | None = None
) -> T:
    """Like `asyncio.run`, but it does not wait for tasks and threads that ignored the stop."""
    loop = loop or (VirtualLoop() if virtual else new_real_loop())
    try:
        return run_in(loop, work)
    finally:
        close_loop(loop)


def run_in(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Also in a notebook, whose cells run in a loop. Another thread would be out of the reach of Ctrl-C."""
    try:
        with Running(None), catching_forgotten_awaits():
            return Context().run(loop.run_until_complete, work)  # the caller may be an agent of another run
    except SystemExit as error:  # from a callback: work and its tasks catch their own
        if ends_the_program(error):
            raise
        raise exit_failure(error) from None


def new_real_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def close_loop(loop: asyncio.AbstractEventLoop) -> None:
    for task in asyncio.all_tasks(loop):
        task.cancel()
    loop.set_exception_handler(lambda *_: None)
    for _ in range(3):
        with Running(None):
            loop.run_until_complete(asyncio.sleep(0))
    loop.close()


def stop_signals() -> list[signal.Signals]:
    """Ctrl-C, SIGTERM, and Ctrl-Break or the closing of the terminal, unless `nohup` says to outlive that."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    heeds_hangup = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if heeds_hangup else [])]


@contextmanager
def on_stop_signal(stop: Callable[[], object] | None, at_once: Callable[[], None] | None = None) -> Iterator[None]:
    """The first of these signals calls `at_once`, and `stop` in the loop. A second Ctrl-C interrupts."""
    if stop is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    loop = asyncio.get_running_loop()

    def first(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if at_once:
            at_once()
        loop.call_soon_threadsafe(stop)

    before = {number: signal.signal(number, first) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
