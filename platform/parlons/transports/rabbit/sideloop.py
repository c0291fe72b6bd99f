"""A second event loop for the broker's sockets, which goes on when a handler blocks the agents' loop.

Its own thread runs its timers and tasks. Waking that thread for each message would cost a sixth of a round
trip, so the agents' loop serves the sockets itself, and the thread only looks at them now and then. A lock lets
one of the two in at a time. That takes uvloop and Linux's epoll. Elsewhere the thread does all the work.
"""

import asyncio
import selectors
import sys
import threading
from collections.abc import Callable
from typing import Any

_GLANCE = 0.25


class _Selector(selectors.DefaultSelector):
    """The thread holds the lock except while it waits here."""

    def __init__(self) -> None:
        super().__init__()
        self.lock, self.nudged, self.shared = threading.Lock(), threading.Event(), False

    def select(self, timeout: float | None = None) -> Any:
        self.lock.release()
        if self.shared:
            self.nudged.wait(_GLANCE if timeout is None else min(timeout, _GLANCE))
            self.nudged.clear()
        else:
            super().select(timeout)
        self.lock.acquire()
        return self.ready()

    def ready(self) -> Any:
        return super().select(0)


class SideLoop:
    def __init__(self, after_serving: Callable[[], None]) -> None:
        """Make it in the agents' loop, in which `after_serving` is called when the sockets have woken it."""
        self._home, self._selector, self._after_serving = asyncio.get_running_loop(), _Selector(), after_serving
        self.loop = asyncio.SelectorEventLoop(self._selector)
        self.loop.set_debug(False)
        self._can_share = sys.platform == "linux" and type(self._home).__module__ == "uvloop"

    def start(self, main: Callable[[], None]) -> None:
        def hold_and_run() -> None:
            with self._selector.lock:
                main()

        self._thread = threading.Thread(target=hold_and_run, name="broker", daemon=True)
        self._thread.start()

    def share(self, shared: bool) -> None:
        """From the side loop: let the agents' loop serve the sockets, or take them back."""
        self._selector.shared = shared and self._can_share

    def follow_sharing(self) -> None:
        """From the agents' loop, after `share`."""
        if self._selector.shared:
            self._home.add_reader(self._selector.fileno(), self._serve)
        elif self._can_share:
            self._home.remove_reader(self._selector.fileno())

    def borrow(self, work: Callable[..., object] | None = None, *args: Any) -> None:
        """From the agents' loop: have `work` done in the side loop. Where it can, it does that itself, at once."""
        if work and not self._can_share:
            self.loop.call_soon_threadsafe(work, *args)
            return
        with self._selector.lock:
            if work:
                work(*args)
            for key, events in self._selector.ready() if self._selector.shared else ():
                for handle, event in zip(key.data, (selectors.EVENT_READ, selectors.EVENT_WRITE), strict=True):
                    if handle and events & event and not handle.cancelled():
                        handle._run()
            if self.loop._ready:  # type: ignore[attr-defined]
                self._selector.nudged.set()

    def _serve(self) -> None:
        self.borrow()
        self._after_serving()

    def close(self, stop: Callable[[], object], patience: float) -> None:
        if self._can_share:
            self._home.remove_reader(self._selector.fileno())
        self.loop.call_soon_threadsafe(stop)
        self._selector.nudged.set()
        self._thread.join(patience)
        if not self._thread.is_alive():
            self.loop.close()
