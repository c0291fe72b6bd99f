"""What a learning method is told, and what it answers.

Acts and observations are plain text ("ask guard for safe", "x=0, y=0"). A method only compares them, so it can know
nothing of the task, and what it saves can be read as it stands.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

WAIT = "wait"
START = "the start"
"""Stands for the acts and observations before an episode's first."""
MAX_NOTED = 3


class Choice(NamedTuple):
    act: str
    patience: float = 0
    """Ticks to wait, after an agreed request or in `wait`, for the observation to change."""


@dataclass(slots=True)
class Step:
    """What came of one act."""

    act: str
    observation: str
    """The observation once the act was over."""
    reply: Literal["positive", "negative", "timeout"] = "positive"
    ticks: int = 1
    rewards: Sequence[tuple[int, float]] = ()
    """(whole ticks since the act began, amount) of each reward."""
    ended: bool = False
    requests: Sequence[str] = ()
    """The acts that an assert-order offered."""
    queries: Sequence[str] = ()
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


class History:
    """The state, the last act, the state before it, and so on.

    A state is an observation, the answers at hand, and which of the `noted` requests were agreed to no visible effect.
    """

    def __init__(self, observation: str, depth: int, keeps_answers: bool, noted: Collection[str] = ()) -> None:
        self.observation = observation
        self.recent = deque([observation] + [START] * depth, maxlen=depth + 1)
        self._keeps_answers = keeps_answers
        self._answers: dict[str, str] = {}
        self._noted = noted
        self._done: set[str] = set()

    @property
    def state(self) -> str:
        return self.recent[0]

    def add(self, act: str, step: Step) -> None:
        if not self._keeps_answers:
            self._answers.clear()
        if step.answer:
            variable, value = step.answer
            self._answers[variable] = value
        unseen = step.reply == "positive" and step.observation == self.observation
        if unseen and act in self._noted and len(self._done) < MAX_NOTED:
            self._done.add(act)
        state = self.observation = step.observation
        if self._answers:
            state += " with " + ", ".join(f"{variable}={value}" for variable, value in sorted(self._answers.items()))
        if self._done:
            state += ", after " + " and ".join(f"[{done}]" for done in sorted(self._done))
        self.recent.appendleft(act)
        self.recent.appendleft(state)


@dataclass
class Rule:
    when: tuple[str, ...]
    """The beginning of a history."""
    act: str
    patience: float = 0
    always_shows: bool = False
    """In training, the act never left the state as it was."""


@dataclass
class Policy:
    """What to do in each situation that training met. It says nothing about any other."""

    rules: list[Rule] = field(default_factory=list)
    keeps_answers: bool = False
    noted: list[str] = field(default_factory=list)
    uncertain: bool = False
    """Training met signs of chance, or ended too early to rule it out, so a few good runs prove little."""

    def __post_init__(self) -> None:
        self._rules = {rule.when: rule for rule in self.rules}
        self._depth = max(map(len, self._rules), default=1) - 1

    def begin(self, observation: str) -> History:
        return History(observation, self._depth, self.keeps_answers, self.noted)

    def rule_for(self, history: History) -> Rule | None:
        recent = tuple(history.recent)
        for length in range(len(recent), 0, -1):
            if rule := self._rules.get(recent[:length]):
                return rule
        return None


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
    def finished(self) -> bool:
        """Whether more training would teach nothing."""

    def policy(self) -> Policy: ...
