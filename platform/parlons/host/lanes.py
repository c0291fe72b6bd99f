"""The parcels that a host holds, from one sender to one receiver, and the rows in which they are saved.

A parcel is `waiting`, then `published`, and once the broker has accepted it `kept`, until its receipt comes. All that
one sender says in one commit shares a row, "o:NUMBER". A parcel that is kept for long is parked: it is joined with its
neighbours into a row "k:NUMBER", and leaves memory.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from parlons.actor.turn import Output
from parlons.ports import Saved, Verdict
from parlons_protocols.wire import BATCH_BYTES, SEPARATOR, Parcel, load_parcels, save_parcels


@dataclass(slots=True, eq=False)
class Row:
    sender: Output
    key: str
    parcels: dict["Entry", Parcel]
    """Those that are not settled. A parked one is not in here."""


@dataclass(slots=True, eq=False)
class Entry:
    lane: "Lane"
    row: Row
    stream: str | None
    first: int
    count: int
    size: int
    since: float
    may_have_arrived: bool = False
    verdict: Verdict | None = None
    is_settled: bool = False

    @property
    def is_parked(self) -> bool:
        return not self.row.parcels

    def follows(self, other: "Entry") -> bool:
        return self.stream is not None and self.first == other.first + other.count and self.stream == other.stream


@dataclass(slots=True, eq=False)
class Lane:
    sender: Output
    receiver: str
    next_number: int
    attempt: int
    entries: deque[Entry] = field(default_factory=deque)
    """The oldest first: so many are kept, then so many published, and the rest wait."""
    kept: int = 0
    published: int = 0
    parked_bytes: int = 0
    silence: int = 0
    """Beats since a receipt last settled anything."""
    asks_at: int = 2
    must_ask: bool = False
    must_repeat: bool = False
    is_behind: bool = False
    """Its receiver has missed more than is sent again at once, and would drop anything new."""
    is_refused: bool = False
    """It waits for room in its receiver's mailbox."""
    is_unroutable: bool = False


class Rows:
    """Saves and deletes the rows of one host."""

    def __init__(self, read: Callable[[str, str], bytes]) -> None:
        self._read = read
        self._last_key = 0
        self._open: dict[Output, Row] = {}
        self._worn: dict[Row, None] = {}
        """Rows that are saved with parcels that have been settled since."""

    def restore(self, sender: Output, saved: Saved) -> Iterator[tuple[Row, Parcel]]:
        """Within each lane, in order."""
        for kind in ("k:", "o:"):
            for number in sorted(int(key[2:]) for key in saved if key.startswith(kind)):
                self._last_key = max(self._last_key, number)
                row = Row(sender, f"{kind}{number}", {})
                yield from ((row, parcel) for parcel in load_parcels(saved[row.key]))

    def next_row(self, sender: Output) -> Row:
        """The one that the next commit saves."""
        if not (row := self._open.get(sender)):
            self._last_key += 1
            row = self._open[sender] = Row(sender, f"o:{self._last_key}", {})
        return row

    def save_new(self) -> None:
        for row in self._open.values():
            row.sender.save(row.key, save_parcels(list(row.parcels.values())))
        self._open.clear()

    def remove(self, entry: Entry) -> None:
        """Until `rewrite`, a restart may send it again."""
        row = entry.row
        row.parcels.pop(entry, None)
        if row.parcels:
            self._worn[row] = None
        else:
            self._worn.pop(row, None)
            row.sender.save(row.key, None)

    def rewrite(self) -> None:
        for row in self._worn:
            row.sender.save(row.key, save_parcels(list(row.parcels.values())))
        self._worn.clear()

    def data(self, entry: Entry) -> bytes:
        """That of a parked one can be read only once a commit has saved it."""
        if not entry.is_parked:
            return entry.row.parcels[entry].data
        return load_parcels(self._read(entry.row.sender.name, entry.row.key))[0].data

    def park(self, lane: Lane, before: float) -> int:
        """Park what the lane has kept since `before`. Returns how many bytes that frees. Call `rewrite` afterwards."""
        entries = lane.entries
        later = [entries.pop() for _ in range(len(entries) - lane.kept)]
        while entries and entries[-1].since > before and not entries[-1].is_parked:
            later.append(entries.pop())
        due: list[Entry] = []
        while entries and not entries[-1].is_parked:
            due.append(entries.pop())
        runs = list(_runs(due[::-1]))
        entries.extend(chain([self._park(run) for run in runs], reversed(later)))
        lane.kept -= len(due) - len(runs)
        lane.parked_bytes += (freed := sum(entry.size for entry in due))
        return freed

    def _park(self, run: list[Entry]) -> Entry:
        lane, stream, first = run[0].lane, run[0].stream, run[0].first
        count, size = sum(entry.count for entry in run), sum(entry.size for entry in run)
        parcel = Parcel(lane.receiver, stream, first, count, SEPARATOR.join([self.data(entry) for entry in run]))
        for entry in run:
            self.remove(entry)
        self._last_key += 1
        row = Row(lane.sender, f"k:{self._last_key}", {})
        lane.sender.save(row.key, save_parcels([parcel]))
        return Entry(lane, row, stream, first, count, size, run[-1].since, may_have_arrived=True)


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    run: list[Entry] = []
    size = 0
    for entry in entries:
        if run and (size + entry.size > BATCH_BYTES or not entry.follows(run[-1])):
            yield run
            run, size = [], 0
        run.append(entry)
        size += entry.size
    if run:
        yield run
