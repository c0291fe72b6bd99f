"""A learner that counts what each act does, plans on those counts, and explores only what could still matter.

An episode either explores or puts the plan on trial. Exploring takes an untried act if there is a sure way to one
(frontier.py), and else goes where the doubt is greatest (doubt.py). A trial follows the plan, and so measures it without
trusting the counts (estimate.py). Between episodes comes, now and then, a review: it looks for hidden state
(splitting.py), solves for the plan (plan.py), and stops training once no doubt is left and the trial bears the plan out.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from random import Random

from .doubt import Doubt
from .estimate import estimate
from .frontier import Frontier
from .history import History
from .knowledge import Knowledge
from .objective import Objective, Tally
from .pace import Pace
from .plan import Plan
from .policy import Policy, Rule
from .splitting import split_states
from .steps import WAIT, Choice, Step
from .table import Table

TRIAL_SHARE = 0.25
"""The share of the steps that go to the trial while doubt remains."""
WANDERING = (0, 0, 0.1, 0.5)
"""Each exploring episode draws its share of random acts from these. They vary the histories that splits are found in."""
WORTH_A_RESET = 4
"""An exploring episode ends where the starts hold this many times more doubt."""
SAME_PLAN = 0.05
"""The plan on trial is kept until another is better by this share of the margin."""
OPEN_DECISIONS = 3000
"""The least length of a trial where nothing bounds a loss. It then shows what happens once in 1,000 decisions."""


@dataclass(frozen=True)
class Settings:
    objective: Objective
    pace: Pace
    tolerance: float
    """The share of what there is to gain that may be left in doubt."""


@dataclass
class Trial:
    acts: dict[str, str] = field(default_factory=dict)
    episodes: list[Tally] = field(default_factory=list)


class Planner:
    def __init__(self, settings: Settings, random: Random, knowledge: Knowledge) -> None:
        self._settings = settings
        self._objective = settings.objective
        self._random = random
        self._knowledge = knowledge
        knowledge.memory.episodic = not self._objective.continuing
        self._table = Table(knowledge, what_orders=())
        self._frontier = self._new_frontier()
        self._doubt: Doubt | None = None
        self._only_trial_left = False
        self._trial = Trial()
        self._trial_credit = 0.0
        """Steps that the trial is owed."""
        self._review_at = 0
        self._split_at = 0
        self._widen_at = 0
        self.on_trial = False
        self.finished = False

    def meet(self, what_orders: Sequence[str]) -> None:
        if what_orders != self._table.what_orders:
            self._table.what_orders = what_orders
            self._frontier = self._new_frontier()
            self._doubt = None
            self._review_at = 0
            self.on_trial = False
            self.finished = False

    # An episode

    def begin(self, observation: str) -> None:
        self._knowledge.diary.begin(observation)
        self._history = History(observation, self._knowledge.memory)
        self._table.begin(self._history)
        self._start = self._history.state
        self._tally = Tally(self._objective)
        self._wandering = self._random.choice(WANDERING)
        self._asked: set[tuple[str, str]] = set()
        """Steps that were no decision and led nowhere. What is hidden often lasts an episode, so once is enough."""

    def choose(self) -> Choice | None:
        name = self._history.state
        if self.on_trial:
            act = None if self._tally.over else self._trial.acts.get(name)
        else:
            act = self._frontier.next_act(name) or self._explore(name)
        if act is None:
            return None
        record = self._table.states[name].acts.get(act)
        patience = self._settings.pace.for_training(self._table, act, record, lost=not self._trial.acts)
        return Choice(act, patience, often_silent=record is not None and record.silences > 0)

    def _explore(self, name: str) -> str | None:
        if self._doubt is None:
            return None
        if self._random.random() < self._wandering:
            return self._random_act(name)
        if self._doubt.settled:
            return self._trial.acts.get(name) or self._random_act(name)
        act, doubt = self._doubt.best_act(name, self._table.states[name], self._asked)
        if self._objective.continuing:
            return act or self._random_act(name)
        if self._tally.steps and WORTH_A_RESET * doubt < self._doubt.at_start:
            return None
        return act

    def _random_act(self, name: str) -> str | None:
        """Any act but the questions and waits that were already in vain, which would only be repeated."""
        table = self._table
        state = table.states[name]
        acts = [act for act in table.acts(state) if (name, act) not in self._asked]
        weights = [1 / (1 + state.acts[act].tries) if self._is_idle(name, act) else 1 for act in acts]
        return self._random.choices(acts, weights)[0] if acts else None

    def _is_idle(self, name: str, act: str) -> bool:
        record = self._table.states[name].acts.get(act)
        return record is not None and list(record.outcomes) == [name] and not record.outcomes[name].decisions

    def learn(self, step: Step) -> None:
        name = self._history.state
        self._knowledge.diary.add(step)
        self._table.add(self._history, step)
        self._tally.add(step)
        if step.informative and not step.decision and self._history.state == name:
            self._asked.add((name, step.act))

    def end(self) -> None:
        """Decide what the next episode is for. Its start is still unknown, so the trial meets a fair draw of them."""
        steps = self._tally.steps + 1
        if self.on_trial:
            self._trial.episodes.append(self._tally)
            self._trial_credit = max(self._trial_credit - steps, -self._knowledge.diary.length / 10)
        explored_all = self._frontier.next_act(self._start) is None
        if explored_all and not self.on_trial:
            self._trial_credit += steps * TRIAL_SHARE / (1 - TRIAL_SHARE)
        if self._clock >= self._review_at:
            self._review(explored_all)
        self.on_trial = explored_all and bool(self._trial.acts) and (self._only_trial_left or self._trial_credit > 0)

    @property
    def _clock(self) -> int:
        diary = self._knowledge.diary
        return diary.length + len(diary.episodes)

    # A review

    def _review(self, explored_all: bool) -> None:
        if self._clock >= self._split_at:
            self._revise_states()
        plan = Plan(self._table, self._objective)
        doubt = self._doubt = Doubt(plan, self._settings.tolerance)
        self._trial = self._trial_of(plan, doubt)
        self._only_trial_left = doubt.settled and not self._may_hide_more(plan, doubt)
        if explored_all and self._only_trial_left and self._is_borne_out(plan, doubt):
            self.finished = not self._revise_states()
        if explored_all and not doubt.settled:
            self._widen()
        self._frontier = self._new_frontier()
        # A review takes time in proportion to the table, so its share of each step's time stays the same.
        self._review_at = self._clock + max(10, len(plan.posterior.acts) // 4, self._clock // 25)

    def _revise_states(self) -> bool:
        """Tell apart whatever now proves to differ, and say whether anything did."""
        knowledge = self._knowledge
        self._split_at = 1.5 * self._clock
        if not self._table.chance:
            return False
        seldom_offered = self._table.seldom_offered()
        revised = seldom_offered != knowledge.memory.seldom_offered
        knowledge.memory.seldom_offered = seldom_offered
        revised |= split_states(knowledge)
        if revised:
            self._table = Table(knowledge, self._table.what_orders)
            self._trial = Trial()
        return revised

    def _trial_of(self, plan: Plan, doubt: Doubt) -> Trial:
        """The trial under way, if its plan is still as good as any, and else a new one."""
        trial = self._trial
        if trial.episodes and plan.value - plan.value_of(trial.acts) <= SAME_PLAN * doubt.margin:
            return Trial(plan.acts | trial.acts, trial.episodes)
        return Trial(plan.acts)

    def _may_hide_more(self, plan: Plan, doubt: Doubt) -> bool:
        """Where history has proved to matter, chance that remains may be history too, and no count can bound that."""
        ceiling = self._objective.ceiling
        if ceiling is not None and ceiling - plan.value <= doubt.margin:
            return False
        posterior = plan.posterior
        splits = self._knowledge.memory.splits
        hiding = {state.observation for name, state in self._table.states.items() if name in splits}
        places = [posterior.places[name] for name, state in self._table.states.items() if state.observation in hiding]
        return any(doubt.deviation[row] > doubt.margin for place in places for row in posterior.rows(place))

    def _is_borne_out(self, plan: Plan, doubt: Doubt) -> bool:
        """Whether the trial shows that the plan earns what the counts promise, rare losses included."""
        objective = self._objective
        episodes = self._trial.episodes
        if not plan.acts:
            return True
        decisions = sum(episode.decisions for episode in episodes)
        if not episodes or (objective.open_amounts and decisions < OPEN_DECISIONS):
            return False
        measured = estimate(episodes, plan.least, plan.greatest)
        if objective.lasts_until_cut and not objective.continuing:  # the counts know nothing of the cut
            return measured.expected - measured.low <= self._settings.tolerance * abs(measured.expected)
        return plan.value - measured.low <= doubt.margin

    def _widen(self) -> None:
        """Go twice as deep, but leave time for the rest, since the depths may have no end."""
        knowledge = self._knowledge
        if self._clock >= self._widen_at and any(
            state.depth > knowledge.reach for state in self._table.states.values()
        ):
            knowledge.reach *= 2
            self._widen_at = 2 * self._clock

    def _new_frontier(self) -> Frontier:
        return Frontier(self._table, math.inf if self._objective.continuing else self._knowledge.reach)

    # The outcome

    def policy(self) -> tuple[Policy, Sequence[Tally]]:
        table = self._table
        if not table.starts:
            return Policy(), []
        plan = Plan(table, self._objective)
        doubt = Doubt(plan, self._settings.tolerance)
        trial = self._trial_of(plan, doubt)
        rules = []
        for name, act in trial.acts.items():
            record = table.states[name].acts[act]
            rule = Rule((name,), act, self._settings.pace.for_play(table, act, record))
            rule.always_shows = act != WAIT and act not in table.ever_silent
            rule.often_silent = record.silences > 0
            rule.tries = record.tries
            rule.doubt = doubt.in_state(name)
            rules.append(rule)
        # In a continuing task a trial starts where exploring left off, which is no fair measure.
        return Policy(rules, deepcopy(self._knowledge.memory)), [] if self._objective.continuing else trial.episodes
