"""The rules of the tile world, written once for the agent, Gymnasium, the batch runs and the exact optimum.

x grows east and y south. Objects are numbered tiles first, then holes.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from parlons_agents.behaviours import Body
from parlons_agents.behaviours.compiled import kernel
from parlons_agents.behaviours.policy import Seed
from parlons_agents.behaviours.worlds import Ints

from .scene import PAPER_SIZE, Scene

Cell: TypeAlias = tuple[int, int]

ACTIONS = ("N", "E", "S", "W")
DIRECTIONS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
NEAR = len(DIRECTIONS)  # a percept is the index of a direction, plus NEAR inside the 3x3 square around the agent
BODY = Body({"tile": 2 * NEAR, "hole": 2 * NEAR}, len(ACTIONS))
FILL_REWARD, FALL_REWARD = 1.0, -3.0

EMPTY, BORDER = -1, -2  # what the grid holds where it holds no object
MOVED, FELL, FILLED = 0, 1, 2
_DX, _DY = (0, 1, 0, -1), (-1, 0, 1, 0)


@cache
def _sight(size: int) -> Ints:
    """The percept of an object at (dx, dy) from the agent, at [dy + size - 1, dx + size - 1]."""
    dy, dx = np.mgrid[1 - size : size, 1 - size : size]
    sector = np.rint(np.arctan2(dx, -dy) / (np.pi / 4)).astype(np.int64) % len(DIRECTIONS)
    return np.asarray(sector + NEAR * (np.maximum(abs(dx), abs(dy)) <= 1), np.int64)


class TileWorld(NamedTuple):
    """Make one with `new_world` or `arranged`. Its arrays change in place."""

    size: int
    tile_count: int
    grid: Ints  # [y, x]: an object, EMPTY or BORDER
    places: Ints  # (x, y) of each object, then of the agent
    percepts: Ints
    sight: Ints
    random: NDArray[np.uint64]
    fill_reward: float
    fall_reward: float

    @property
    def scene(self) -> Scene:
        return Scene(self.tile_count, len(self.percepts) - self.tile_count, self.size)

    @property
    def objects(self) -> tuple[str, ...]:
        return self.scene.objects

    @property
    def agent(self) -> Cell:
        return _cells(self.places[-1:])[0]

    @property
    def tiles(self) -> list[Cell]:
        return _cells(self.places[: self.tile_count])

    @property
    def holes(self) -> list[Cell]:
        return _cells(self.places[self.tile_count : -1])

    def observe(self) -> list[int]:
        return list(self.percepts.tolist())

    def step(self, action: int) -> float:
        """Move N, E, S or W (0 to 3), and return the reward."""
        if not 0 <= action < 4:
            raise ValueError("an action is 0, 1, 2 or 3, for N, E, S or W")
        return _step(self, action)


def _cells(places: Ints) -> list[Cell]:
    return [(x, y) for x, y in places.tolist()]


@kernel
def put(world: TileWorld, thing: int, x: int, y: int) -> None:
    world.grid[y, x] = thing
    world.places[thing, 0], world.places[thing, 1] = x, y


@kernel
def move(world: TileWorld, action: int) -> tuple[int, int, int]:
    """The part of a step that is certain. Returns what happened, and the tile and hole that left the grid, if any."""
    agent, dx, dy = len(world.percepts), _DX[action], _DY[action]
    x, y = world.places[agent, 0] + dx, world.places[agent, 1] + dy
    if not (0 <= x < world.size and 0 <= y < world.size):
        return MOVED, EMPTY, EMPTY
    outcome, tile, hole = FELL if world.grid[y, x] >= world.tile_count else MOVED, EMPTY, EMPTY
    row = 0
    while 0 <= world.grid[y + row * dy, x + row * dx] < world.tile_count:
        row += 1
    if row:
        beyond = world.grid[y + row * dy, x + row * dx]
        if beyond == BORDER:
            return MOVED, EMPTY, EMPTY
        for ahead in range(row, 0, -1):
            put(world, world.grid[y + (ahead - 1) * dy, x + (ahead - 1) * dx], x + ahead * dx, y + ahead * dy)
        world.grid[y, x] = EMPTY
        if beyond != EMPTY:
            outcome, tile, hole = FILLED, world.grid[y + row * dy, x + row * dx], beyond
            world.grid[y + row * dy, x + row * dx] = EMPTY
    world.places[agent, 0], world.places[agent, 1] = x, y
    return outcome, tile, hole


@kernel
def is_free(world: TileWorld, x: int, y: int) -> bool:
    """Whether an object may appear here."""
    agent = len(world.percepts)
    return bool(world.grid[y, x] == EMPTY and (x != world.places[agent, 0] or y != world.places[agent, 1]))


@kernel
def reward_for(world: TileWorld, outcome: int) -> float:
    return world.fill_reward if outcome == FILLED else world.fall_reward if outcome == FELL else 0.0


@kernel
def _draw(state: NDArray[np.uint64], count: int) -> int:
    """A number below `count`, from the high bits of Knuth's 64-bit congruential generator, whose state is an array."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64(state[0] >> np.uint64(32)) * count >> 32)


