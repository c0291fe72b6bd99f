"""Mail that a host has saved and its transport has not yet accepted, as numbered parcels.

A parcel is saved with its sender, under "o:NUMBER", and is published only after a commit. A receiver drops a parcel
that has overtaken unsettled ones (see `numbering`). So after a hole in the numbers, which a refusal or a restart
leaves, nothing more is published to that receiver until all before the hole is settled.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from parlons.actor.turn import Output
from parlons.ports import ASIDE, TRACE, Publication, Saved, Verdict
from parlons_protocols.envelope import Envelope, from_bytes
from parlons_protocols.wire import BATCH_BYTES, SEPARATOR, TRACE_VERSION, VERSION, Parcel, batches, numbered_body

MOST_MESSAGES = 10_000
MOST_BYTES = 16 * 2**20


@dataclass(slots=True, eq=False)
class _Entry:
    parcel: Parcel
    keys: list[str]
    """One, unless trace records of several commits have been joined."""
    verdict: Verdict | None = None
    may_have_arrived: bool = False


@dataclass(slots=True, eq=False)
class _Lane:
    """The unsettled parcels from one sender to one receiver."""

    sender: Output
    receiver: str
    next_number: int
    published: deque[_Entry] = field(default_factory=deque)
    waiting: deque[_Entry] = field(default_factory=deque)


class Outbox:
    def __init__(self, stream: str, bounce: Callable[[Envelope, Verdict, bool], None]) -> None:
        """`bounce` gets a message that was refused, and whether a copy that was sent earlier may have arrived."""
        self._stream = stream
        self._bounce = bounce
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._ready: dict[_Lane, None] = {}
        self._last_number = self._last_key = 0
        self._messages = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._messages > MOST_MESSAGES or self._bytes > MOST_BYTES

    def senders(self) -> list[str]:
        """Those who have anything unsettled."""
        return list({sender: None for sender, _ in self._lanes})

    def restore(self, sender: Output, saved: Saved) -> None:
        for number in sorted(int(key[2:]) for key in saved if key.startswith("o:")):
            self._last_key = max(self._last_key, number)
            parcel = Parcel.from_bytes(saved[f"o:{number}"])
            self._queue(self._lane(sender, parcel.receiver), _Entry(parcel, [f"o:{number}"], may_have_arrived=True))

    def forget(self, sender: str) -> None:
        """It has left this host, and its parcels go with its state."""
        for key in [key for key in self._lanes if key[0] == sender]:
            lane = self._lanes.pop(key)
            self._ready.pop(lane, None)
            for entry in (*lane.published, *lane.waiting):
                self._count(entry.parcel, -1)

    def add(self, sender: Output, receiver: str, items: Iterable[bytes], per_body: int) -> None:
        """Number these, and have them saved. One that was set aside travels as it is."""
        lane = self._lane(sender, receiver)
        for batch in batches(items, per_body):
            stream = None if receiver == ASIDE else self._stream
            parcel = Parcel(receiver, stream, lane.next_number, len(batch), SEPARATOR.join(batch))
            lane.next_number += len(batch)
            self._last_number = max(self._last_number, lane.next_number - 1)
            self._last_key += 1
            sender.save(key := f"o:{self._last_key}", parcel.to_bytes())
            self._queue(lane, _Entry(parcel, [key]))

    def _lane(self, sender: Output, receiver: str) -> _Lane:
        # A lane lasts only while it has parcels. The next one numbers above all that have been used.
        if not (lane := self._lanes.get((sender.name, receiver))):
            lane = self._lanes[sender.name, receiver] = _Lane(sender, receiver, self._last_number + 1)
        return lane

    def _queue(self, lane: _Lane, entry: _Entry) -> None:
        last = lane.waiting[-1] if lane.waiting and lane.receiver == TRACE else None
        if last and entry.parcel.follows(last.parcel) and len(last.parcel.data) < BATCH_BYTES:
            self._count(last.parcel, -1)
            last.parcel = last.parcel.joined(entry.parcel)
            last.keys += entry.keys
            self._count(last.parcel, 1)
        else:
            lane.waiting.append(entry)
            self._count(entry.parcel, 1)
        self._ready[lane] = None

    def _count(self, parcel: Parcel, sign: int) -> None:
        self._messages += sign * parcel.count if parcel.receiver != TRACE else 0
        self._bytes += sign * len(parcel.data)

    def take_publications(self, with_trace: bool) -> list[Publication]:
        """Call it only straight after a commit, which holds these parcels and the fate of those before them."""
        publications = []
        for lane in [lane for lane in self._ready if with_trace or lane.receiver != TRACE]:
            del self._ready[lane]
            published, waiting = lane.published, lane.waiting
            while waiting and (not published or _may_follow(waiting[0], published)):
                published.append(entry := waiting.popleft())
                body = _body(entry.parcel, settled=published[0].parcel.first - 1)
                on_verdict = partial(self._judged, lane, entry)
                publications.append(Publication(lane.sender.name, lane.receiver, body, on_verdict))
        return publications

    def _judged(self, lane: _Lane, entry: _Entry, verdict: Verdict) -> None:
        if self._lanes.get((lane.sender.name, lane.receiver)) is not lane:
            return
        entry.verdict = verdict
        was_full, published = self.is_full, lane.published
        while published and published[0].verdict == "accepted":
            self._settle(lane, published.popleft())
        if published and all(later.verdict for later in reversed(published)):
            is_kept = ("accepted", "full") if lane.receiver == TRACE else ("accepted",)
            while published and published[0].verdict not in is_kept:
                self._give_up(lane, published.popleft())
            self._start_over(lane)  # the receiver drops what came after the hole
        if lane.waiting:
            self._ready[lane] = None
        elif not published:
            del self._lanes[lane.sender.name, lane.receiver]
        if (lane.waiting and lane.receiver != TRACE) or (was_full and not self.is_full):
            lane.sender.turn.hurry()
        lane.sender.turn.wake()

    def _give_up(self, lane: _Lane, entry: _Entry) -> None:
        assert entry.verdict
        for data in entry.parcel.data.split(SEPARATOR) if lane.receiver not in (TRACE, ASIDE) else ():
            self._bounce(from_bytes(data), entry.verdict, entry.may_have_arrived)
        self._settle(lane, entry)

    def _settle(self, lane: _Lane, entry: _Entry) -> None:
        self._count(entry.parcel, -1)
        for key in entry.keys:
            lane.sender.save(key, None)

    def _start_over(self, lane: _Lane) -> None:
        for entry in lane.published:
            entry.may_have_arrived |= entry.verdict in (None, "accepted")
            entry.verdict = None
        lane.waiting.extendleft(reversed(lane.published))
        lane.published.clear()

    def reconnected(self) -> None:
        """No verdict on what was published will come any more: send it again, from the oldest."""
        for lane in self._lanes.values():
            self._start_over(lane)
            self._ready[lane] = None


def _may_follow(entry: _Entry, published: deque[_Entry]) -> bool:
    was_refused = published[0].verdict is not None
    return not was_refused and entry.parcel.follows(published[-1].parcel)


def _body(parcel: Parcel, settled: int) -> bytes:
    if parcel.stream is None:
        return parcel.data
    version = TRACE_VERSION if parcel.receiver == TRACE else VERSION
    return numbered_body(parcel.stream, parcel.first, settled, parcel.data, version)
