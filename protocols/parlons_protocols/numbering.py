"""Numbers, by which a receiver takes each of a sender's messages once and in order.

A stream is what one life of a sender says to one receiver, and its numbers rise. Each part names the place that it
comes after, which may lie in an earlier life's stream. It names none if its sender no longer holds anything earlier.

- A number that is not above the last one taken of its stream is a repeat.
- A part that comes after a place which has not been reached is dropped. Its sender still holds it, and all before it.
"""

from collections.abc import Callable

from .bundles import Part

Key = tuple[str, str]
"""A sender and one of its streams."""


class Numbers:
    """The last number that a receiver has taken of each stream. It forgets all but the `most` latest streams."""

    __slots__ = ("_most", "_save", "taken")

    def __init__(self, save: Callable[[Key, int | None], object], most: int) -> None:
        self._save = save
        self._most = most
        self.taken: dict[Key, int] = {}

    def take(self, part: Part) -> int | None:
        """How many of its first messages are repeats, or None if it is to be dropped."""
        taken, after, key = self.taken, part.after, (part.sender, part.stream)
        repeats = taken.get(key, 0) + 1 - part.first
        if repeats <= 0:
            if after and taken.get((part.sender, after[0]), 0) < after[1]:
                return None
            repeats = 0
        if repeats >= part.count:
            return part.count
        taken.pop(key, None)  # the latest goes last
        taken[key] = last = part.first + part.count - 1
        self._save(key, last)
        if len(taken) > self._most:
            del taken[oldest := next(iter(taken))]
            self._save(oldest, None)
        return repeats
