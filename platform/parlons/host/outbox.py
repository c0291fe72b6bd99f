"""Mail that a host has saved and that its receivers do not have yet, as numbered parcels.

A parcel is published only after a commit, and is held until its receiver's receipt comes, since a broker may lose what
it has accepted. A receiver that misses one drops those after it, and asks for all again. If no receipt comes, the
sender asks how far the receiver is. So nothing is sent twice to one that never answers, such as an outside agent.

Such an agent goes by the numbers alone. So after a hole in them, which a refusal or a restart leaves, nothing more is
published to a receiver until the broker has accepted all before the hole.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from functools import partial
from typing import Any

from parlons.actor.turn import Output
from parlons.ports import ASIDE, MAILBOX_BYTES, TRACE, Publication, Saved, Verdict
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.bundles import Part, Receipt
from parlons_protocols.envelope import Envelope, from_bytes
from parlons_protocols.groups import is_group_address
from parlons_protocols.wire import MESSAGES_PER_BODY, SEPARATOR, Parcel, batches

from .lanes import Entry, Lane, Row, Rows
from .peers import Outgoing, Peers

MOST_MESSAGES = 10_000
MOST_BYTES = 16 * 2**20
BEAT = 1.0
"""Seconds between two looks at what is kept."""
REPEATED_AT_ONCE = 4 * 2**20
_KEPT_FOR_A_STRANGER = 2**20
"""Bytes, beyond all of the last minute."""
_MINUTE, _LONGEST_SILENCE = 60, 600


class Outbox:
    def __init__(
        self, stream: str, rows: Rows, peers: Peers, bounce: Callable[[Envelope, Verdict, bool], None], keeps: bool
    ) -> None:
        """`bounce` gets a message that was refused, and whether a copy that was sent earlier may have arrived.

        Unless it `keeps`, it takes the transport's word, and asks for no receipt.
        """
        self._stream = stream
        self._rows = rows
        self._peers = peers
        self._bounce = bounce
        self._attempts = itertools.count(1) if keeps else itertools.repeat(0)
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._ready: dict[Lane, None] = {}
        self._ready_traces: dict[Lane, None] = {}
        self._watched: dict[Lane, None] = {}
        self._beat: asyncio.TimerHandle | None = None
        self.asks_for_ever = True
        self._last_number = self._messages = self._bytes = self._kept_in_memory = 0

    @property
    def is_full(self) -> bool:
        """What the broker has accepted does not count, so that a receiver that is down holds up no one."""
        return self._messages > MOST_MESSAGES or self._bytes > MOST_BYTES

    def senders(self) -> list[str]:
        """Those who have anything that the broker has not accepted."""
        return list({lane.sender.name: None for lane in self._lanes.values() if len(lane.entries) > lane.kept})

    def awaited(self) -> set[str]:
        """The agents to whom mail is on its way, as far as that can be known."""
        return {lane.receiver for lane in self._awaited_lanes()}

    def oldest(self) -> float:
        """For how many seconds the oldest such mail has been on its way."""
        return max((self._loop.time() - lane.entries[0].since for lane in self._awaited_lanes()), default=0.0)

    def _awaited_lanes(self) -> Iterable[Lane]:
        mail = (lane for lane in self._lanes.values() if lane.receiver not in (TRACE, ASIDE))
        return (lane for lane in mail if len(lane.entries) > lane.kept or self._peers.gives_receipts(lane.receiver))

    def expects_receipts(self) -> bool:
        """From those that have lately given one."""
        return any(lane.receiver in self._peers.heard and not lane.silence for lane in self._lanes.values())

    # Its senders

    def restore(self, sender: Output, saved: Saved) -> None:
        for row, parcel in self._rows.restore(sender, saved):
            lane = self._lane(sender, parcel.receiver)
            if row.key.startswith("o:"):
                self._queue(lane, row, parcel).may_have_arrived = True
                continue
            entry = Entry(lane, row, parcel.stream, parcel.first, parcel.count, len(parcel.data), self._loop.time())
            lane.entries.append(entry)
            lane.kept += 1
            lane.parked_bytes += entry.size
            self._ask(lane)

    def forget(self, sender: str) -> None:
        """It has left this host, and its parcels go with its state."""
        self._let_go([lane for lane in self._lanes.values() if lane.sender.name == sender])

    def close(self) -> None:
        self._let_go(list(self._lanes.values()))

    def _let_go(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            self._drop(lane)
            for place, entry in enumerate(lane.entries):
                self._uncount(entry, is_kept=place < lane.kept)
                entry.is_settled = True

    def add(self, sender: Output, receiver: str, items: list[bytes], per_body: int, must_arrive: bool = False) -> None:
        """Number these. One that was set aside travels as it is. The commit must then call `Rows.save_new`."""
        lane = self._lanes.get((sender.name, receiver)) or self._lane(sender, receiver)
        row, stream = self._rows.next_row(sender), None if receiver == ASIDE else self._stream
        if len(items) > 1 and not self._peers.takes_bundles(receiver):
            per_body = min(per_body, MESSAGES_PER_BODY)
        for batch in batches(items, per_body) if len(items) > 1 else (items,):
            self._queue(
                lane, row, Parcel(receiver, stream, lane.next_number, len(batch), SEPARATOR.join(batch), must_arrive)
            )
            lane.next_number += len(batch)
        if lane.next_number > self._last_number:
            self._last_number = lane.next_number - 1

    def _lane(self, sender: Output, receiver: str) -> Lane:
        # A lane lasts only while it has parcels. The next one numbers above all that have been used.
        if not (lane := self._lanes.get((sender.name, receiver))):
            lane = Lane(sender, receiver, self._last_number + 1, next(self._attempts))
            self._lanes[sender.name, receiver] = lane
        return lane

    def _queue(self, lane: Lane, row: Row, parcel: Parcel) -> Entry:
        entry = Entry(lane, row, parcel.stream, parcel.first, parcel.count, len(parcel.data), self._loop.time())
        row.parcels[entry] = parcel
        lane.entries.append(entry)
        self._bytes += entry.size
        if lane.receiver == TRACE:
            self._ready_traces[lane] = None
        else:
            self._messages += entry.count
            self._ready[lane] = None
        return entry

    def _uncount(self, entry: Entry, is_kept: bool) -> None:
        if not is_kept:
            self._bytes -= entry.size
            self._messages -= entry.count if entry.lane.receiver != TRACE else 0
        elif entry.row.parcels:
            self._kept_in_memory -= entry.size
        else:
            entry.lane.parked_bytes -= entry.size

    def _settle(self, lane: Lane, place: int = 0) -> None:
        entry = lane.entries[place]
        del lane.entries[place]
        self._uncount(entry, is_kept=place < lane.kept)
        if place < lane.kept:
            lane.kept -= 1
            lane.is_behind &= lane.kept > 0
        elif lane.published:
            lane.published -= 1
        entry.is_settled = True
        self._rows.remove(entry)
        if not lane.entries:
            self._drop(lane)

    def _drop(self, lane: Lane) -> None:
        del self._lanes[lane.sender.name, lane.receiver]
        for lanes in (self._ready, self._ready_traces, self._watched):
            lanes.pop(lane, None)

    def _make_ready(self, lane: Lane) -> None:
        if lane.receiver == TRACE:
            self._ready_traces[lane] = None
            lane.sender.turn.wake()
        else:
            self._ready[lane] = None
            lane.sender.turn.hurry()

    # Publishing

    def take_publications(
        self, with_trace: bool, receipts: Mapping[str, list[Receipt]], per_body: int
    ) -> list[Publication]:
        """Call it only straight after a commit, which holds these parcels and the fate of those before them."""
        lanes, self._ready = self._ready, {}
        if with_trace:
            lanes, self._ready_traces = lanes | self._ready_traces, {}
        parts: list[Outgoing] = []
        unnumbered = []
        for lane in lanes:
            if lane.must_ask or lane.must_repeat or lane.is_unroutable:
                parts += self._make_up_for_silence(lane)
            entries, place = lane.entries, lane.kept + lane.published
            while place < len(entries) and not (lane.is_behind or lane.is_refused):
                entry = entries[place]
                if lane.published and (entries[lane.kept].verdict or not entry.follows(entries[place - 1])):
                    break
                lane.published += 1
                if entry.stream:
                    parts.append(self._outgoing(entry, entries[place - 1] if place else None, entry))
                else:
                    judged = partial(self._judged, lane.receiver, [entry])
                    unnumbered.append(Publication(lane.sender.name, lane.receiver, self._rows.data(entry), judged))
                place += 1
        return unnumbered + self._peers.pack(parts, receipts, per_body, self._judged)

    def _outgoing(self, entry: Entry, before: Entry | None, about: Entry | None) -> Outgoing:
        lane = entry.lane
        assert entry.stream
        after = (before.stream, before.first + before.count - 1) if before and before.stream else None
        part = Part(lane.sender.name, lane.receiver, entry.stream, entry.first, entry.count, after, lane.attempt)
        return part, self._rows.data(entry), (lane.entries[lane.kept] if about else entry).first - 1, about

    def _judged(self, to: str, subjects: list[Any], verdict: Verdict) -> None:
        was_full = self.is_full
        if verdict == "unroutable" and is_group_address(to):
            self._peers.forget_group(to)
            verdict = "regrouped"
        turn = None
        for it in subjects:
            if type(it) is Entry and not it.is_settled:
                it.verdict = "accepted" if verdict == "full" and self._cannot_take_back(it) else verdict
                self._go_on(it.lane)
                turn = it.lane.sender.turn
            elif type(it) is Lane and it in self._watched:  # it had asked
                it.is_unroutable = verdict == "unroutable" and it.silence > _MINUTE
                if it.is_unroutable or verdict == "regrouped":
                    self._ask(it)
        if self._kept_in_memory > MOST_BYTES / 2:
            self.park()
        if turn and was_full and not self.is_full:
            turn.hurry()

    def _cannot_take_back(self, entry: Entry) -> bool:
        """An earlier copy could still be handled after later mail. So it is kept, and its receiver asks for it."""
        lane = entry.lane
        is_numbered = bool(lane.attempt and entry.stream)
        return entry.may_have_arrived and is_numbered and self._peers.gives_receipts(lane.receiver)

    def _go_on(self, lane: Lane) -> None:
        """After a verdict or a receipt."""
        entries = lane.entries
        while lane.published and (entry := entries[lane.kept]).verdict == "accepted":
            if lane.attempt and entry.stream:
                self._uncount(entry, is_kept=False)
                self._kept_in_memory += entry.size
                lane.published -= 1
                lane.kept += 1
                if lane not in self._watched:
                    self._watch(lane)
            else:
                self._settle(lane, lane.kept)
        if lane.published and entries[lane.kept].verdict and all(it.verdict for it in _published(lane)):
            while lane.published and (refusal := entries[lane.kept].verdict) in ("full", "unroutable"):
                if refusal == "full" and entries[lane.kept].row.parcels[entries[lane.kept]].must_arrive:
                    lane.is_refused = True
                    self._watch(lane)
                    break
                self._give_up(lane, lane.kept, refusal)
            self._rows.rewrite()
            self._start_over(lane)  # the receiver drops what came after the hole
        if len(entries) > lane.kept + lane.published:
            self._make_ready(lane)

    def _give_up(self, lane: Lane, place: int, verdict: Verdict) -> None:
        entry = lane.entries[place]
        for data in self._rows.data(entry).split(SEPARATOR) if lane.receiver not in (TRACE, ASIDE) else ():
            self._bounce(from_bytes(data), verdict, entry.may_have_arrived or place < lane.kept)
        self._settle(lane, place)

    def _start_over(self, lane: Lane) -> None:
        for entry in _published(lane):
            entry.may_have_arrived |= entry.verdict in (None, "accepted")
            entry.verdict = None
        lane.published = 0
        lane.attempt = next(self._attempts)

    def reconnected(self) -> None:
        """No verdict on what was published will come any more, and what was accepted may be lost."""
        for lane in self._lanes.values():
            self._start_over(lane)
        self.ask_all()

    def ask_all(self) -> None:
        """Ask each receiver how far it is, without waiting for a silence."""
        for lane in self._lanes.values():
            lane.silence, lane.asks_at, lane.is_behind = 0, 2, False
            self._ask(lane)

    # Receipts

    def take_receipt(self, receipt: Receipt) -> None:
        if not (lane := self._lanes.get((receipt.sender, receipt.receiver))):
            return
        if receipt.failed_attempt:
            if receipt.failed_attempt == lane.attempt:
                lane.must_repeat = True
                self._make_ready(lane)
            return
        reached, was_full = 0, self.is_full
        for place, entry in enumerate(lane.entries, 1):
            if entry.stream == receipt.stream:
                if entry.first + entry.count - 1 > receipt.last:
                    break
                reached = place
        if not reached:
            return
        lane.silence, lane.asks_at = 0, 2
        for _ in range(reached):
            self._settle(lane)
        if len(lane.entries) > lane.kept:
            self._go_on(lane)
        if was_full and not self.is_full:
            lane.sender.turn.hurry()

    def _ask(self, lane: Lane) -> None:
        lane.must_ask = True
        self._watch(lane)
        self._make_ready(lane)

    def _make_up_for_silence(self, lane: Lane) -> list[Outgoing]:
        parts: list[Outgoing] = []
        while lane.is_unroutable and lane.kept:
            if self._peers.gives_receipts(lane.receiver) and not lane.receiver.startswith(VISITOR_PREFIX):
                self._give_up(lane, 0, "unroutable")
            else:
                self._settle(lane)
        if lane.must_repeat:
            lane.attempt = next(self._attempts)
            size, before = 0, None
            for entry in itertools.islice(lane.entries, lane.kept + lane.published):
                if size > REPEATED_AT_ONCE:
                    break
                if entry.stream:
                    parts.append(self._outgoing(entry, before, None))
                entry.may_have_arrived = True
                size += entry.size
                before = entry
            lane.is_behind = size > REPEATED_AT_ONCE and lane.kept > len(parts)
        if lane.kept and (lane.must_ask or lane.is_behind):
            last = lane.entries[lane.kept - 1]
            assert last.stream
            end = last.first + last.count - 1
            question = Part(lane.sender.name, lane.receiver, last.stream, end + 1, 0, (last.stream, end), lane.attempt)
            parts.append((question, b"", end, lane))
        lane.must_ask = lane.must_repeat = lane.is_unroutable = False
        return parts

    # What is kept

    def _watch(self, lane: Lane) -> None:
        self._watched[lane] = None
        if self._beat is None:
            self._beat = self._loop.call_later(BEAT, self._look_at_what_is_kept, context=Context())

    def _look_at_what_is_kept(self) -> None:
        self._beat = None
        self.park(self._loop.time() - BEAT)
        for lane in list(self._watched):
            lane.silence += 1
            is_asked = lane.receiver == TRACE or self._peers.gives_receipts(lane.receiver)
            if lane.is_refused:
                lane.is_refused = False
                self._make_ready(lane)
            if lane.silence >= lane.asks_at and is_asked:
                lane.asks_at += min(lane.silence // 2, _LONGEST_SILENCE)
                lane.is_behind = False  # a receiver that is down holds up no one
                self._ask(lane)
            elif not lane.kept or (lane.silence > _LONGEST_SILENCE and not (is_asked and self.asks_for_ever)):
                del self._watched[lane]
        if self._watched and self._beat is None:
            self._beat = self._loop.call_later(BEAT, self._look_at_what_is_kept, context=Context())

    def park(self, before: float = float("inf")) -> None:
        """Leave to the store all that has been kept since then."""
        a_minute_ago = self._loop.time() - _MINUTE
        for lane in list(self._watched):
            if freed := self._rows.park(lane, before):
                self._kept_in_memory -= freed
                # Past this, the broker alone has it. A mailbox cannot hold as much, so only the trace gets so far.
                most = 2 * MAILBOX_BYTES if self._peers.gives_receipts(lane.receiver) else _KEPT_FOR_A_STRANGER
                while lane.parked_bytes > most and lane.entries[0].since < a_minute_ago:
                    self._settle(lane)
        self._rows.rewrite()


def _published(lane: Lane) -> list[Entry]:
    return [lane.entries[lane.kept + offset] for offset in range(lane.published)]
