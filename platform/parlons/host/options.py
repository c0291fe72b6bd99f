"""How one host differs from another."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from parlons.ports import MAILBOX_LIMIT


@dataclass(frozen=True)
class Options:
    on_error: Callable[[Exception], None]
    """Told when the host cannot go on. It has then crashed."""
    known: Collection[str] = ()
    """The names of the scenario's agents."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The members of its large groups, by address."""
    mailboxes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Whose mail each of the host's mailboxes holds, by name or address, if their state lasts."""
    wants_receipts: bool = False
    """False where the transport never loses what it has accepted."""
    mails_trace: bool = False
    """Whether records go to a recorder, as well as to the observer."""
    shows_status: bool = True
    mailbox_limit: int = MAILBOX_LIMIT
    kinds: dict[str, Any] | None = None
    """The classes of created agents, by name. A simulation keeps them, so that they need not be importable."""
    keeps_mail: bool = True
    """False where a simulation's noise is to touch every message."""
    loses: Callable[[], bool] | None = None
    """A simulation's dice, thrown for each message that leaves."""
