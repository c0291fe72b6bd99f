"""Mail that has reached an actor and is not handled yet. A commit saves it, under "m:NUMBER", as part of the actor."""

from parlons.ports import Saved
from parlons_protocols.envelope import Envelope, from_bytes

from .turn import Output


class Inbox:
    __slots__ = ("_first", "_looked_at", "_output", "next_number", "size", "suspect_below", "waiting")

    def __init__(self, output: Output, saved: Saved) -> None:
        self._output = output
        self.waiting = {int(key[2:]): from_bytes(data) for key, data in saved.items() if key.startswith("m:")}
        self.size = sum(len(message.content) for message in self.waiting.values())
        self._first = self._looked_at = min(self.waiting, default=0)
        self.next_number = max(self.waiting, default=-1) + 1
        self.suspect_below = 0
        """Any of these may be what killed the actor's last life."""

    def add(self, message: Envelope) -> None:
        self.waiting[self.next_number] = message
        self._output.save(f"m:{self.next_number}", message)
        self._output.look_at_inbox()
        self.next_number += 1
        self.size += len(message.content)

    def suspect_all(self) -> None:
        self.suspect_below = self.next_number

    def oldest(self) -> int:
        while self._first not in self.waiting:
            self._first += 1
        return self._first

    def newcomers(self) -> list[int]:
        """Those that have come since the last time that this was asked."""
        numbers = range(max(self._first, self._looked_at), self.next_number)
        self._looked_at = self.next_number
        return [number for number in numbers if number in self.waiting]

    def remove(self, number: int) -> None:
        self.size -= len(self.waiting.pop(number).content)
        self._output.discard(f"m:{number}")
