"""The four things that a host needs from outside: a clock, a store, a transport and an observer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Raw

from parlons_protocols.envelope import Envelope
from parlons_protocols.wire import Lease

from .errors import suggest

MAILBOX_LIMIT = 100_000
MAILBOX_BYTES = 256 * 2**20
PREFETCH = 100
"""How many bodies of one mailbox a transport hands over before it waits for acknowledgements."""
RENEWAL = 2.0
"""Seconds between the renewals of a lease."""
MISSED_RENEWALS = 5
LEASE = RENEWAL * MISSED_RENEWALS
TRACE, ASIDE = "_trace", "_aside"
"""The receivers of trace records, and of messages that were set aside. No agent can have these names."""

LIFE = "_life"
"""The receiver of a mailbox's marks, of which the transport keeps the last."""

RESTORED = "restored"
"""The key that an agent finds among its saved ones when its state was put back from a copy, or reset."""
REPLACED = "replaced"
"""The key that marks the state of a process whose name another has taken."""

Saved = dict[str, Any]
"""All that one agent has saved: bytes and integers, by key."""
Changes = Mapping[str, bytes | int | None]
"""New values for some of those keys. None deletes one."""
Verdict = Literal["accepted", "full", "unroutable", "regrouped"]
"""The last is a host's own word for a group's address that is unroutable."""


class Clock(Protocol):
    """The time that agents see. Their waits are timers of the event loop that goes with it."""

    virtual: bool

    def now(self) -> float: ...


class Store(Protocol):
    def load(self, agent: str) -> Saved: ...

    def read(self, agent: str, key: str) -> bytes:
        """One value that is known to be there."""

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        """Save these agents' changes, all or none, so that they outlast a crash. Raises AgentFailed.

        With `sync`, they and all earlier ones also outlast a power cut.
        """


class Publication(NamedTuple):
    sender: str
    receiver: str
    """Each is an agent's name or a group's address."""
    body: bytes
    on_verdict: Callable[[Verdict], None] | None
    """Not called if the connection is lost first. Without it the body is fleeting, and soon dropped if unread."""
    note: bytes = b""
    """Travels beside the body."""


class Arrival(NamedTuple):
    sender: str
    receiver: str
    body: bytes
    tag: int
    """For `acknowledge`."""
    is_redelivered: bool
    note: bytes = b""


class Listener(Protocol):
    """What a transport tells its host, always in the host's event loop and never from within one of its calls."""

    def arrived(self, arrival: Arrival) -> None: ...

    def reconnected(self, mail_was_lost: bool) -> None:
        """Earlier tags are void, and no verdict on an earlier publication will come."""

    def saw_marks(self) -> None:
        """The transport has read them anew, also if it cannot have the mailboxes."""

    def lease(self, name: str) -> Lease: ...


class Transport(Protocol):
    """Keeps each mailbox's bodies in order, and hands each over until it is acknowledged, unless it loses its data."""

    messages_per_body: int

    @property
    def marks(self) -> Mapping[str, bytes]:
        """The last one of each of the host's mailboxes, when it connected."""

    def listen(self, listener: Listener) -> None: ...
    def publish(self, publications: Sequence[Publication]) -> None: ...
    def acknowledge(self, tags: Sequence[int]) -> None: ...

    def renew(self, names: Collection[str]) -> None:
        """These agents' leases are new or have changed. Keep them alive."""


class Event(NamedTuple):
    """A trace record that is not a message."""

    id: str | None
    kind: str
    at: float
    agent: str
    message_id: str | None
    conversation_id: str | None
    detail: Raw
    """A JSON object."""


class Observer(Protocol):
    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        """What a commit has just made true. Nothing changes these records afterwards."""


def no_mailbox(name: str, known: Collection[str]) -> str:
    if "@" in name:
        return f"{name[:100]!r} is on another platform, and this system has no `parlons fipa` to reach it"
    return f"no agent named {name[:100]!r} was admitted. {suggest(name, known, 'agents') if known else ''}".strip()


def full_mailbox(name: str) -> str:
    return f"the mailbox of {name} is full"
