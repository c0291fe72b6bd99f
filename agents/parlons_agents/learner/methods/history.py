"""What a method remembers within an episode, and the state that it makes of it."""

from collections import Counter, deque
from dataclasses import dataclass, field

from .steps import Step

START = "the start"
"""Stands for the acts and observations before an episode's first."""

STEPS_AGO = ("1 step ago", "2 steps ago", "3 steps ago", "4 steps ago")
CHANGES_AGO = ("1 change ago", "2 changes ago", "3 changes ago", "4 changes ago")
LASTING_FACTS = 48
HIGHEST_COUNT = 12
VOTES = 24
"""How many of the last observations are weighed against each other, as the readings of a noisy sensor must be."""


class Trail:
    """The paper's memory: the state, the last act, the state before it, and so on. An answer lasts one decision."""

    def __init__(self, observation: str, depth: int) -> None:
        self.recent = deque([observation] + [START] * depth, maxlen=depth + 1)

    @property
    def state(self) -> str:
        return self.recent[0]

    def add(self, step: Step) -> None:
        answer = f" with {step.answer[0]}={step.answer[1]}" if step.answer else ""
        self.recent.appendleft(step.act)
        self.recent.appendleft(step.observation + answer)

    def keys(self) -> list[tuple[str, ...]]:
        """What a rule for the present may be filed under, most specific first."""
        recent = tuple(self.recent)
        return [recent[:length] for length in range(len(recent), 0, -1)]


@dataclass
class Memory:
    """What the planner has found worth telling apart."""

    episodic: bool = True
    splits: dict[str, list[str]] = field(default_factory=dict)
    """The facts that divide a state. The first that holds is added to its name, which may be divided again."""
    seldom_offered: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By observation and what-order act, the requests that are offered only at times."""


class History:
    """The planner's memory. Its state is the observation, what peers have said, and the facts that split it."""

    def __init__(self, observation: str, memory: Memory) -> None:
        self.observation = observation
        self._memory = memory
        self._answers: dict[str, str] = {}
        self._offered: dict[str, bool] = {}
        """What the replies since the last move have shown to be offered, or not."""
        self._moves: deque[tuple[str, str]] = deque(maxlen=len(STEPS_AGO))
        """The last acts that were more than questions, latest first, each with the observation before it."""
        self._came_from: deque[str] = deque(maxlen=len(CHANGES_AGO))
        self._voters: deque[str] = deque()
        self._votes: dict[str, int] = {}
        self._told: dict[str, str] = {}
        self._began = f"having begun at ({observation})"
        self._lasting: deque[str] = deque(maxlen=LASTING_FACTS)
        self._counts = Counter[str]()
        self._waited = False
        self.state = self._name(self._offered)

    @property
    def withheld(self) -> tuple[str, ...]:
        """The requests that are known not to be offered just now."""
        return tuple(request for request, is_offered in self._offered.items() if not is_offered)

    def add(self, step: Step) -> None:
        agreed = step.kind == "request" and step.reply == "positive"
        if step.changed or agreed:
            self._move(step)
        self._waited = step.kind == "wait" and not step.changed
        if step.answer:
            variable, value = step.answer
            self._answers[variable] = value
            self._told[variable] = value
        if step.kind == "request" and step.reply == "refused":
            self._offered[step.act] = False
        seldom_offered = self._memory.seldom_offered.get(self.observation, {})
        if agreed and not step.changed and any(step.act in requests for requests in seldom_offered.values()):
            self._offered[step.act] = True
        if step.kind == "what-order" and step.reply == "positive":
            for request in seldom_offered.get(step.act, ()):
                self._offered[request] = request in step.requests
        self.state = self._name(self._offered)

    def _move(self, step: Step) -> None:
        self._offered.clear()
        self._moves.appendleft((step.act, self.observation))
        self._vote(step.observation)
        if step.observation != self.observation:
            self._came_from.appendleft(self.observation)
        if self._memory.episodic:
            unseen_effect = step.observation == self.observation
            self._count(f"after [{step.act}]" if unseen_effect else f"having done [{step.act}]")
            self._count(f"having reached ({step.observation})")
        else:
            self._answers.clear()  # with no reset to end them, they would go stale
        self.observation = step.observation

    def _vote(self, observation: str) -> None:
        self._voters.append(observation)
        self._votes[observation] = self._votes.get(observation, 0) + 1
        if len(self._voters) > VOTES:
            oldest = self._voters.popleft()
            self._votes[oldest] -= 1
            if not self._votes[oldest]:
                del self._votes[oldest]

    def _count(self, event: str) -> None:
        self._counts[event] += 1
        times = self._counts[event]
        if times <= HIGHEST_COUNT:
            self._lasting.append(event if times == 1 else f"{event} {times} times")

    def facts(self) -> list[str]:
        """What is true of the past. Any of these may turn out to predict what an act will do."""
        facts = self._leads()
        if self._memory.episodic:
            facts += [self._began, *self._lasting]
        for ago, observation in zip(CHANGES_AGO, self._came_from, strict=False):
            facts.append(f"seeing ({observation}) {ago}")
        for ago, (act, observation) in zip(STEPS_AGO, self._moves, strict=False):
            facts.append(f"doing [{act}] {ago}")
            facts.append(f"seeing ({observation}) {ago}")
        if self._waited:
            facts.append("having just waited")
        if not self._memory.episodic:
            facts += [f"last told {variable}={value}" for variable, value in self._told.items()]
        return facts

    def _leads(self) -> list[str]:
        """How the present observation stands against its most frequent rival, of late."""
        rivals = [votes for observation, votes in self._votes.items() if observation != self.observation]
        lead = self._votes.get(self.observation, 0) - max(rivals, default=0)
        side = "ahead of every other reading" if lead > 0 else "behind another reading"
        return [f"{side} by {margin}" for margin in range(1, min(abs(lead), HIGHEST_COUNT) + 1)]

    def keys(self) -> list[tuple[str, ...]]:
        """What a rule for the present may be filed under. A refusal that training never met may only be early."""
        return [(self.state,), (self._name({}),)] if self._offered else [(self.state,)]

    def _name(self, offered: dict[str, bool]) -> str:
        name = self.observation
        if self._answers:
            name += " with " + ", ".join(f"{variable}={value}" for variable, value in sorted(self._answers.items()))
        for request, is_offered in sorted(offered.items()):
            name += f", [{request}] {'offered' if is_offered else 'not offered'}"
        splits = self._memory.splits
        if name in splits:
            facts = set(self.facts())
            while fact := next((fact for fact in splits.get(name, ()) if fact in facts), None):
                name = split_name(name, fact)
        return name


def split_name(state: str, fact: str) -> str:
    return f"{state}, {fact}"
