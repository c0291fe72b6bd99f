"""What has happened to one durable action. Its request is saved under "work:N", and its entries under "work:N:I".

An entry is a waking: what ended, when, and the operations that the code then began. Operations are numbered from 0 in
the order in which they began.
"""

from collections.abc import Iterator
from sys import intern

import msgspec
from msgspec import Struct

from parlons.ports import Saved
from parlons_protocols.envelope import Envelope, from_bytes, to_bytes

from ..turn import Output
from .outcomes import Outcome

PREFIX = "work:"
START, CANCEL = -1, -2
"""What can wake the code, besides the end of an operation."""
MOST_OPERATIONS = 50_000
MOST_BYTES = 64 * 2**20


class Operation(Struct, array_like=True, gc=False):
    kind: str
    subject: str
    fingerprint: str
    outcome: Outcome
    """For one that ends later, this is what is needed to wait for it again."""


class Entry(Struct, array_like=True, gc=False):
    at: float
    ended: int
    outcome: Outcome
    begun: list[Operation] | None = None
    """None until the code has run on it."""


_read = msgspec.json.Decoder(Entry).decode


class Journal(Struct, eq=False):
    output: Output
    key: str
    unplayed: list[bytes] | None = None
    """The last entries, on which the code has yet to run in this life."""
    entries: int = 0

    def add(self, ended: int, outcome: Outcome) -> None:
        self.unplayed = self.unplayed or []
        self.unplayed.append(self.write(self.entries, Entry(self.output.turn.now(), ended, outcome)))

    def write(self, index: int, entry: Entry) -> bytes:
        self.output.save(f"{self.key}:{index}", data := to_bytes(entry))
        self.entries = max(self.entries, index + 1)
        return data

    def take_unplayed(self, start: Outcome | None) -> Iterator[tuple[int, Entry]]:
        """Each with its index, also those that are added meanwhile. A new journal needs its `start`."""
        if start:
            yield 0, Entry(self.output.turn.now(), START, start)
        while self.unplayed:
            taken, self.unplayed = self.unplayed, None
            yield from enumerate(map(_read, taken), self.entries - len(taken))

    def unended(self) -> dict[int, Operation]:
        """Of a journal that has just been read."""
        entries = [_read(data) for data in self.unplayed or ()]
        operations = [operation for entry in entries for operation in entry.begun or ()]
        ended = {entry.ended for entry in entries}
        return {number: operation for number, operation in enumerate(operations) if number not in ended}

    def delete(self) -> None:
        self.output.discard(self.key)
        for index in range(self.entries):
            self.output.save(f"{self.key}:{index}", None)


def read_all(output: Output, saved: Saved) -> Iterator[tuple[Envelope, Journal]]:
    """Each with its request, the oldest first. It takes them out of `saved`, which may be large."""
    numbers = (key.removeprefix(PREFIX) for key in saved if key.startswith(PREFIX))
    for number in sorted(int(number) for number in numbers if number.isdigit()):
        key = f"{PREFIX}{number}"
        entries: list[bytes] = []
        while entry := saved.pop(f"{key}:{len(entries)}", None):
            entries.append(entry)
        yield from_bytes(saved.pop(key)), Journal(output, key, entries, len(entries))


def compact(request: Envelope) -> Envelope:
    """Very many may wait for long, so they share what they can."""
    return request.__replace__(
        performative=intern(request.performative),
        sender=intern(request.sender),
        receiver=intern(request.receiver),
        protocol=request.protocol and intern(request.protocol),
        conversation_id=request.id if request.conversation_id == request.id else request.conversation_id,
        content=request.content.copy(),
        work=None,
    )
