"""The time of day."""

import time
from collections.abc import Callable


class RealClock:
    virtual = False

    def __init__(self) -> None:
        self.now: Callable[[], float] = time.time


class Stopwatch:
    """Real seconds, from 0."""

    virtual = False

    def __init__(self) -> None:
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began
