"""Mailboxes in memory, and what can go wrong between them: loss, duplication, delay and partitions."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from random import Random
from typing import Any

from parlons.declaring.variables import Changes
from parlons.errors import UsageError
from parlons.runtime.endpoint import Endpoint
from parlons.runtime.seam import MAILBOX_LIMIT, Mail, full_mailbox, no_mailbox
from parlons.trace.spool import Spool
from parlons_protocols import Message
from parlons_protocols.wire import encode

Letter = tuple[bytes, str, int]
"""An encoded message, its sender's stream and its number."""
_decode = Message.__pydantic_validator__.validate_json
_BACKLOG = 1000


@dataclass(frozen=True)
class Noise:
    loss: float = 0.0
    duplicate: float = 0.0
    delay: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def checked(cls, loss: Any, duplicate: Any, delay: Any) -> "Noise":
        """From a user's arguments. `delay` is a number, or the least and the most. Raises UsageError."""
        for name, share in (("loss", loss), ("duplicate", duplicate)):
            if not (isinstance(share, Real) and 0 <= float(share) <= 1):
                raise UsageError(f"{name} is a probability from 0 to 1, not {share!r}")
        bounds = delay if isinstance(delay, tuple | list) else (delay, delay)
        if len(bounds) != 2 or not all(isinstance(bound, Real) for bound in bounds):
            raise UsageError(f"delay is a number of seconds, or a pair such as (0.01, 0.05), not {delay!r}")
        least, most = map(float, bounds)
        if not 0 <= least <= most < float("inf"):
            raise UsageError(f"delay is MIN..MAX in seconds, with 0 <= MIN <= MAX, not {least}..{most}")
        return cls(float(loss), float(duplicate), (least, most))

    def __bool__(self) -> bool:
        return bool(self.loss or self.duplicate or self.delay[1])


class MemoryMailbox:
    """It outlives its agent's crashes, as the queue and the state file do with a broker."""

    __slots__ = ("endpoint", "full", "handled", "letters", "name", "network", "saved", "stream", "swamped")

    def __init__(self, name: str, network: "Network") -> None:
        self.name, self.stream, self.network = name, f"h:{name}", network
        self.endpoint: Endpoint | None = None
        self.saved: dict[str, Any] = {}
        self.letters: list[Letter] = []
        self.handled = 0
        self.full = False
        self.swamped: MemoryMailbox | None = None

    def load(self) -> Mapping[str, Any]:
        return dict(self.saved)

    def attach(self, endpoint: Endpoint) -> None:
        self.endpoint, self.handled = endpoint, 0
        for data, stream, number in self.letters:
            endpoint.deliver((_decode(data), stream, number, True))

    def put(self, letter: Letter) -> None:
        self.letters.append(letter)
        if self.endpoint:
            self.endpoint.deliver((_decode(letter[0]), letter[1], letter[2], False))

    def commit(self, changes: Changes, mail: Mail, events: list[bytes], taken: int) -> None:
        self.save(changes)
        if taken:
            # Acknowledgements lag, as they do with a broker: after a crash, handled messages come again.
            del self.letters[: self.handled]
            self.handled = taken
        self.network.carry(self, mail, events)

    def save(self, changes: Changes) -> None:
        self.saved.update(changes)
        if None in changes.values():
            for key in [key for key, value in changes.items() if value is None]:
                del self.saved[key]

    def set_aside(self, message: Message, reason: str) -> None:
        """The trace already holds the message, and a simulation has no later time at which to send it again."""

    async def room(self) -> None:
        receiver = self.swamped
        while receiver and receiver.endpoint and receiver.endpoint.open and len(receiver.letters) > _BACKLOG // 2:
            await asyncio.sleep(0)
        self.full = False


class Network:
    def __init__(
        self,
        seed: int,
        noise: Noise,
        spool: Spool,
        now: Callable[[], float],
        find: Callable[[str], MemoryMailbox | None],
        after_commit: Callable[[Endpoint], None],
    ) -> None:
        self.mailboxes: dict[str, MemoryMailbox] = {}
        self.noise, self._noisy, self._random = noise, bool(noise), Random(f"{seed}/network")
        self._spool, self._now, self._find, self._after_commit = spool, now, find, after_commit
        self.sent, self._notes = 0, itertools.count(1)
        self._under_way: dict[tuple[str, str], deque[Letter]] = {}
        self._held: list[tuple[str, MemoryMailbox, Letter]] = []
        self.partitions: list[frozenset[str]] = []

    def carry(self, sender: MemoryMailbox, mail: Mail, events: list[bytes]) -> None:
        spool, endpoint = self._spool, sender.endpoint
        assert endpoint
        if events:
            spool.add_events(events)
        for name, data in mail:
            spool.messages.append(data)
            spool.size += len(data)
            receiver = self.mailboxes.get(name) or self._find(name)
            if receiver is None:
                endpoint.bounce(_decode(data), no_mailbox(name, self.mailboxes), True)
                continue
            if len(receiver.letters) > _BACKLOG:
                if len(receiver.letters) - receiver.handled >= MAILBOX_LIMIT:
                    endpoint.bounce(_decode(data), full_mailbox(name), False)
                    continue
                sender.full, sender.swamped = True, receiver
            self.sent += 1
            letter = (data, sender.stream, self.sent)
            if self._noisy:
                self._carry_badly(sender.name, receiver, letter)
            elif self.partitions:
                self._arrive(sender.name, receiver, letter)
            else:
                receiver.put(letter)
        self._after_commit(endpoint)

    def _carry_badly(self, sender: str, receiver: MemoryMailbox, letter: Letter) -> None:
        if self._random.random() < self.noise.loss:
            self.note("lost", receiver.name, _decode(letter[0]))
            return
        for _ in range(2 if self._random.random() < self.noise.duplicate else 1):
            if self.noise.delay[1]:
                # Each timer releases the oldest message of the pair, which keeps the order.
                self._under_way.setdefault((sender, receiver.name), deque()).append(letter)
                delay = self._random.uniform(*self.noise.delay)
                asyncio.get_running_loop().call_later(delay, self._release_oldest, sender, receiver)
            else:
                self._arrive(sender, receiver, letter)

    def _release_oldest(self, sender: str, receiver: MemoryMailbox) -> None:
        queue = self._under_way[sender, receiver.name]
        self._arrive(sender, receiver, queue.popleft())
        if not queue:
            del self._under_way[sender, receiver.name]

    def _arrive(self, sender: str, receiver: MemoryMailbox, letter: Letter) -> None:
        if self.separates(sender, receiver.name):
            self._held.append((sender, receiver, letter))
        else:
            receiver.put(letter)

    def separates(self, one: str, other: str) -> bool:
        return any((one in side) != (other in side) for side in self.partitions)

    def heal(self, side: Collection[str] | None) -> None:
        if side is None:
            self.partitions.clear()
        elif frozenset(side) in self.partitions:
            self.partitions.remove(frozenset(side))
        held, self._held = self._held, []
        for waiting in held:
            self._arrive(*waiting)

    def note(self, kind: str, agent: str, about: Message | None = None, **detail: Any) -> None:
        """Trace something that happened to an agent without its knowing."""
        record = {"id": f"simulation-{next(self._notes)}", "kind": kind, "at": self._now(), "agent": agent}
        if about:
            record |= {"message_id": about.id, "conversation_id": about.conversation_id}
        self._spool.events.append(encode({**record, "detail": detail}))
