"""The best possible reward per step for an agent that sees the whole grid: a bound on every policy.

Relative value iteration over all the states of a scene, with the world's own rules. A state is a layout of tiles
and holes, and the agent's cell.
"""

import math
from itertools import combinations

import numpy as np

from parlons_agents.behaviours.compiled import loop
from parlons_agents.behaviours.worlds import Floats, Ints

from .scene import Scene
from .world import ACTIONS, EMPTY, TileWorld, move, new_world, put, reward_for

MAX_STATES = 2_000_000
_TILE, _HOLE = 1, 2
_TOLERANCE = 1e-6
_MAX_SWEEPS = 10_000


def _keys(cells: int, tiles: int, holes: int) -> Ints:
    """Every layout, in order, as a number with two bits per inner cell: _TILE, _HOLE or nothing."""
    keys = [
        sum(_TILE << 2 * cell for cell in tiled) + sum(_HOLE << 2 * cell for cell in holed)
        for tiled in combinations(range(cells), tiles)
        for holed in combinations([cell for cell in range(cells) if cell not in tiled], holes)
    ]
    return np.array(sorted(keys), np.int64)


@loop
def _try_every_move(world: TileWorld, keys: Ints, after: Ints, agents: Ints, rewards: Floats) -> None:
    """By action, layout and agent's cell: the layout before anything reappears, the agent's cell, the reward."""
    inner, count = world.size - 2, len(world.percepts)
    for action, layout, agent in np.ndindex(after.shape):
        tile, hole = 0, world.tile_count
        for cell in range(inner**2):
            kind, x, y = keys[layout] >> 2 * cell & 3, 1 + cell % inner, 1 + cell // inner
            world.grid[y, x] = EMPTY
            if kind:
                put(world, tile if kind == _TILE else hole, x, y)
                tile, hole = tile + (kind == _TILE), hole + (kind == _HOLE)
        world.places[count, 0], world.places[count, 1] = agent % world.size, agent // world.size
        outcome, tile, hole = move(world, action)
        for thing in range(count):
            if thing != tile and thing != hole:
                cell = (world.places[thing, 1] - 1) * inner + world.places[thing, 0] - 1
                after[action, layout, agent] += (_TILE if thing < world.tile_count else _HOLE) << 2 * cell
        agents[action, layout, agent] = world.places[count, 1] * world.size + world.places[count, 0]
        rewards[action, layout, agent] = reward_for(world, outcome)


class _Reappearance:
    """Averages a value over the free cells where one more object can appear."""

    def __init__(self, before: Ints, after: Ints, kind: int, inner_cells: Ints, size: int) -> None:
        shifts = 2 * np.arange(len(inner_cells))
        empty = (before[:, None] >> shifts & 3) == 0
        self._layouts = np.searchsorted(after, before[:, None] + (kind << shifts)) * empty
        free = empty[:, :, None] & (inner_cells[:, None] != np.arange(size**2))
        self._chances = free / free.sum(axis=1, keepdims=True)

    def mean(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("lca,lca->la", self._chances, values[self._layouts]))


def optimum(scene: Scene) -> float:
    """The optimal mean reward per step. Raises ValueError past MAX_STATES states or a size of 7."""
    size, cells, tiles, holes = scene.size, (scene.size - 2) ** 2, scene.tiles, scene.holes
    if not (tiles and holes):
        return 0.0
    if size > 7 or size**2 * math.comb(cells, tiles) * math.comb(cells - tiles, holes) > MAX_STATES:
        raise ValueError(f"{scene} on {size}x{size} is past the exact optimum's limits: size 7, {MAX_STATES:,} states")
    whole, no_hole, neither = (_keys(cells, tiles - a, holes - b) for a, b in ((0, 0), (0, 1), (1, 1)))
    inner_cells = np.arange(size**2).reshape(size, size)[1:-1, 1:-1].ravel()
    tile_appears = _Reappearance(neither, no_hole, _TILE, inner_cells, size)
    hole_appears = _Reappearance(no_hole, whole, _HOLE, inner_cells, size)

    shape = (len(ACTIONS), len(whole), size**2)
    after, successors, rewards = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape)
    _try_every_move(new_world(scene), whole, after, successors, rewards)
    keys = np.concatenate([whole, neither])
    order = np.argsort(keys)
    for action in range(len(ACTIONS)):
        successors[action] += size**2 * order[np.searchsorted(keys[order], after[action])]
    del after
    possible = np.ones(shape[1:], bool)  # the agent is never on a tile
    possible[:, inner_cells] = (whole[:, None] >> 2 * np.arange(cells) & 3) != _TILE

    values = np.zeros(shape[1:])
    for _ in range(_MAX_SWEEPS):
        table = np.concatenate([values, tile_appears.mean(hole_appears.mean(values))]).ravel()
        gain = (rewards + table[successors]).max(axis=0) - values
        low, high = gain[possible].min(), gain[possible].max()
        if high - low < _TOLERANCE:
            return float(low + high) / 2
        values += 0.8 * gain  # a partial step, since values oscillate on a grid whose cells alternate like a chessboard
    raise ValueError(f"{scene} on {size}x{size} has no single optimum: it depends on where the objects start")
