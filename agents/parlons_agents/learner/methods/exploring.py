"""One episode of exploring: an untried act if there is a sure way to one, and else the way to the greatest doubt."""

from random import Random

from .doubt import Doubt
from .frontier import Frontier
from .steps import Step
from .table import Record, Table

WANDERING = (0, 0, 0.1, 0.5)
"""Each episode draws its share of random acts from these. They vary the histories that splits are found in."""
WORTH_A_RESET = 2
"""The episode ends where the starts hold this many times more doubt."""
INSISTENCE = 16
"""How often a request that has never led anywhere is repeated in one episode, in case its effects add up."""


class Exploration:
    def __init__(self, table: Table, frontier: Frontier, doubt: Doubt | None, random: Random, can_reset: bool) -> None:
        self._table = table
        self._frontier = frontier
        self._doubt = doubt
        self._random = random
        self._can_reset = can_reset
        self._wandering = random.choice(WANDERING)
        self._begun = False
        self._tries_left: dict[tuple[str, str], float] = {}
        self._barred: set[tuple[str, str]] = set()
        """Acts that too often led nowhere. What is hidden often lasts an episode, so they wait for the next."""

    def choose(self, name: str) -> str | None:
        """The next act, or None to end the episode."""
        act = self._frontier.next_act(name)
        if act and (name, act) not in self._barred:
            return act
        if self._doubt is None:
            return None
        if self._random.random() < self._wandering:
            return self._random_act(name)
        if not self._doubt.leads_on:
            return self._doubt.plan.acts.get(name) or self._random_act(name)
        act, doubt = self._doubt.best_act(name, self._table.states[name], self._barred)
        if not self._can_reset:
            return act or self._random_act(name)
        return None if self._begun and WORTH_A_RESET * doubt < self._doubt.at_start else act

    def note(self, name: str, step: Step, outcome: str) -> None:
        self._begun = True
        if step.changed and not self._can_reset:  # with no episodes, what is hidden can only change with a decision
            self._tries_left.clear()
            self._barred.clear()
        if not step.informative or outcome != name or step.changed:
            return
        pair = name, step.act
        if pair not in self._tries_left:
            self._tries_left[pair] = _tries_worth_making(name, self._table.states[name].acts[step.act], step)
        self._tries_left[pair] -= 1
        if self._tries_left[pair] <= 0:
            self._barred.add(pair)

    def _random_act(self, name: str) -> str | None:
        """Questions and waits that have always been in vain here get ever rarer."""
        state = self._table.states[name]
        acts = [act for act in self._table.acts(state) if (name, act) not in self._barred]
        weights = [1 / (1 + state.acts[act].tries) if _is_idle(name, state.acts.get(act)) else 1 for act in acts]
        return self._random.choices(acts, weights)[0] if acts else None


def _tries_worth_making(name: str, record: Record, step: Step) -> float:
    """Three times as many as it usually takes the act to lead elsewhere."""
    leaves = record.tries - record.outcomes[name].count
    if leaves:
        return 3 * record.tries / leaves
    return INSISTENCE if step.kind == "request" and step.reply != "refused" else 1


def _is_idle(name: str, record: Record | None) -> bool:
    return record is not None and list(record.outcomes) == [name] and not record.outcomes[name].decisions
