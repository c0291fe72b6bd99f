"""What a running agent needs from the process that hosts it, and from its transport."""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from parlons.declaring.variables import Changes
from parlons.errors import suggest
from parlons_protocols import Message

if TYPE_CHECKING:
    from .endpoint import Endpoint

DEFAULT_TIMEOUT = 30.0
MAILBOX_LIMIT = 100_000
MAX_RUNNING = 10_000
"""Actions that may await at once in one agent, and handlers likewise."""
MAX_RECORD_BYTES = 12 * 2**20
"""The largest trace record, such as a result, that fits through a broker."""

OWNER: ContextVar["Endpoint | None"] = ContextVar("owner", default=None)
HANDLING: ContextVar[Message | None] = ContextVar("handling", default=None)
CAUSE: ContextVar[Message | None] = ContextVar("cause", default=None)
"""The last message that this task heard, if that is not the one it handles."""

Delivery = tuple[Message, str | None, int, bool]
"""A message; its sender's stream and its number there, if it has them; whether it was delivered before."""
Mail = list[tuple[str, bytes]]
"""Receivers and encoded messages, in the order sent."""


class Mailbox(Protocol):
    full: bool
    """Whether a sender should wait for `room`."""

    def load(self) -> Mapping[str, Any]:
        """All that earlier commits saved."""

    def commit(self, changes: Changes, mail: Mail, events: list[bytes], taken: int) -> None:
        """Save, and only then send and trace. `taken` more deliveries are dealt with and need not come again."""

    def set_aside(self, message: Message, reason: str) -> None:
        """Keep a message that must not be handled, as part of the next commit."""

    async def room(self) -> None: ...


@dataclass(frozen=True)
class Host:
    now: Callable[[], float]
    seed: int
    simulated: bool
    folder: Callable[[], Path]
    """Holds a folder for each agent that asks for one."""
    names: Collection[str]
    """The agents known here, for hints."""
    finished: Callable[[str, Any], None]
    failed: Callable[[str, str], None]
    active: Callable[["Endpoint"], None]
    """The agent's status is worth reporting again."""


def no_mailbox(name: str, known: Collection[str]) -> str:
    return f"no agent named {name[:100]!r} was admitted. {suggest(name, known, 'agents') if known else ''}".strip()


def full_mailbox(name: str) -> str:
    return f"the mailbox of {name} is full"
