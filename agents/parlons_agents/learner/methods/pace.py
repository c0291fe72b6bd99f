"""How long to wait for an act's effect, from how long effects have taken."""

from dataclasses import dataclass

from .steps import WAIT
from .table import Record, Table

LONG = 10
"""The longest wait, in patiences."""
IDLE_STATES = 3
"""After waits in vain in this many states, and no other kind, the world is expected to stand still by itself."""


@dataclass(frozen=True)
class Pace:
    patience: float
    """Ticks to wait for an effect of unknown length."""
    waiting_is_free: bool

    def for_training(self, table: Table, act: str, record: Record | None, lost: bool) -> float:
        """`lost` says that no way to the goal is known, which an effect slower than expected would explain."""
        if _is_a_question(table, act):
            return 0
        usual = _usual(table, act)
        if self.waiting_is_free:
            return max(usual, self.patience * (LONG if record is None else 1))
        if lost and record and record.silences == record.tries <= 2:
            return max(usual, self.patience * (LONG if record.tries == 2 else 1))
        if act in table.longest:
            return usual
        if act == WAIT and table.first_tries[WAIT] >= IDLE_STATES:
            return max(table.longest.values(), default=0) + 2
        return usual if act == WAIT or record else max(usual, self.patience)

    def for_play(self, table: Table, act: str, record: Record) -> float:
        """An act that has never failed in silence is more likely to be slow today than to need repeating."""
        if _is_a_question(table, act):
            return 0
        return max(_usual(table, act), 0 if record.silences else self.patience)


def _is_a_question(table: Table, act: str) -> bool:
    return act in table.what_orders or act in table.queries


def _usual(table: Table, act: str) -> float:
    """Long enough for any effect seen so far, with room for a slow network."""
    longest = table.longest[act] if act in table.longest else max(table.longest.values(), default=0)
    return 2 * longest + 10
