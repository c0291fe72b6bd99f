"""A learner that remembers what each act did, and plans on that model.

A state is the observation plus the values queried so far in the episode. The planner counts outcomes, rewards and
durations, walks by the cheapest known route to whatever it has tried least, and solves the counted semi-Markov model by
value iteration. It explores in rounds: everything once, then twice, and more often only if the world has proved random
or a reward is still missing. Tries are counted in episodes, since what is hidden often lasts for one.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .steps import WAIT, Choice, History, Policy, Rule, Step

END = "the end"

TRIES = 2
RELIABLE_AFTER = 8
"""An act repeated this often, in a world without surprises, needs only one try in each other state."""
TRIES_WITHOUT_EFFECT = 6
TRIES_WHEN_IN_DOUBT = 14
CONFIRMATIONS = 12
"""Episodes in which each step of the plan must have been tried; three times as many if it may be a gamble."""
FLUKES = 2
"""Surprises that are put down to a fault. One more, and the world counts as random."""
RARE = 0.05
"""An outcome this much rarer than the likeliest is not worth a detour."""
HASTE = 1e-4
"""The share of the value lost per message, and per typical effect waited for. So small that it only breaks ties."""


@dataclass(frozen=True)
class Settings:
    goals: frozenset[float]
    """The positive rewards that the task declares."""
    patience: float
    """Ticks to wait for an effect of unknown length."""
    waiting_is_free: bool = False


@dataclass(slots=True)
class Record:
    """What one act did in one state."""

    outcomes: dict[str, int] = field(default_factory=dict)
    reward: float = 0
    ticks: float = 0
    """Summed over the tries in which something happened."""
    unnoticed: int = 0
    """Tries after which the planner waited and nothing happened."""
    episodes: int = 0
    last_episode: int = 0
    free: bool = False
    varies: bool = False


@dataclass(slots=True)
class State:
    observation: str
    depth: int
    """The fewest steps known to lead here from a start."""
    acts: dict[str, Record] = field(default_factory=dict)


@dataclass(slots=True)
class Offer:
    """What peers said that they can do, at one observation."""

    requests: list[str] = field(default_factory=list)
    asked: dict[str, Record] = field(default_factory=dict)


@dataclass
class Model:
    """All that is learned, and saved."""

    states: dict[str, State] = field(default_factory=dict)
    offers: dict[str, Offer] = field(default_factory=dict)
    queries: list[str] = field(default_factory=list)
    starts: dict[str, int] = field(default_factory=dict)
    longest: dict[str, float] = field(default_factory=dict)
    """The most ticks that each act's effect has taken."""
    discoveries: dict[str, tuple[int, int]] = field(default_factory=dict)
    """How often each act led to a new state, and how often it was tried somewhere for the first time."""
    repeats: dict[str, int] = field(default_factory=dict)
    """How often each act was tried again somewhere."""
    episode: int = 0
    round: int = 1
    stretches: int = 0
    """How many times the waits were lengthened because a reward had not shown."""
    surprises: int = 0
    goals: dict[float, int] = field(default_factory=dict)
    """The least depth at which each positive reward was paid."""
    reach: int = 32
    """The depth to which it explores, which keeps it from following a counter or a dial for ever."""
    noted: list[str] = field(default_factory=list)
    """Requests without a visible effect that are part of the state, because no plan paid without them."""


