"""How one host differs from another."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from parlons.ports import MAILBOX_LIMIT


@dataclass(frozen=True)
class Options:
    on_error: Callable[[Exception], None]
    """Told when the host cannot go on. It has then crashed."""
    known: Collection[str] = ()
    """Agents' names, for hints."""
    mails_trace: bool = False
    """Whether records go to a recorder, as well as to the observer."""
    shows_status: bool = True
    mailbox_limit: int = MAILBOX_LIMIT
    keeps_mail: bool = True
    """False where a simulation's noise is to touch every message."""
    loses: Callable[[], bool] | None = None
    """A simulation's dice, thrown for each message that leaves."""
