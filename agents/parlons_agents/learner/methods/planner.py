"""A learner that remembers what each act did, and plans on that model.

A state is the observation plus the values queried so far in the episode. The planner counts outcomes, rewards and
durations, walks by the cheapest known route to whatever it has tried least, and solves the counted semi-Markov model by
value iteration. It explores in rounds: everything once, then twice, and more often only if the world has proved random
or a reward is still missing, and then only where the plan could be bettered. Tries are counted in episodes, since what
is hidden often lasts for one.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .model import END, RARE, Model, Offer, Record, State, usual
from .solving import solve, unbeatable
from .steps import WAIT, Choice, History, Policy, Rule, Step

TRIES = 2
RELIABLE_AFTER = 8
"""An act repeated this often, in a world without surprises, needs only one try in each other state."""
TRIES_WITHOUT_EFFECT = 6
TRIES_WHEN_IN_DOUBT = 14
TRIES_BEFORE_WRITING_OFF = 60
"""In a random world. A request that works one time in ten fails this often in a row one time in 500."""
CONFIRMATIONS = 12
"""Episodes in which each step of the plan must have been tried; three times as many if it may be a gamble."""
LONG_WAIT = 10
"""The longest wait, in patiences."""
FLUKES = 2
"""Surprises that are put down to a fault. One more, and the world counts as random."""


@dataclass(frozen=True)
class Settings:
    goals: frozenset[float]
    """The positive rewards that the task declares."""
    patience: float
    """Ticks to wait for an effect of unknown length."""
    waiting_is_free: bool = False
    ceiling: float | None = None
    """The most that an episode can earn, if the task bounds it."""


class Planner:
    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings = settings
        self.model = model
        self.finished = False
        self._what_orders: Sequence[str] = ()
        self._plan: dict[str, str] = {}
        self._unbeatable: set[str] = set()
        """The states from which the plan has always earned the ceiling."""
        self._following_plan = False
        self._vain_runs = 0
        """Runs of the plan in a row that did not pay, since there was last something to explore."""
        self._steps_since_plan = math.inf

    def meet(self, what_orders: Sequence[str]) -> None:
        self.finished &= what_orders == self._what_orders
        self._what_orders = what_orders

    # Acting

    def begin(self, observation: str) -> None:
        model = self.model
        model.episode += 1
        model.starts[observation] = model.starts.get(observation, 0) + 1
        self._history = History(observation, depth=0, keeps_answers=True, noted=model.noted)
        self._enter(depth=0)
        self._paid = False
        self._insisting: str | None = None
        self._route: dict[str, tuple[str, str]] = {}
        self._setbacks = Counter[tuple[str, str]]()

    def choose(self) -> Choice | None:
        state = self._history.state
        act = self._plan.get(state) if self._following_plan else None
        if act is not None:
            self._setbacks[state, act] += 1
            if self._has_failed(state, act, times=TRIES_WHEN_IN_DOUBT):
                return None
        else:
            act = self._insisting or self._least_tried(state)
        if act is None:
            if state not in self._route:
                self._route = self._route_to_untried([state]) or {}
            if state not in self._route:
                return None
            act = self._route[state][0]
        return Choice(act, self._patience(state, act))

    def _has_failed(self, state: str, act: str, times: int) -> bool:
        """Whether to give up on an act for this episode. One that seldom works gets that many more tries."""
        setbacks = self._setbacks.get((state, act), 0)
        record = self.model.states[state].acts.get(act)
        return setbacks > times and (record is None or setbacks > times * record.tries_to_leave(state))

    def _least_tried(self, name: str, now: bool = True) -> str | None:
        """An act that this round still wants tried in this state: in this episode if `now`, or else in any."""
        model = self.model
        state = model.states[name]
        offer = model.offers[state.observation]
        if state.depth > model.reach:
            return None

        def wanted(act: str, record: Record | None) -> bool:
            if record is None:
                return True
            if now and record.last_episode == model.episode:
                return False
            return record.episodes < model.round and record.episodes < self._tries(name, act, record)

        # Waiting comes first: in a state that passes by itself, other acts would get the credit.
        if wanted(WAIT, state.acts.get(WAIT)):
            return WAIT
        for act in self._what_orders:
            if wanted(act, offer.asked.get(act)):
                return act
        queries = model.queries if self._in_doubt else ()
        acts = [act for act in (*queries, *offer.requests) if wanted(act, state.acts.get(act))]
        return max(acts, key=self._promise, default=None)

    def _tries(self, state: str, act: str, record: Record) -> int:
        stays = len(record.outcomes) == 1 and state in record.outcomes
        if stays and (act == WAIT or act in self.model.queries):
            return 1
        if (self._in_doubt or record.varies) and self._could_matter(state, act):
            return TRIES_WHEN_IN_DOUBT
        if stays:
            return TRIES_WITHOUT_EFFECT
        return 1 if self.model.repeats.get(act, 0) >= RELIABLE_AFTER and not self.model.surprises else TRIES

    def _could_matter(self, state: str, act: str) -> bool:
        """Where nothing can beat the plan, a rare outcome matters only if it is one of the plan's own."""
        return state not in self._unbeatable or act == self._plan[state] or self._misses_a_goal

    def _promise(self, act: str) -> float:
        discoveries, tries = self.model.discoveries.get(act, (0, 0))
        return (discoveries + 1) / (tries + 2)

    @property
    def _in_doubt(self) -> bool:
        return self.model.surprises > FLUKES or self._misses_a_goal

    @property
    def _misses_a_goal(self) -> bool:
        return len(self.model.goals) < len(self.settings.goals)

    def _route_to_untried(self, origins: Sequence[str], now: bool = True) -> dict[str, tuple[str, str]] | None:
        """Dijkstra's search, in expected messages. The route gives each state's act and the state that it hopes for."""
        queue = [(0.0, origin, "", "") for origin in sorted(origins)]
        came_from: dict[str, tuple[str, str]] = {}
        while queue:
            cost, state, before, by = heapq.heappop(queue)
            if state in came_from:
                continue
            came_from[state] = before, by
            if self._least_tried(state, now):
                route = {}
                while state not in origins:
                    before, by = came_from[state]
                    route[before] = by, state
                    state = before
                return route
            for act, record in self.model.states[state].acts.items():
                if now and self._has_failed(state, act, times=3):
                    continue
                for outcome, chance, _ in record.exits(state):
                    if outcome != END and outcome not in came_from:
                        heapq.heappush(queue, (cost + (0.1 if record.free else 1) / chance, outcome, state, act))
        return None

    def _patience(self, state: str, act: str) -> float:
        model, settings = self.model, self.settings
        if act in self._what_orders or act in model.queries:
            return 0
        if model.states[state].maybe_slow:
            return max(model.usual_wait(act), LONG_WAIT * settings.patience)
        stretches = 0 if act in model.states[state].acts else model.stretches
        if stretches or settings.waiting_is_free or (act != WAIT and act not in model.longest):
            return max(model.usual_wait(act), settings.patience * (LONG_WAIT if stretches > 1 else 1))
        if act == WAIT and WAIT not in model.longest and model.discoveries.get(WAIT, (0, 0))[1] >= 3:
            return max(model.longest.values(), default=0) + 2  # nothing here has ever changed by itself
        return model.usual_wait(act)

    # Learning

    def learn(self, step: Step) -> None:
        model, act, name = self.model, step.act, self._history.state
        state = model.states[name]
        offer = model.offers[state.observation]
        self._history.add(act, step)
        outcome = END if step.ended else self._history.state
        discovered = not step.ended and self._enter(state.depth + 1)
        self._steps_since_plan += 1
        self._insisting = None
        for goal in (amount for _, amount in step.rewards if amount > 0):
            model.goals[goal] = min(state.depth, model.goals.get(goal, state.depth))
            self._paid = True
        model.queries += [query for query in step.queries if query not in model.queries]

        nothing_happened = outcome == name and not step.rewards
        if not step.trusted or (step.reply == "timeout" and (nothing_happened or act in self._what_orders)):
            return
        if act in self._what_orders:
            offer.requests += [request for request in step.requests if request not in offer.requests]
            self._count_episode(act, offer.asked.setdefault(act, Record()))
            return

        if self._route.get(name, ("", ""))[0] == act and self._route.pop(name)[1] != outcome:
            self._setbacks[name, act] += 1
            self._route = {}
        if state.maybe_slow and act == WAIT and WAIT not in state.acts and not nothing_happened:
            state.acts.clear()  # they got the credit for the time that passed
        record = state.acts.setdefault(act, Record(free=step.free))
        if not record.outcomes:
            discoveries, tries = model.discoveries.get(act, (0, 0))
            model.discoveries[act] = discoveries + discovered, tries + 1
        elif record.outcomes.get(outcome, 0) < max(record.outcomes.values()) or not math.isclose(
            step.reward, record.reward / sum(record.outcomes.values()), abs_tol=1e-9
        ):
            record.varies = True
            model.surprises += 1
            if model.surprises == FLUKES + 1:
                model.round = min(model.round, TRIES)
        self._count_episode(act, record)
        record.outcomes[outcome] = record.outcomes.get(outcome, 0) + 1
        record.reward += step.reward
        if step.effect_ticks is not None and step.reply != "negative":
            model.longest[act] = max(model.longest.get(act, 0), step.effect_ticks)
        if nothing_happened and step.reply == "positive" and step.answer is None:
            record.unnoticed += 1
            if act != WAIT and self._could_matter(name, act) and self._should_insist(record):
                self._insisting = act
        elif step.effect_ticks is not None:
            record.ticks += max(1, step.effect_ticks)
        else:  # Nothing to wait for, or the inform was lost and the time that it took to notice says nothing.
            record.ticks += model.longest.get(act, 1)

    def _should_insist(self, record: Record) -> bool:
        """Whether to repeat at once a request that has never done anything here, before it is written off."""
        model = self.model
        if len(record.outcomes) > 1:
            return False
        if self._misses_a_goal and model.stretches == 1:  # its effects may add up, below an observed threshold
            return record.unnoticed < TRIES_WHEN_IN_DOUBT
        last_round = model.surprises > FLUKES and model.round >= TRIES_WHEN_IN_DOUBT  # it may seldom succeed
        return last_round and record.unnoticed < TRIES_BEFORE_WRITING_OFF

    def _enter(self, depth: int) -> bool:
        """Make room for the present state, and say whether it is new."""
        history = self._history
        if known := self.model.states.get(history.state):
            known.depth = min(known.depth, depth)
            return False
        self.model.states[history.state] = State(history.observation, depth)
        self.model.offers.setdefault(history.observation, Offer())
        return True

    def _count_episode(self, act: str, record: Record) -> None:
        if record.last_episode != self.model.episode:
            self.model.repeats[act] = self.model.repeats.get(act, 0) + bool(record.episodes)
            record.last_episode = self.model.episode
            record.episodes += 1

    def end(self) -> None:
        """Decide what the next episode is for: every other one runs the plan, to expose lucky guesses."""
        model = self.model
        explored_all = self._history.state not in self._route and self._explored_all()
        if explored_all or (model.goals and self._steps_since_plan > len(model.states) / 2):
            self._plan, self._steps_since_plan = self._solve(), 0
            self._unbeatable = unbeatable(model, self._plan, self.settings.ceiling)
            explored_all = explored_all and self._explored_all()  # a setback may have reopened some states
        final_run = explored_all and self._following_plan
        self._vain_runs = self._vain_runs + 1 if final_run and not self._paid else 0
        hopeless = self._vain_runs >= CONFIRMATIONS
        proven = hopeless or (final_run and self._paid)
        unconfirmed = not self._is_confirmed(self._plan) or (explored_all and not proven)
        self._following_plan = unconfirmed and (explored_all or not self._following_plan)
        met_all_starts = model.episode >= CONFIRMATIONS * len(model.starts)
        self.finished = explored_all and met_all_starts and not unconfirmed
        if hopeless and not model.noted:
            self._suspect_unseen_effects()

    def _suspect_unseen_effects(self) -> None:
        """No plan pays. If some requests change nothing visible, start again, and remember having made them."""
        model = self.model
        model.noted = model.unnoticed_requests()
        if model.noted:
            model.states, model.starts, model.queries, model.round, model.surprises = {}, {}, [], 1, 0
            self._plan, self._unbeatable = {}, set()
            self._vain_runs, self._following_plan, self.finished = 0, False, False

    def _explored_all(self) -> bool:
        """Whether nothing is left to try, after moving on to a new round or to longer waits if that would help."""
        model = self.model
        starts = [start for start, _ in usual(model.starts)]
        while self._route_to_untried(starts, now=False) is None:
            if any(state.depth > model.reach for state in model.states.values()) and self._should_go_further(starts):
                model.reach *= 2
            elif self._misses_a_goal and model.round >= TRIES and model.stretches < 2:
                model.stretches += 1
                self._forget_what_seemed_idle()
            elif model.round < TRIES_WHEN_IN_DOUBT:
                model.round *= 2
            elif not (self.settings.waiting_is_free and self._doubt_late_successes()):
                return True
        return False

    def _doubt_late_successes(self) -> bool:
        """Where a planned request works only now and then, try a long wait: time alone may be what works."""
        doubted = False
        for name, act in self._solve().items():
            state = self.model.states[name]
            if act != WAIT and state.acts[act].unnoticed and not state.maybe_slow:
                state.maybe_slow = doubted = True
                state.acts.pop(WAIT, None)
        return doubted

    def _should_go_further(self, starts: Sequence[str]) -> bool:
        if self._misses_a_goal or self.model.reach < 2 * max(self.model.goals.values()):
            return True
        return not self._solve().keys() >= set(starts)

    def _forget_what_seemed_idle(self) -> None:
        for state in self.model.states.values():
            for act, record in list(state.acts.items()):
                if record.unnoticed == sum(record.outcomes.values()):
                    del state.acts[act]

    def _is_confirmed(self, plan: dict[str, str]) -> bool:
        likely = dict.fromkeys((start for start, _ in usual(self.model.starts)), 1.0)
        pending = list(likely)
        records = ((act, record) for state in self.model.states.values() for act, record in state.acts.items())
        gambles = {act for act, record in records if record.varies and record.reward}
        for state in pending:
            record = self.model.states[state].acts.get(plan[state]) if state in plan else None
            if record is None:
                continue
            # A gamble that has always paid looks safe, unless the act has often been tried elsewhere, and held.
            act = plan[state]
            suspect = record.varies or (
                record.reward and (act in gambles or self.model.repeats[act] < 2 * CONFIRMATIONS)
            )
            if record.episodes < CONFIRMATIONS * (3 if suspect else 1):
                return False
            for outcome, _, chance in record.exits(state):
                if outcome not in likely and likely[state] * chance > RARE:
                    likely[outcome] = likely[state] * chance
                    pending.append(outcome)
        return True

    def _solve(self) -> dict[str, str]:
        return solve(self.model, max(self.settings.goals))

    def policy(self) -> Policy:
        rules, plan = [], self._solve()
        for state, act in plan.items():
            # An act that has never failed in silence is more likely to be slow today than to need repeating.
            record = self.model.states[state].acts[act]
            least = 0 if record.unnoticed else self.settings.patience
            patience = 0 if act in self.model.queries else max(least, self.model.usual_wait(act))
            rules.append(Rule((state,), act, patience, always_shows=state not in record.outcomes))
        # A request that did nothing may be one that seldom works, so it too hints at chance.
        uncertain = bool(self.model.surprises or self.model.unnoticed_requests()) or not self._is_confirmed(plan)
        return Policy(rules, keeps_answers=True, noted=self.model.noted, uncertain=uncertain)
