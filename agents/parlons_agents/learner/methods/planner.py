"""A learner that counts what each act does, plans on those counts, and explores only what could still matter.

An episode either explores (exploring.py) or puts the plan on trial. A trial follows the plan, and so measures it
without trusting the counts (estimate.py). Between episodes comes, now and then, a review. It looks for hidden state
(splitting.py), solves for the plan (plan.py) and for what could beat it (doubt.py), and stops training once no doubt is
left and the trial bears the plan out.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from random import Random

import numpy as np

from .doubt import Doubt
from .estimate import estimate
from .exploring import Exploration
from .frontier import Frontier
from .history import History, Memory
from .knowledge import Knowledge
from .objective import Objective, Tally
from .pace import Pace
from .plan import HASTE, Plan
from .policy import Policy, Rule
from .splitting import split_states
from .steps import WAIT, Choice, Step
from .table import END, Table

TRIAL_SHARE = 0.25
"""The share of the steps that go to the trial while doubt remains."""
OVERDUE = 15
"""A trial's episode is cut at this many times the length that the counts expect, and sooner while training is young."""
LATE = 500
"""Steps past a review's time, after which an episode that only follows stale doubts is ended."""
SAME_PLAN = 0.1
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
        self._seed = random.getrandbits(32)
        self._knowledge = knowledge
        knowledge.memory.episodic = not self._objective.continuing
        self._table = Table(knowledge, what_orders=())
        self._frontier = Frontier(self._table, self._knowledge.reach)
        self._doubt: Doubt | None = None
        self._only_trial_left = False
        self._trial = Trial()
        self._trial_credit = 0.0
        """Steps that the trial is owed."""
        self._review_at = 0
        self._split_at = 0.0
        self._widen_at = 0.0
        self.on_trial = False
        self.finished = False

    def meet(self, what_orders: Sequence[str]) -> None:
        if what_orders != self._table.what_orders:
            self._table.what_orders = what_orders
            self._frontier = Frontier(self._table, self._knowledge.reach)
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
        can_reset = not self._objective.continuing
        self._exploration = Exploration(self._table, self._frontier, self._doubt, self._random, can_reset)

    def choose(self) -> Choice | None:
        name = self._history.state
        act = self._follow_trial(name) if self.on_trial else self._explore(name)
        if act is None:
            return None
        record = self._table.states[name].acts.get(act)
        patience = self._settings.pace.for_training(self._table, act, record, lost=not self._trial.acts)
        return Choice(act, patience, often_silent=record is not None and record.silences > 0)

    def _explore(self, name: str) -> str | None:
        review_is_late = self._clock > self._review_at + LATE
        if review_is_late and self._frontier.next_act(name) is None:
            return None
        return self._exploration.choose(name)

    def _follow_trial(self, name: str) -> str | None:
        assert self._doubt is not None
        longest = min(OVERDUE * self._doubt.length, 50 + len(self._table.states) + self._clock / 10)
        overdue = self._objective.has_end and self._tally.steps > longest
        return None if overdue or self._tally.over else self._trial.acts.get(name)

    def learn(self, step: Step) -> None:
        name = self._history.state
        self._knowledge.diary.add(step)
        self._table.add(self._history, step)
        self._tally.add(step)
        self._exploration.note(name, step, END if step.ended else self._history.state)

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
            self._revise_states(anew=not self._knowledge.summaries)
        plan = Plan(self._table, self._objective)
        doubt = self._doubt = self._doubt_of(plan)
        self._trial = self._trial_of(plan, doubt)
        # What lies beyond the reach may be the only way to an end, or hold an amount that repays any detour.
        must_go_deeper = self._has_gone_beyond_reach and (not plan.acts or self._objective.open_amounts)
        settled = doubt.settled and not must_go_deeper
        self._only_trial_left = settled and not self._may_hide_more(plan, doubt)
        if explored_all and self._only_trial_left and self._is_borne_out(plan, doubt):
            self.finished = not self._revise_states(anew=False)
        if explored_all and not settled:
            self._widen()
        self._frontier = Frontier(self._table, self._knowledge.reach)
        # A review takes time in proportion to the table, so its share of each step's time stays the same.
        self._review_at = self._clock + max(10, len(plan.posterior.acts) // 4, self._clock // 16)

    def _revise_states(self, anew: bool) -> bool:
        """Tell apart whatever now proves to differ, and say whether the states have changed.

        To split them `anew` drops the early splits that more steps have shown a better fact for.
        """
        knowledge = self._knowledge
        self._split_at = (1.5 if knowledge.memory.splits else 2) * self._clock
        if not self._table.chance and not knowledge.memory.splits:
            return False
        before = knowledge.memory
        splits = {} if anew else deepcopy(before.splits)
        knowledge.memory = Memory(before.episodic, splits, self._table.seldom_offered())
        split_states(knowledge)
        if knowledge.memory == before:
            return False
        self._table = Table(knowledge, self._table.what_orders)
        self._trial = Trial()
        return True

    def _doubt_of(self, plan: Plan) -> Doubt:
        # Draws of its own, so that asking for the policy does not change how training goes on.
        return Doubt(plan, self._settings.tolerance, np.random.default_rng([self._seed, self._clock]))

    def _trial_of(self, plan: Plan, doubt: Doubt) -> Trial:
        """The trial under way, if its plan is still as good as any, and else a new one."""
        trial = self._trial
        # Among flawless plans, one that saves a message is better.
        slack = HASTE * plan.size if plan.flawless else SAME_PLAN * doubt.margin
        if trial.episodes and plan.value - plan.value_of(trial.acts) <= slack:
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
        return any(plan.deviation[row] > doubt.margin for place in places for row in posterior.rows(place))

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

    @property
    def _has_gone_beyond_reach(self) -> bool:
        return any(state.depth > self._knowledge.reach for state in self._table.states.values())

    def _widen(self) -> None:
        """Go twice as deep, but leave time for the rest, since the depths may have no end."""
        if self._clock >= self._widen_at and self._has_gone_beyond_reach:
            self._knowledge.reach *= 2
            self._widen_at = 1.3 * self._clock

    # The outcome

    @property
    def states(self) -> int:
        return len(self._table.states)

    def policy(self) -> tuple[Policy, Sequence[Tally]]:
        table = self._table
        if not table.starts:
            return Policy(), []
        plan = Plan(table, self._objective)
        doubt = self._doubt_of(plan)
        trial = self._trial_of(plan, doubt)
        rules = []
        for name, act in trial.acts.items():
            state = table.states[name]
            if doubt.in_state(name) is None and any(request not in state.acts for request in state.withheld):
                continue  # until asking again has been tried, the refusal is taken to be early
            record = state.acts[act]
            rule = Rule((name,), act, self._settings.pace.for_play(table, act, record))
            rule.always_shows = act != WAIT and act not in table.ever_silent
            rule.often_silent = record.silences > 0
            rule.tries = record.tries
            rule.doubt = doubt.in_state(name)
            rules.append(rule)
        policy = Policy(rules, self._knowledge.memory, doubt.rarest())
        # In a continuing task a trial starts where exploring left off, which is no fair measure.
        return policy, [] if self._objective.continuing else trial.episodes
