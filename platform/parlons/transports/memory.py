"""A broker in memory, and what can go wrong on the way to it: duplication, delay and partitions."""

import asyncio
import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from parlons.ports import ASIDE, LIFE, MAILBOX_BYTES, PREFETCH, TRACE, Arrival, Listener, Publication, Verdict
from parlons_protocols.wire import MESSAGES_PER_BODY


class _Body(NamedTuple):
    sender: str
    receiver: str
    data: bytes
    note: bytes
    is_redelivered: bool = False


@dataclass(slots=True)
class _Mailbox:
    waiting: deque[_Body] = field(default_factory=deque)
    size: int = 0
    unacknowledged: dict[int, _Body] = field(default_factory=dict)


class Wire:
    def __init__(self, chance: Random, duplicate: float, delay: tuple[float, float], mailbox_limit: int) -> None:
        self._chance = chance
        self._duplicate = duplicate
        self._delay = delay
        self._limit = mailbox_limit
        self._loop = asyncio.get_running_loop()
        self._context = Context()
        self.is_admitted: Callable[[str], bool] = bool
        self.marks: dict[str, bytes] = {}
        self.groups: dict[str, Sequence[str]] = {}
        """By address. What is sent to one goes to its first member's mailbox."""
        self.on_leases: Callable[[Collection[str]], None] = lambda names: None
        self.readers: dict[str, Link] = {}
        self.partitions: list[frozenset[str]] = []
        self._mailboxes: dict[str, _Mailbox] = {}
        self._tags = itertools.count(1)
        self._holders: dict[int, str] = {}
        self._delayed: dict[tuple[str, str], deque[_Body]] = {}
        self._held: list[tuple[str, _Body]] = []

    def accept(self, publication: Publication) -> Verdict:
        sender, to, data, on_verdict, note = publication
        if to == LIFE:
            self.marks[sender] = data
        if to in (LIFE, ASIDE):  # the trace tells what was set aside, and no later time could send it again
            return "accepted"
        receiver, body = self._first_of(to), _Body(sender, to, data, note)
        if to == TRACE:
            self._put(TRACE, body)
            return "accepted"
        if not self.is_admitted(receiver):
            return "unroutable"
        mailbox = self._mailbox(receiver)
        if on_verdict and (len(mailbox.waiting) >= self._limit or mailbox.size > MAILBOX_BYTES):
            return "full"
        if not on_verdict and receiver not in self.readers:
            return "accepted"
        for _ in range(2 if self._duplicate and self._chance.random() < self._duplicate else 1):
            if self._delay[1]:
                # Each timer releases the oldest body of the pair, which keeps the order.
                self._delayed.setdefault((sender, receiver), deque()).append(body)
                self._loop.call_later(self._chance.uniform(*self._delay), self._release, sender, receiver)
            else:
                self._put(receiver, body)
        return "accepted"

    def _first_of(self, name: str) -> str:
        return self.groups[name][0] if name in self.groups else name

    def copy_data(self) -> Callable[[], None]:
        """Returns a way to put the mailboxes and the marks back to what they are now, with no word to anyone."""
        marks = dict(self.marks)
        bodies = {name: [*it.unacknowledged.values(), *it.waiting] for name, it in self._mailboxes.items()}

        def put_back() -> None:
            self.marks.clear()
            self.marks.update(marks)
            self._holders.clear()
            self._mailboxes.clear()
            for name, some in bodies.items():
                self._mailboxes[name] = _Mailbox(deque(some), sum(len(body.data) for body in some))
                self.soon(self._deliver, name)

        return put_back

    def _mailbox(self, name: str) -> _Mailbox:
        return self._mailboxes.get(name) or self._mailboxes.setdefault(name, _Mailbox())

    def _release(self, sender: str, receiver: str) -> None:
        bodies = self._delayed[sender, receiver]
        self._put(receiver, bodies.popleft())
        if not bodies:
            del self._delayed[sender, receiver]

    def _put(self, receiver: str, body: _Body) -> None:
        if receiver != TRACE and self.separates(self._first_of(body.sender), receiver):
            self._held.append((receiver, body))
            return
        mailbox = self._mailbox(receiver)
        mailbox.waiting.append(body)
        mailbox.size += len(body.data)
        self.soon(self._deliver, receiver)

    def _deliver(self, name: str) -> None:
        mailbox = self._mailbox(name)
        while mailbox.waiting and len(mailbox.unacknowledged) < PREFETCH and (reader := self.readers.get(name)):
            body, tag = mailbox.waiting.popleft(), next(self._tags)
            mailbox.size -= len(body.data)
            mailbox.unacknowledged[tag] = body
            self._holders[tag] = name
            reader.listener.arrived(Arrival(body.sender, body.receiver, body.data, tag, body.is_redelivered, body.note))

    def acknowledge(self, tag: int) -> None:
        if name := self._holders.pop(tag, None):
            mailbox = self._mailboxes[name]
            del mailbox.unacknowledged[tag]
            if mailbox.waiting:
                self.soon(self._deliver, name)

    def attach(self, names: Collection[str], reader: "Link") -> None:
        for name in names:
            self.readers[name] = reader
            if name in self._mailboxes:
                self.soon(self._deliver, name)

    def detach(self, names: Collection[str]) -> None:
        """What their reader has not acknowledged waits for the next one."""
        for name in names:
            self.readers.pop(name, None)
            mailbox = self._mailbox(name)
            while mailbox.unacknowledged:
                tag, body = mailbox.unacknowledged.popitem()
                del self._holders[tag]
                mailbox.waiting.appendleft(body._replace(is_redelivered=True))
                mailbox.size += len(body.data)

    def separates(self, one: str, other: str) -> bool:
        return any((one in side) != (other in side) for side in self.partitions)

    def heal(self, side: Collection[str] | None) -> None:
        if side is None:
            self.partitions.clear()
        elif frozenset(side) in self.partitions:
            self.partitions.remove(frozenset(side))
        held, self._held = self._held, []
        for receiver, body in held:
            self._put(receiver, body)

    def delayed(self) -> int:
        return sum(map(len, self._delayed.values()))

    def undelivered(self) -> Counter[str]:
        """By receiver, the bodies that are delayed, behind a partition or in a mailbox."""
        counts = Counter(receiver for receiver, _ in self._held)
        counts.update(receiver for (_, receiver), bodies in self._delayed.items() for _ in bodies)
        return counts + Counter({name: len(mailbox.waiting) for name, mailbox in self._mailboxes.items()})

    def soon(self, callback: Callable[..., object], *args: object) -> None:
        self._loop.call_soon(callback, *args, context=self._context)


class Link:
    """One host's transport."""

    listener: Listener

    def __init__(self, wire: Wire, messages_per_body: int = MESSAGES_PER_BODY) -> None:
        self._wire = wire
        self.messages_per_body = messages_per_body
        self.marks = wire.marks

    def listen(self, listener: Listener) -> None:
        self.listener = listener

    def publish(self, publications: Sequence[Publication]) -> None:
        self._wire.soon(self._carry, publications)

    def _carry(self, publications: Sequence[Publication]) -> None:
        for publication in publications:
            verdict = self._wire.accept(publication)
            if publication.on_verdict:
                publication.on_verdict(verdict)

    def acknowledge(self, tags: Sequence[int]) -> None:
        for tag in tags:
            self._wire.acknowledge(tag)

    def renew(self, names: Collection[str]) -> None:
        self._wire.on_leases(names)