class Planner:
    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings = settings
        self.model = model
        self.finished = False
        self._what_orders: Sequence[str] = ()
        self._plan: dict[str, str] = {}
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
        self._route: dict[str, tuple[str, str]] = {}
        self._setbacks = Counter[tuple[str, str]]()

    def choose(self) -> Choice | None:
        state = self._history.state
        act = self._plan.get(state) if self._following_plan else None
        if act is not None:
            self._setbacks[state, act] += 1
            if self._setbacks[state, act] > TRIES_WHEN_IN_DOUBT:
                return None
        else:
            act = self._least_tried(state)
        if act is None:
            if state not in self._route:
                self._route = self._route_to_untried([state]) or {}
            if state not in self._route:
                return None
            act = self._route[state][0]
        return Choice(act, self._patience(state, act))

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
        if self._in_doubt:
            return TRIES_WHEN_IN_DOUBT
        if stays:
            return TRIES_WITHOUT_EFFECT
        return 1 if self.model.repeats.get(act, 0) >= RELIABLE_AFTER and not self.model.surprises else TRIES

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
                if now and self._setbacks and self._setbacks[state, act] > 3:
                    continue
                for outcome, chance in _usual(record.outcomes):
                    if outcome != END and outcome not in came_from:
                        heapq.heappush(queue, (cost + (0.1 if record.free else 1) / chance, outcome, state, act))
        return None

    def _patience(self, state: str, act: str) -> float:
        model, settings = self.model, self.settings
        if act in self._what_orders or act in model.queries:
            return 0
        stretches = 0 if act in model.states[state].acts else model.stretches
        if stretches or settings.waiting_is_free or (act != WAIT and act not in model.longest):
            return max(self._usual_wait(act), settings.patience * (10 if stretches > 1 else 1))
        if act == WAIT and WAIT not in model.longest and model.discoveries.get(WAIT, (0, 0))[1] >= 3:
            return max(model.longest.values(), default=0) + 2  # nothing here has ever changed by itself
        return self._usual_wait(act)

    def _usual_wait(self, act: str) -> float:
        """Long enough for any effect seen so far, with room for a slow network."""
        longest = self.model.longest
        return 2 * (longest[act] if act in longest else max(longest.values(), default=0)) + 10

    # Learning

    def learn(self, step: Step) -> None:
        model, act, name = self.model, step.act, self._history.state
        state = model.states[name]
        offer = model.offers[state.observation]
        self._history.add(act, step)
        outcome = END if step.ended else self._history.state
        discovered = not step.ended and self._enter(state.depth + 1)
        self._steps_since_plan += 1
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
        elif step.effect_ticks is not None:
            record.ticks += max(1, step.effect_ticks)
        else:  # Nothing to wait for, or the inform was lost and the time that it took to notice says nothing.
            record.ticks += model.longest.get(act, 1)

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
        final_run = explored_all and self._following_plan
        self._vain_runs = self._vain_runs + 1 if final_run and not self._paid else 0
        hopeless = self._vain_runs >= CONFIRMATIONS
        proven = hopeless or (final_run and self._paid)
        unconfirmed = not self._plan_is_confirmed() or (explored_all and not proven)
        self._following_plan = unconfirmed and (explored_all or not self._following_plan)
        met_all_starts = model.episode >= CONFIRMATIONS * len(model.starts)
        self.finished = explored_all and met_all_starts and not unconfirmed
        if hopeless and not model.noted:
            self._suspect_unseen_effects()

    def _suspect_unseen_effects(self) -> None:
        """No plan pays. If some requests change nothing visible, start again, and remember having made them."""
        model = self.model
        acts = (act for state in model.states.values() for act, record in state.acts.items() if record.unnoticed)
        model.noted = [act for act in dict.fromkeys(acts) if act != WAIT]
        if model.noted:
            model.states, model.starts, model.queries, model.round, model.surprises = {}, {}, [], 1, 0
            self._plan, self._vain_runs, self._following_plan, self.finished = {}, 0, False, False

    def _explored_all(self) -> bool:
        """Whether nothing is left to try, after moving on to a new round or to longer waits if that would help."""
        model = self.model
        starts = [start for start, _ in _usual(model.starts)]
        while self._route_to_untried(starts, now=False) is None:
            if any(state.depth > model.reach for state in model.states.values()) and self._should_go_further(starts):
                model.reach *= 2
            elif self._misses_a_goal and model.round >= TRIES and model.stretches < 2:
                model.stretches += 1
                self._forget_what_seemed_idle()
            elif model.round < TRIES_WHEN_IN_DOUBT:
                model.round *= 2
            else:
                return True
        return False

    def _should_go_further(self, starts: Sequence[str]) -> bool:
        if self._misses_a_goal or self.model.reach < 2 * max(self.model.goals.values()):
            return True
        return not self._solve().keys() >= set(starts)

    def _forget_what_seemed_idle(self) -> None:
        for state in self.model.states.values():
            for act, record in list(state.acts.items()):
                if record.unnoticed == sum(record.outcomes.values()):
                    del state.acts[act]

    def _plan_is_confirmed(self) -> bool:
        likely = dict.fromkeys((start for start, _ in _usual(self.model.starts)), 1.0)
        pending = list(likely)
        for state in pending:
            record = self.model.states[state].acts.get(self._plan[state]) if state in self._plan else None
            if record is None:
                continue
            # A gamble that has always paid looks safe, all the more if the act has hardly been tried elsewhere.
            suspect = record.varies or (record.reward and self.model.repeats[self._plan[state]] < 2 * CONFIRMATIONS)
            if record.episodes < CONFIRMATIONS * (3 if suspect else 1):
                return False
            for outcome, chance in _usual(record.outcomes):
                if outcome not in likely and likely[state] * chance > RARE:
                    likely[outcome] = likely[state] * chance
                    pending.append(outcome)
        return True

    # Planning

    def _solve(self) -> dict[str, str]:
        """Value iteration, revisiting only the states that lead to one whose value moved."""
        model = self.model
        typical_ticks = max(1.0, sum(model.longest.values()) / max(1, len(model.longest)))
        options: dict[str, list[tuple[str, float, list[tuple[str, float]]]]] = {}
        sources: dict[str, dict[str, None]] = {name: {} for name in model.states}
        for name, state in model.states.items():
            options[name] = []
            for act, record in state.acts.items():
                tries = sum(record.outcomes.values())
                ticks = (record.ticks + record.unnoticed * self._usual_wait(act)) / tries
                discount = math.exp(-HASTE * (ticks / typical_ticks + (0 if record.free else 1)))
                # An act that may change nothing is repeated until it does: a geometric series.
                repeats = 1 / (1 - discount * record.outcomes.get(name, 0) / tries)
                onward = [
                    (outcome, repeats * discount * count / tries)
                    for outcome, count in record.outcomes.items()
                    if outcome not in (name, END)
                ]
                options[name].append((act, repeats * discount * record.reward / tries, onward))
                for outcome, _ in onward:
                    sources[outcome][name] = None

        values = dict.fromkeys(model.states, 0.0)
        precision = 1e-9 * max(self.settings.goals)
        plan: dict[str, str] = {}
        queue = deque(name for name in options if any(reward for _, reward, _ in options[name]))
        queued = set(queue)
        # A reward that can be earned again and again would keep the values growing for long after the plan is clear.
        for _ in range(300 * len(values)):
            if not queue:
                break
            name = queue.popleft()
            queued.remove(name)
            value = -math.inf
            for act, reward, onward in options[name]:
                worth = reward + sum(weight * values[outcome] for outcome, weight in onward)
                if worth > value:
                    value, plan[name] = worth, act
            if abs(value - values[name]) > precision:
                values[name] = value
                queue.extend(source for source in sources[name] if source not in queued)
                queued.update(sources[name])
        return {name: plan[name] for name in model.states if values[name]}

    def policy(self) -> Policy:
        rules = []
        for state, act in self._solve().items():
            # An act that has never failed in silence is more likely to be slow today than to need repeating.
            least = 0 if self.model.states[state].acts[act].unnoticed else self.settings.patience
            rules.append(Rule((state,), act, 0 if act in self.model.queries else max(least, self._usual_wait(act))))
        return Policy(rules, keeps_answers=True, noted=self.model.noted)


def _usual(counts: dict[str, int]) -> Iterator[tuple[str, float]]:
    """Each outcome that is not rare, with its probability."""
    total, least = sum(counts.values()), RARE * max(counts.values())
    return ((outcome, count / total) for outcome, count in counts.items() if count >= least)
