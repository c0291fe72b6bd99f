"""Numbers, by which a receiver takes each of a sender's messages once and in order.

A stream is what one life of a sender says to one receiver. Its numbers rise, and each body says up to which number
all are settled: in the receiver's mailbox, or given up.

- A number that is not above the last one taken is a repeat.
- A body that leaves out unsettled numbers has overtaken them. It is dropped, since its sender sends it again.
- A receiver that has just started cannot tell that from having forgotten what it took, because its state may be a
  backup. So it takes its first body all the same, and notes the numbers that it skipped. One of those that still
  comes can no longer be handled in order, and fails where its sender sees it.
- Once a later life of the sender has been heard, the stream is over, and no restart lets a body of it skip numbers.
"""

from typing import Literal

from msgspec import json

Fate = Literal["new", "repeat", "skipped"]


class Stream:
    """What a receiver knows of one stream."""

    __slots__ = ("_has_taken", "is_over", "last", "skipped")

    def __init__(self, saved: bytes | int = 0) -> None:
        self.last: int
        self.skipped: list[list[int]]
        """Spans of numbers, with both ends."""
        self.is_over: bool
        self.last, self.skipped, self.is_over = (saved, [], False) if isinstance(saved, int) else json.decode(saved)
        self._has_taken = False

    def to_save(self) -> bytes | int:
        return json.encode([self.last, self.skipped, self.is_over]) if self.skipped or self.is_over else self.last

    def take(self, first: int, count: int, settled: int) -> list[Fate] | None:
        """The fate of each message of a body, or None if the body is to be dropped."""
        accounted_for = max(self.last, settled)
        if first - 1 > accounted_for:
            if self._has_taken or self.is_over:
                return None
            self.skipped.append([accounted_for + 1, first - 1])
        fates = [self._fate(number) for number in range(first, first + count)]
        self.skipped = [span for span in self.skipped if span[1] > settled]
        return fates

    def _fate(self, number: int) -> Fate:
        if number > self.last:
            self.last = number
            self._has_taken = True
            return "new"
        for span in self.skipped:
            if span[0] <= number <= span[1]:
                self.skipped.remove(span)
                rest = [span[0], number - 1], [number + 1, span[1]]
                self.skipped += [part for part in rest if part[0] <= part[1]]
                return "skipped"
        return "repeat"
