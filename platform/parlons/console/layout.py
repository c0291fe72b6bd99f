"""Places a graph's nodes in a square, so that those that are few edges apart lie close together."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import shortest_path

_MOST_FREE, _PIVOTS, _ROUNDS = 300, 30, 80


def lay_out(count: int, edges: list[tuple[int, int]]) -> list[list[float]]:
    """x and y from 0 to 1. A crowd gets a cell of a grid each, so that no node hides another."""
    if count < 2:
        return [[0.5, 0.5]] * count
    chance = np.random.default_rng(0)
    ends = np.array(edges, int).reshape(-1, 2).T
    graph = coo_matrix((np.ones(len(edges)), tuple(ends)), (count, count)).tocsr()
    pivots = np.arange(count) if count <= _MOST_FREE else chance.choice(count, _PIVOTS, replace=False)
    hops = shortest_path(graph, "D", directed=False, unweighted=True, indices=pivots)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    points = _scaled(hops)
    points += (chance.normal(size=count) + 1j * chance.normal(size=count)) * 1e-3  # equal nodes must be able to part
    points = _parted(_relaxed(points, hops)) if count <= _MOST_FREE else _on_a_grid(points)
    places = np.column_stack([points.real, points.imag])
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    found: list[list[float]] = (places / np.ptp(places, axis=0).max() + 0.5).round(4).tolist()
    return found


def _scaled(hops: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Classical multidimensional scaling, from the distances to some of the nodes. A point is a complex number."""
    squares = hops**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    _, directions = np.linalg.eigh(centred @ centred.T)
    points: NDArray[np.complex128] = (directions[:, -1] + 1j * directions[:, -2]) @ centred
    return points * float(hops.max() / 2 / (np.abs(points).max() or 1))


def _relaxed(points: NDArray[np.complex128], hops: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Each point moves to where the others would have it, and the near ones have most say."""
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    pulls = weights * hops
    for _ in range(_ROUNDS):
        apart = points[:, None] - points
        wanted = weights @ points + (apart * (pulls / (np.abs(apart) + 1e-9))).sum(axis=1)
        points = points + 0.8 * (wanted - points)
    return points


def _parted(points: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Pushes apart those that lie too close for their names."""
    room = np.abs(points[:, None] - points).max() * min(0.11, 0.55 / math.sqrt(len(points)))
    for _ in range(_ROUNDS // 4):
        apart = points[:, None] - points
        distances = np.abs(apart) + 1e-9
        points = points + 0.3 * (apart / distances * np.maximum(0, room - distances)).sum(axis=1)
    return points


def _on_a_grid(points: NDArray[np.complex128]) -> NDArray[np.complex128]:
    side = math.ceil(math.sqrt(len(points)))
    cells = np.empty_like(points)
    from_the_left = np.argsort(points.real)
    for column, start in enumerate(range(0, len(points), side)):
        some = from_the_left[start : start + side]
        cells[some[np.argsort(points.imag[some])]] = column + 1j * np.arange(len(some))
    return cells
