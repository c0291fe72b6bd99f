"""What an agent has saved and the broker has not yet confirmed, as numbered parcels.

A receiver takes a parcel only if it has had all the numbers before it, or the parcel says that those are
settled: confirmed, or given up. So after a hole in the numbers (a parcel that the broker refused, or a new
start) nothing is published to that receiver until all before the hole is settled.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from parlons.masking import join_masked
from parlons.runtime.seam import Mail
from parlons_protocols import VISITOR_PREFIX, check_name
from parlons_protocols.wire import VERSION, batches, numbered_body

from .link import Publication, Verdict
from .state import Row, StateFile
from .topology import ASIDE, TRACE

MOST_MESSAGES = 10_000
MOST_BYTES = 16 * 2**20
_SEPARATOR = b",\n"
"""Compact JSON holds no line break, so a parcel can be taken apart again."""


@dataclass(slots=True, eq=False)
class Parcel:
    id: int
    receiver: str
    first: int
    count: int
    data: bytes
    duties: int = 2
    """Reaching its receiver, and reaching the trace."""
    verdict: Verdict | None = None
    may_have_arrived: bool = False


@dataclass(slots=True)
class _Lane:
    """The unsettled parcels for one receiver."""

    next_number: int
    published: deque[Parcel] = field(default_factory=deque)
    waiting: deque[Parcel] = field(default_factory=deque)


class Outbox:
    def __init__(self, name: str, state: StateFile, bounce: Callable[[bytes, str, Verdict, bool], None]) -> None:
        self._name, self._stream, self._bounce = name, state.stream, bounce
        self._first_number = self._first_for_visitors = state.first_number
        self._lanes: dict[str, _Lane] = {}
        self._untraced: list[Parcel] = []
        self._tracing: dict[int, Parcel] = {}
        self._last_id = self._count = self._bytes = 0
        self.to_publish: list[Publication] = []
        self.done: list[int] = []
        """Parcels that the state file can forget."""
        self.on_verdict: Callable[[], None] = lambda: None
        self.add(state.outbox(), may_have_arrived=True)

    @property
    def full(self) -> bool:
        return self._count > MOST_MESSAGES or self._bytes > MOST_BYTES

    @property
    def count(self) -> int:
        return self._count

    def pack(self, mail: Mail, events: list[bytes], aside: list[bytes]) -> list[Row]:
        """Number what is to be sent. Save these rows, and only then `add` them."""
        by_receiver: dict[str, list[bytes]] = {}
        for receiver, data in mail:
            by_receiver.setdefault(receiver, []).append(data)
        rows = []
        for receiver, messages in by_receiver.items():
            # The key of a name that no agent can have is not TRACE or ASIDE, and routes nowhere.
            receiver = receiver if receiver in self._lanes or _can_be_a_name(receiver) else "?"
            lane = self._lane(receiver)
            for batch in batches(messages):
                rows.append(self._row(receiver, lane.next_number, batch))
                lane.next_number += len(batch)
        rows += [self._row(TRACE, 0, batch) for batch in batches(events, 1000)] if events else ()
        rows += [self._row(ASIDE, 0, [entry]) for entry in aside] if aside else ()
        return rows

    def _row(self, receiver: str, first: int, batch: list[bytes]) -> Row:
        self._last_id += 1
        return self._last_id, receiver, first, len(batch), _SEPARATOR.join(batch)

    def _lane(self, receiver: str) -> _Lane:
        if not (lane := self._lanes.get(receiver)):
            first = self._first_for_visitors if receiver.startswith(VISITOR_PREFIX) else self._first_number
            lane = self._lanes[receiver] = _Lane(first)
        return lane

    def forget_visitor(self, name: str) -> bool:
        """False while mail for it is unsettled. Should it still be there, its next numbers are above all it had."""
        if lane := self._lanes.get(name):
            if lane.published or lane.waiting:
                return False
            self._first_for_visitors = max(self._first_for_visitors, self._lanes.pop(name).next_number)
        return True

    def add(self, rows: list[Row], may_have_arrived: bool = False) -> None:
        for row in rows:
            parcel = Parcel(*row, may_have_arrived=may_have_arrived)
            self._last_id = max(self._last_id, parcel.id)
            self._count += parcel.count
            self._bytes += len(parcel.data)
            if parcel.receiver in (TRACE, ASIDE):
                parcel.duties = 1
            if parcel.receiver != ASIDE:
                self._untraced.append(parcel)
            if parcel.receiver != TRACE:
                lane = self._lane(parcel.receiver)
                lane.waiting.append(parcel)
                self._advance(lane)

    def _advance(self, lane: _Lane) -> None:
        published, waiting = lane.published, lane.waiting
        while waiting:
            parcel = waiting[0]
            if published and (published[0].verdict or parcel.first != published[-1].first + published[-1].count):
                return
            published.append(waiting.popleft())
            body = parcel.data
            if parcel.receiver != ASIDE:
                body = numbered_body(self._stream, parcel.first, published[0].first - 1, body)
            self.to_publish.append((f"{self._name}.{parcel.receiver}", body, partial(self._judged, lane, parcel)))

    def _judged(self, lane: _Lane, parcel: Parcel, verdict: Verdict) -> None:
        parcel.verdict, published = verdict, lane.published
        while published and published[0].verdict == "accepted":
            self._discharge(published.popleft())
        if published and published[0].verdict and all(later.verdict for later in reversed(published)):
            while published and (refusal := published[0].verdict) and refusal != "accepted":
                refused = published.popleft()
                for data in refused.data.split(_SEPARATOR) if refused.receiver != ASIDE else ():
                    self._bounce(data, refused.receiver, refusal, refused.may_have_arrived)
                self._discharge(refused)
            self._start_over(lane)  # the receiver drops what came after the hole
        self._advance(lane)
        self.on_verdict()

    def _start_over(self, lane: _Lane) -> None:
        for parcel in lane.published:
            parcel.may_have_arrived |= parcel.verdict in (None, "accepted")
            parcel.verdict = None
        lane.waiting.extendleft(reversed(lane.published))
        lane.published.clear()

    def reconnected(self) -> None:
        """No verdict on what was published will come any more: send it again, from the oldest."""
        self.to_publish = []
        for lane in self._lanes.values():
            self._start_over(lane)
            self._advance(lane)
        self._untraced[:0] = self._tracing.values()
        self._tracing.clear()

    def trace(self) -> None:
        """Publish a copy of what is new to the trace, in few bodies."""
        untraced, self._untraced = self._untraced, []
        position = 0
        for batch in batches((parcel.data for parcel in untraced), len(untraced)):
            parcels = untraced[position : (position := position + len(batch))]
            self._tracing.update((parcel.id, parcel) for parcel in parcels)
            messages = join_masked([parcel.data for parcel in parcels if parcel.receiver != TRACE])
            events = join_masked([parcel.data for parcel in parcels if parcel.receiver == TRACE])
            body = b"%d\0%b\0%b" % (VERSION, messages, events)
            self.to_publish.append((f"{self._name}.{TRACE}", body, partial(self._traced, parcels)))

    def _traced(self, parcels: Iterable[Parcel], verdict: Verdict) -> None:
        for parcel in parcels:
            del self._tracing[parcel.id]
            if verdict == "full":
                self._untraced.append(parcel)
            else:
                self._discharge(parcel)
        self.on_verdict()

    def _discharge(self, parcel: Parcel) -> None:
        parcel.duties -= 1
        if not parcel.duties:
            self._count -= parcel.count
            self._bytes -= len(parcel.data)
            self.done.append(parcel.id)


def read_trace_body(body: bytes) -> tuple[bytes, bytes]:
    """The two JSON arrays, of messages and of events. Raises ValueError."""
    version, messages, events = body.split(b"\0")
    if version != b"%d" % VERSION:
        raise ValueError(f"its version is not {VERSION}")
    return messages, events


def _can_be_a_name(receiver: str) -> bool:
    try:
        return bool(check_name(receiver))
    except ValueError:
        return False
