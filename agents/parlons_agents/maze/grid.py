"""A maze: read from a map or drawn at random, and always solvable."""

import re
from dataclasses import dataclass
from random import Random
from typing import Self

Position = tuple[int, int]

MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
START, TREASURE, HOLE, WALL, FLOOR = "STO#."
MAX_SIZE = 200
HOLE_SHARE = 0.25


@dataclass(frozen=True)
class Grid:
    rows: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one row per line, or rows split by "/". Case and spaces do not matter. Raises ValueError."""
        rows = tuple(row for line in re.split(r"[/\r\n]", text.upper()) if (row := "".join(line.split())))
        if not rows:
            raise ValueError("the map is empty")
        if max(len(rows), len(rows[0])) > MAX_SIZE:
            raise ValueError(f"a map has at most {MAX_SIZE} rows and {MAX_SIZE} columns")
        for number, row in enumerate(rows, 1):
            if unknown := re.search(r"[^STO#.]", row):
                raise ValueError(
                    f"row {number} of the map holds {unknown[0]!r}. "
                    "Use S (start), T (treasure), the letter O (hole), # (wall) and . (floor)"
                )
            if len(row) != len(rows[0]):
                raise ValueError(f"the map is ragged: row {number} has {len(row)} cells, and row 1 has {len(rows[0])}")
        starts = "".join(rows).count(START)
        if starts != 1:
            raise ValueError(f"the map has {starts or 'no'} start{'s' * bool(starts)}. Mark exactly one cell with S")
        if TREASURE not in "".join(rows):
            raise ValueError("the map has no treasure. Mark a cell with T")
        grid = cls(rows)
        if not grid.solvable:
            raise ValueError("the map cannot be solved: every way from S to T meets a wall or a hole")
        return grid

    @classmethod
    def draw(cls, size: int, random: Random) -> Self:
        """A square maze from corner to corner, in which a quarter of the cells are holes."""
        while True:
            cells = [START, *FLOOR * (size * size - 2), TREASURE]
            for index in random.sample(range(1, len(cells) - 1), int(HOLE_SHARE * len(cells))):
                cells[index] = HOLE
            grid = cls(tuple("".join(cells[y * size : (y + 1) * size]) for y in range(size)))
            if grid.solvable:
                return grid

    def __getitem__(self, position: Position) -> str:
        x, y = position
        return self.rows[y][x] if 0 <= y < len(self.rows) and 0 <= x < len(self.rows[0]) else WALL

    @property
    def start(self) -> Position:
        y, x = divmod("".join(self.rows).index(START), len(self.rows[0]))
        return x, y

    def exits(self, position: Position) -> dict[str, Position]:
        """Where each possible move leads. Nothing leaves a hole or the treasure."""
        if self[position] not in (START, FLOOR):
            return {}
        neighbours = {move: (position[0] + dx, position[1] + dy) for move, (dx, dy) in MOVES.items()}
        return {move: neighbour for move, neighbour in neighbours.items() if self[neighbour] != WALL}

    @property
    def solvable(self) -> bool:
        reached = [self.start]
        seen = set(reached)
        for position in reached:
            new = [neighbour for neighbour in self.exits(position).values() if neighbour not in seen]
            seen.update(new)
            reached += new
        return any(self[position] == TREASURE for position in reached)
