"""Policy iteration on a sparse decision process. A row is one choice in one state. A policy gives each state a row."""

import heapq
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

Integers = NDArray[np.intp]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

MOST_ROUNDS = 30
SWEEPS = 12
"""Sweeps of value iteration between two evaluations. They are cheap, and each carries good news one step further."""
DENSE_UP_TO = 80
"""A task with no more states than this does without SciPy's solvers, which take longer to import than it to solve."""
EXACT_UP_TO = 2000
"""With more states than this, exact factors can fill in until they take minutes."""


@dataclass(frozen=True)
class Process:
    owner: Integers
    """Each row's state, in order."""
    first: Integers
    """Each state's first row. It leads nowhere: to choose it is to stop."""
    moves: csr_array
    """The chance of going from each row to each state, times the discount."""

    def discounted(self, factor: float) -> "Process":
        return replace(self, moves=self.moves * factor)

    def greatest(self, by_row: Floats) -> Floats:
        """The greatest value among each state's rows."""
        return np.maximum.reduceat(by_row, self.first)

    def towards(self, goals: Flags) -> Integers:
        """A policy that takes a short way to one of these rows, and stops where there is none."""
        rows, states = self.moves.shape
        moves = self.moves.tocoo()
        # The nodes are the rows and then the states, and each arc is followed backwards.
        tails = np.concatenate([np.arange(rows), rows + moves.col])
        heads = np.concatenate([rows + self.owner, moves.row])
        lengths = np.concatenate([np.ones(rows), 1 / moves.data])
        graph = csr_array((lengths, (tails.astype(np.int32), heads.astype(np.int32))), (rows + states, rows + states))
        search = _search_small if states <= DENSE_UP_TO else _search_large
        came_from = search(graph, np.flatnonzero(goals))
        return np.where(came_from[rows:] < 0, self.first, came_from[rows:])

    def evaluate(self, policy: Integers, rewards: Floats) -> Floats:
        return accumulate(self.moves[policy], rewards[policy])

    def improve(self, policy: Integers, rewards: Floats, precision: float) -> tuple[Integers, Floats]:
        """The best policy and its values, starting from one that does not loop for ever at a loss."""
        values = self.evaluate(policy, rewards)
        for _ in range(MOST_ROUNDS):
            worth = rewards + self.moves @ values
            gains = self.greatest(worth) - worth[policy]
            if np.all(gains <= precision + 1e-12 * np.abs(values)):
                break
            for _ in range(SWEEPS):
                worth = rewards + self.moves @ self.greatest(worth)
            best = np.flatnonzero(worth == self.greatest(worth)[self.owner])
            policy = best[np.searchsorted(best, self.first)]
            values = self.evaluate(policy, rewards)
        return policy, values


def _search_small(graph: csr_array, sources: Integers) -> Integers:
    """The node before each on a shortest way from any source, or a negative number if there is none."""
    bounds, heads, lengths = graph.indptr.tolist(), graph.indices.tolist(), graph.data.tolist()
    came_from = [-1] * graph.shape[0]
    distances = [math.inf] * graph.shape[0]
    for source in sources.tolist():
        distances[source] = 0.0
    queue = sorted((0.0, -source) for source in sources.tolist())  # among equals the last node is first, as in SciPy
    while queue:
        distance, negated = heapq.heappop(queue)
        node = -negated
        if distance > distances[node]:
            continue
        for arc in range(bounds[node], bounds[node + 1]):
            head, further = heads[arc], distance + lengths[arc]
            if further < distances[head]:
                distances[head] = further
                came_from[head] = node
                heapq.heappush(queue, (further, -head))
    return np.array(came_from, dtype=np.intp)


def _search_large(graph: csr_array, sources: Integers) -> Integers:
    from scipy.sparse.csgraph import dijkstra

    _, came_from, _ = dijkstra(graph, indices=sources, min_only=True, return_predecessors=True)
    return np.asarray(came_from, dtype=np.intp)


def accumulate(moves: csr_array, rewards: Floats) -> Floats:
    """The sum of the rewards along a chain from each state: the solution of x = rewards + moves @ x."""
    if len(rewards) <= DENSE_UP_TO:
        return np.asarray(np.linalg.solve(np.eye(len(rewards)) - moves.toarray(), rewards), dtype=float)
    from scipy.sparse.linalg import LinearOperator, gmres, spilu, splu

    system = (eye_array(len(rewards), format="csr") - moves).tocsc()
    if len(rewards) <= EXACT_UP_TO:
        return np.asarray(splu(system).solve(rewards))
    rough = spilu(system, drop_tol=1e-6, fill_factor=10, diag_pivot_thresh=0)
    preconditioner = LinearOperator(system.shape, rough.solve)
    values, _ = gmres(system, rewards, rough.solve(rewards), M=preconditioner, rtol=1e-11, restart=30, maxiter=5)
    return np.asarray(values)
