"""What a method has learned to do, and what training asks of a method."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .history import History, Memory, Trail
from .objective import Tally
from .steps import Choice, Step


@dataclass
class Rule:
    when: tuple[str, ...]
    """The beginning of a history."""
    act: str
    patience: float = 0
    always_shows: bool = False
    """In training, the act never left things as they were."""
    often_silent: bool = False
    """In training, it did so here."""
    tries: int = 0
    """How often training tried the act here, if that was counted."""
    doubt: float | None = None
    """How much more an act here might earn than the rule is thought to. None if one is untried, or it is unknown."""


@dataclass
class Policy:
    """What to do in each situation that training met. It says nothing about any other."""

    rules: list[Rule] = field(default_factory=list)
    memory: Memory | None = None
    """The planner's. Without it, rules are filed under the paper's histories."""
    rarest: float = 0
    """How likely a better outcome of another act may be and still have been missed, if that was counted."""

    def __post_init__(self) -> None:
        self._rules = {rule.when: rule for rule in self.rules}
        self._depth = max(map(len, self._rules), default=1) - 1

    def begin(self, observation: str) -> History | Trail:
        return History(observation, self.memory) if self.memory else Trail(observation, self._depth)

    def rule_for(self, history: History | Trail) -> Rule | None:
        keys = history.keys()
        return next((self._rules[key] for key in keys if key in self._rules), None)


class Method(Protocol):
    def meet(self, what_orders: Sequence[str]) -> None:
        """Take note of the what-order act of each peer. Peers can join between episodes."""

    def begin(self, observation: str) -> None:
        """Start an episode."""

    def choose(self) -> Choice | None:
        """Pick the next act, or None to end the episode."""

    def learn(self, step: Step) -> None:
        """Take in what came of the act just chosen."""

    def end(self) -> None:
        """Close the episode, whether it ended or was cut."""

    @property
    def on_trial(self) -> bool:
        """Whether this episode measures a policy, and so needs as many steps as a greedy one."""

    @property
    def finished(self) -> bool:
        """Whether its own rule says to stop."""

    def policy(self) -> tuple[Policy, Sequence[Tally]]:
        """The best policy so far, and the episodes of training that have measured it since it was chosen."""
