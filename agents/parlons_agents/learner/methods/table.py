"""What the planner has counted: the outcomes, rewards and durations of each act in each state."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from .history import History
from .knowledge import Knowledge
from .steps import WAIT, Step

END = "the end"


@dataclass(slots=True)
class Outcome:
    count: int = 0
    decisions: int = 0
    reward: float = 0.0
    """The mean."""
    scatter: float = 0.0
    """The sum of the rewards' squared distances from their mean."""


@dataclass(slots=True)
class Record:
    """What one act did in one state."""

    free: bool
    tries: int = 0
    silences: int = 0
    """Tries after which nothing happened."""
    ticks: float = 0.0
    """The time that its effects took, in all."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    varies: bool = False

    def add(self, state: str, step: Step, times: int) -> None:
        self.tries += times
        self.silences += times * (not step.changed)
        self.ticks += times * (step.effect_ticks or 0)
        if state not in self.outcomes:
            self.outcomes[state] = Outcome()
        outcome = self.outcomes[state]
        reward = step.reward
        surprise = reward - outcome.reward
        if len(self.outcomes) > 1 or (outcome.count and not math.isclose(reward, outcome.reward, abs_tol=1e-12)):
            self.varies = True
        outcome.count += times
        outcome.decisions += times * step.decision
        outcome.reward += surprise * (times / outcome.count)
        outcome.scatter += times * surprise * (reward - outcome.reward)


@dataclass(slots=True)
class State:
    observation: str
    depth: int
    """The fewest steps known to lead here from a start."""
    withheld: tuple[str, ...] = ()
    acts: dict[str, Record] = field(default_factory=dict)


@dataclass(slots=True)
class Habit:
    """What one act did at one observation, in all the states that share it."""

    first_result: tuple[str, float, bool]
    tries: int = 0
    steady: bool = True
    """It always led to the same observation and reward."""
    has_effect: bool = False
    """At least once it changed something, or brought an answer."""
    refused: bool = False


@dataclass(slots=True)
class Offers:
    """What can be done at one observation, whatever else the state holds."""

    requests: list[str] = field(default_factory=list)
    answers: dict[str, dict[tuple[str, ...], None]] = field(default_factory=dict)
    """The different answers to each what-order act."""
    habits: dict[str, Habit] = field(default_factory=dict)


class Table:
    def __init__(self, knowledge: Knowledge, what_orders: Sequence[str]) -> None:
        self.what_orders = what_orders
        self._episodic = knowledge.memory.episodic
        self.states: dict[str, State] = {}
        self.starts = Counter[str]()
        self.offers: dict[str, Offers] = defaultdict(Offers)
        self.queries: list[str] = []
        self.chance = False
        """Some act has had two outcomes in one state."""
        self.least = 0.0
        self.greatest = 0.0
        """The extremes of one step's reward, and 0."""
        self.rewarded = False
        """Some positive reward was paid."""
        self.longest: dict[str, float] = {}
        """The most ticks that each act's effect has taken."""
        self.ever_silent: set[str] = set()
        self.first_tries = Counter[str]()
        self.discoveries = Counter[str]()
        """How many of an act's first tries led to a new state or to an end, and not back to known ground."""
        self._count_summaries(knowledge)
        for observation, steps in knowledge.diary.read():
            history = History(observation, knowledge.memory)
            self.begin(history)
            for step in steps:
                self.add(history, step)

    def begin(self, history: History) -> None:
        self.starts[history.state] += 1
        if self._episodic or history.state not in self.states:
            self._enter(history, depth=0)

    def add(self, history: History, step: Step) -> None:
        """Count the step, and move the history past it."""
        state = self.states[history.state]
        history.add(step)
        if step.informative:
            self._count(state, END if step.ended else history.state, step, times=1)
        if not step.ended:
            self._enter(history, state.depth + 1)

    def acts(self, state: State) -> list[str]:
        """All that can be tried in a state. A query cannot help in a world that holds no surprise."""
        queries = self.queries if self.chance else ()
        return [WAIT, *self.what_orders, *queries, *self.offers[state.observation].requests]

    def untried(self, state: State) -> list[str]:
        """The acts not yet tried in a state, less those that did nothing in other states with its observation."""
        habits = self.offers[state.observation].habits
        idle = {act for act, habit in habits.items() if not habit.has_effect}
        if state.withheld:  # a refusal may only be early
            idle.discard(WAIT)
        return [act for act in self.acts(state) if act not in state.acts and act not in idle]

    def seldom_offered(self) -> dict[str, dict[str, list[str]]]:
        """By observation and what-order act, the requests that were listed once, and left out or refused later."""
        found: dict[str, dict[str, list[str]]] = {}
        for observation, offers in self.offers.items():
            for what_order, answers in offers.answers.items():
                listed = Counter(request for answer in answers for request in answer)
                refused = {act for act, habit in offers.habits.items() if habit.refused}
                if requests := sorted(act for act in listed if listed[act] < len(answers) or act in refused):
                    found.setdefault(observation, {})[what_order] = requests
        return found

    def _enter(self, history: History, depth: int) -> None:
        if state := self.states.get(history.state):
            state.depth = min(state.depth, depth)
        else:
            self.states[history.state] = State(history.observation, depth, history.withheld)

    def _count(self, state: State, outcome: str, step: Step, times: int) -> None:
        act = step.act
        if act not in state.acts:
            state.acts[act] = Record(step.free)
            self.first_tries[act] += 1
            self.discoveries[act] += outcome not in self.states
        record = state.acts[act]
        record.add(outcome, step, times)
        self.chance |= record.varies
        self.least = min(self.least, step.reward)
        self.greatest = max(self.greatest, step.reward)
        self.rewarded = self.rewarded or any(amount > 0 for _, amount in step.rewards)
        self.queries += [query for query in step.queries if query not in self.queries]
        offers = self.offers[state.observation]
        result = step.observation, step.reward, step.ended
        habit = offers.habits.get(act) or offers.habits.setdefault(act, Habit(result))
        habit.tries += times
        habit.refused |= step.reply == "refused"
        habit.steady &= result == habit.first_result
        habit.has_effect |= step.changed or step.answer is not None
        if step.kind == "what-order":
            self._note_offers(offers, step)
        elif step.reply == "positive" and not step.changed:
            self.ever_silent.add(act)
        elif step.reply == "positive" and step.effect_ticks is not None:
            self.longest[act] = max(self.longest.get(act, 0), step.effect_ticks)

    def _note_offers(self, offers: Offers, step: Step) -> None:
        answers = offers.answers.setdefault(step.act, {})
        if step.requests not in answers:
            answers[step.requests] = None
            offers.requests = list(dict.fromkeys([*offers.requests, *step.requests]))
            self.chance |= len(answers) > 1

    def _count_summaries(self, knowledge: Knowledge) -> None:
        for name, summary in knowledge.summaries.items():
            self.states[name] = State(summary.observation, summary.depth)
            if summary.starts:
                self.starts[name] = summary.starts
        for name, summary in knowledge.summaries.items():
            for outcomes in summary.outcomes.values():
                for outcome, step, times in outcomes:
                    self._count(self.states[name], outcome, step, times)
