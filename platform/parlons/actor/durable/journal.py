"""What has happened to one durable action. Its request is saved under "work:N", and its entries under "work:N:I".

An entry is a waking: what ended, when, and the operations that the code then began. Operations are numbered from 0 in
the order in which they began.
"""

from collections import defaultdict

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
    unplayed: list[Entry] = []
    """The last entries, on which the code has yet to run in this life."""
    entries: int = 0

    def add(self, ended: int, outcome: Outcome) -> None:
        self.unplayed.append(entry := Entry(self.output.turn.now(), ended, outcome))
        self.entries += 1
        self.write(self.entries - 1, entry)

    def write(self, index: int, entry: Entry) -> None:
        self.output.save(f"{self.key}:{index}", to_bytes(entry))

    def unended(self) -> dict[int, Operation]:
        """Of a journal that has just been read."""
        operations = [operation for entry in self.unplayed for operation in entry.begun or ()]
        ended = {entry.ended for entry in self.unplayed}
        return {number: operation for number, operation in enumerate(operations) if number not in ended}

    def delete(self) -> None:
        self.output.discard(self.key)
        for index in range(self.entries):
            self.output.save(f"{self.key}:{index}", None)


def read_all(output: Output, saved: Saved) -> list[tuple[Envelope, Journal]]:
    """Each with its request, the oldest first. It takes them out of `saved`, which may be large."""
    parts: dict[int, dict[str, bytes]] = defaultdict(dict)
    for key in [key for key in saved if key.startswith(PREFIX)]:
        work, _, index = key.removeprefix(PREFIX).partition(":")
        parts[int(work)][index] = saved.pop(key)
    found = []
    for number in sorted(parts):
        own = parts.pop(number)
        request = from_bytes(own.pop(""))
        entries = [_read(own[str(index)]) for index in range(len(own))]
        found.append((request, Journal(output, f"{PREFIX}{number}", entries, len(entries))))
    return found
