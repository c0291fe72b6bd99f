from functools import partial
from random import Random
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from parlons import Picture, action, variable
from parlons_agents.stepping import SteppingRobot

from .drawing import as_svg, as_text
from .grid import HOLE, MAX_SIZE, TREASURE, Grid, Position

Map = Annotated[str, AfterValidator(lambda text: "/".join(Grid.parse(text).rows))]
Cell = Literal["floor", "hole", "treasure"]
CELLS: dict[str, Cell] = {HOLE: "hole", TREASURE: "treasure"}


class Robot(SteppingRobot):
    """Moves through a maze on request. It knows where the walls are, but not what is worth doing."""

    map: Map | None = None
    """One row for each line, or rows split by `/`: `S` start, `T` treasure, `O` hole, `#` wall and `.` floor."""
    size: Annotated[int, Field(ge=2, le=MAX_SIZE)] = 5
    """Without a map, the seed draws a solvable maze of this side, from corner to corner, with 25% holes."""

    x: int = variable(0)
    """Its column, from 0."""
    y: int = variable(0)
    """Its row, from 0."""
    cell: Cell = variable("floor")
    """What it stands on."""
    exits: tuple[tuple[tuple[str, ...], ...], ...] = variable((), persist=False, public=False)
    """The directions that are open from each cell."""

    async def on_start(self) -> None:
        # Not self.random: a restarted robot must find itself in the same maze.
        grid = self._grid = Grid.parse(self.map) if self.map else Grid.draw(self.size, Random(f"maze {self.seed}"))
        self.exits = tuple(tuple(tuple(grid.exits((x, y))) for x in range(len(row))) for y, row in enumerate(grid.rows))
        self._trail = [(self.x, self.y)]
        self._last_find: list[Position] = []
        if not self.restarted:
            self.reset()

    @action(requires="direction in exits[y][x]")
    def move(self, direction: Literal["up", "down", "left", "right"]) -> None:
        """Move one cell, at the end of the step."""
        self.at_end_of_step(partial(self._move, direction))

    @action
    def reset(self) -> None:
        """Go back to the start, and drop the moves still pending."""
        self.drop_pending_moves()
        self._trail = []
        self._enter(self._grid.start)

    def _move(self, direction: str) -> None:
        if position := self._grid.exits((self.x, self.y)).get(direction):
            self._enter(position)

    def _enter(self, position: Position) -> None:
        self.x, self.y = position
        self.cell = CELLS.get(self._grid[position], "floor")
        # Loops are cut out, which also bounds the trail by the size of the maze.
        if position in self._trail:
            del self._trail[self._trail.index(position) :]
        self._trail.append(position)
        if self.cell == "treasure":
            self._last_find = list(self._trail)

    def picture(self) -> Picture:
        return Picture(text=as_text(self._grid, self._trail), svg=as_svg(self._grid, self._trail, self._last_find))
