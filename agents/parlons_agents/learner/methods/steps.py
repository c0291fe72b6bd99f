"""What a learning method is told, and what it answers.

Acts and observations are plain text ("ask guard for safe", "x=0, y=0"). A method only compares them, so it can know
nothing of the task, and what it saves can be read as it stands.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

WAIT = "wait"

Kind = Literal["wait", "what-order", "query", "request"]


class Choice(NamedTuple):
    act: str
    patience: float = 0
    """Ticks to wait, after an agreed request or in `wait`, for something to happen."""
    often_silent: bool = False
    """The act is known to change nothing at times, so silence is no sign that an inform was lost."""


@dataclass(frozen=True, slots=True)
class Step:
    """What came of one act."""

    act: str
    observation: str
    """The observation once the act was over."""
    kind: Kind = "request"
    reply: Literal["positive", "refused", "failed", "timeout"] = "positive"
    ticks: int = 1
    rewards: tuple[tuple[int, float], ...] = ()
    """(whole ticks since the act began, amount) of each reward."""
    ended: bool = False
    changed: bool = True
    """The observation changed, or a reward was paid, be it 0."""
    decision: bool = True
    """The step counts for the discount, and for a reward per decision. Asking, and waiting in vain, do not."""
    requests: tuple[str, ...] = ()
    """The acts that an assert-order offered."""
    queries: tuple[str, ...] = ()
    """The acts that a refusal suggested."""
    answer: tuple[str, str] | None = None
    """The variable and value that a query returned."""
    effect_ticks: float | None = None
    """How long the first change took to show, if it was seen as it happened."""
    free: bool = False
    """No message went to another agent."""
    trusted: bool = True
    """False if an observation was lost, so that the act may have begun elsewhere than the learner thought."""

    @property
    def reward(self) -> float:
        return sum(amount for _, amount in self.rewards)

    @property
    def informative(self) -> bool:
        """Whether it says what the act does. A lost message says nothing."""
        if self.reply == "timeout":
            return self.trusted and self.changed and self.kind == "request"
        return self.trusted
