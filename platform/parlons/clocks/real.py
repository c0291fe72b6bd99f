"""The time of day."""

import time


class RealClock:
    virtual = False

    def __init__(self) -> None:
        self.now = time.time
