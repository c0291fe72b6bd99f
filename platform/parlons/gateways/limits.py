"""What a gateway takes from outside, at most."""

import time

MAX_BYTES = 2**20
"""Of one request."""
MAX_CALLS = 1000
"""Under way at once."""
RATE = 2000
"""Requests a second, by default."""


class Rate:
    """Lets `per_second` requests through each second, and as many at once after a pause."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._left = float(per_second)
        self._counted = time.monotonic()

    def allows_one(self) -> bool:
        now = time.monotonic()
        self._left = min(self.per_second, self._left + (now - self._counted) * self.per_second)
        self._counted = now
        if self._left < 1:
            return False
        self._left -= 1
        return True