@kernel
def _appear(world: TileWorld, thing: int) -> None:
    while True:
        x, y = 1 + _draw(world.random, world.size - 2), 1 + _draw(world.random, world.size - 2)
        if is_free(world, x, y):
            put(world, thing, x, y)
            return


@kernel
def _look(world: TileWorld) -> None:
    agent = len(world.percepts)
    left, top = world.places[agent, 0] + 1 - world.size, world.places[agent, 1] + 1 - world.size
    for thing in range(agent):
        world.percepts[thing] = world.sight[world.places[thing, 1] - top, world.places[thing, 0] - left]


@kernel
def _step(world: TileWorld, action: int) -> float:
    outcome, tile, hole = move(world, action)
    if outcome == FILLED:
        _appear(world, tile)
        _appear(world, hole)
    _look(world)
    return reward_for(world, outcome)


def arranged(
    agent: Cell,
    tiles: Sequence[Cell],
    holes: Sequence[Cell],
    size: int = PAPER_SIZE,
    seed: Seed = 0,
    *,
    fill_reward: float = FILL_REWARD,
    fall_reward: float = FALL_REWARD,
) -> TileWorld:
    """A world with everything where you say. The seed decides where objects reappear."""
    Scene(len(tiles), len(holes), size)
    if not all(0 <= value < size for value in agent) or tuple(agent) in map(tuple, tiles):
        raise ValueError(f"the agent cannot stand at {agent}: that is on a tile or off the {size}x{size} grid")
    grid = np.full((size, size), BORDER, np.int64)
    grid[1:-1, 1:-1] = EMPTY
    for thing, (x, y) in enumerate([*tiles, *holes]):
        if not (0 <= x < size and 0 <= y < size and grid[y, x] == EMPTY):
            raise ValueError(f"no object can be at {(x, y)}: tiles and holes stay off the border, one to a cell")
        grid[y, x] = thing
    places = np.array([*tiles, *holes, agent], np.int64)
    state = np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64)
    percepts = np.zeros(len(places) - 1, np.int64)
    world = TileWorld(
        size, len(tiles), grid, places, percepts, _sight(size), state, float(fill_reward), float(fall_reward)
    )
    _look(world)
    return world


def new_world(
    scene: Scene | str, seed: Seed = 0, *, fill_reward: float = FILL_REWARD, fall_reward: float = FALL_REWARD
) -> TileWorld:
    """A world with everything placed at random. A scene given as text, such as "2+2", is on the paper's 6x6 grid."""
    scene = Scene.parse(scene) if isinstance(scene, str) else scene
    random, inner = np.random.default_rng(seed), scene.size - 2
    chosen = random.choice(inner**2, scene.tiles + scene.holes, replace=False).tolist()
    cells = [(1 + cell % inner, 1 + cell // inner) for cell in chosen]
    while (agent := (int(random.integers(scene.size)), int(random.integers(scene.size)))) in cells:
        pass
    tiles, holes = cells[: scene.tiles], cells[scene.tiles :]
    return arranged(agent, tiles, holes, scene.size, random, fill_reward=fill_reward, fall_reward=fall_reward)
