"""The acts that were never tried, and the shortest sure way to one.

The search is Koenig and Likhachev's "Adaptive A*". Each search leaves a lower bound on the distance from every state
that it passed, so the next goes almost straight, and an act costs no more time as the table grows.
"""

import heapq
import math
from collections.abc import Iterator

from .steps import WAIT
from .table import END, State, Table

SELDOM = 0.1
"""An act that leaves its state less often than this is no sure way to anywhere."""
PROMISING = 0.5
"""Acts that find new states at least this share as often as the best does are tried everywhere before the others."""


class Frontier:
    def __init__(self, table: Table, reach: float) -> None:
        self._searches = [_Search(table, reach, PROMISING), _Search(table, reach, 0)]

    def next_act(self, name: str) -> str | None:
        """An untried act, or the first step towards one."""
        return next((act for search in self._searches if (act := search.next_act(name))), None)


class _Search:
    def __init__(self, table: Table, reach: float, least_promise: float) -> None:
        self._table = table
        self._reach = reach
        self._least_promise = least_promise
        self._at_least: dict[str, float] = {}
        self._route: dict[str, str] = {}
        self._target = ""

    def untried(self, name: str) -> str | None:
        """The act to try first among those never tried in this state."""
        table = self._table
        state = table.states[name]
        if state.depth > self._reach:
            return None
        untried = table.untried(state)
        # Waiting comes first: in a state that passes by itself, other acts would get the credit.
        if untried and (untried[0] == WAIT or untried[0] in table.what_orders):
            return untried[0]
        if not untried:
            return None
        if withheld := [request for request in state.withheld if request in untried]:
            return withheld[0]
        best = max(untried, key=self._promise)
        return best if self._promise(best) >= self._least_promise * max(map(self._promise, table.first_tries)) else None

    def _promise(self, act: str) -> float:
        """The chance that it breaks new ground."""
        return (self._table.discoveries[act] + 1) / (self._table.first_tries[act] + 2)

    def next_act(self, name: str) -> str | None:
        if act := self.untried(name):
            return act
        if name not in self._route or not self.untried(self._target):
            self._search(name)
        return self._route.get(name)

    def _search(self, origin: str) -> None:
        at_least = self._at_least
        self._route = {}
        # Among equal estimates the furthest state comes first, since it is the nearest to a target.
        queue = [(at_least.get(origin, 0.0), 0.0, origin, "", "")]
        reached: dict[str, tuple[float, str, str]] = {}
        distance = math.inf
        while queue and queue[0][0] < math.inf:
            _, negated_cost, name, before, by = heapq.heappop(queue)
            if name in reached:
                continue
            reached[name] = -negated_cost, before, by
            if self.untried(name):
                distance = -negated_cost
                self._target = name
                while name != origin:
                    _, name, act = reached[name]
                    self._route[name] = act
                break
            for act, outcome, tries in _sure_ways(name, self._table.states[name]):
                if outcome not in reached:
                    cost = tries - negated_cost
                    heapq.heappush(queue, (cost + at_least.get(outcome, 0), -cost, outcome, name, act))
        for name, (cost, _, _) in reached.items():
            at_least[name] = distance - cost


def _sure_ways(name: str, state: State) -> Iterator[tuple[str, str, int]]:
    """Each act that has only ever left for one other state, that state, and the tries that it takes.

    A first question counts too, with each of its usual answers: it risks nothing, and can be asked in every episode.
    """
    for act, record in state.acts.items():
        exits = {outcome: seen for outcome, seen in record.outcomes.items() if outcome != name}
        first_question = name == state.observation and not any(seen.decisions for seen in exits.values())
        if len(exits) == 1 or first_question:
            for outcome, seen in exits.items():
                if outcome != END and seen.count >= SELDOM * record.tries:
                    yield act, outcome, round(record.tries / seen.count)
