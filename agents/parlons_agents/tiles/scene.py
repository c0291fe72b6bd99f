"""A scene: how many tiles and holes, on how large a grid."""

import re
from dataclasses import dataclass

PAPER_SIZE = 6
MAX_SIZE = 256


@dataclass(frozen=True)
class Scene:
    tiles: int
    holes: int
    size: int = PAPER_SIZE

    def __post_init__(self) -> None:
        if not 3 <= self.size <= MAX_SIZE:
            raise ValueError(f"the size of a grid is from 3 to {MAX_SIZE}, not {self.size}")
        if min(self.tiles, self.holes) < 0:
            raise ValueError(f"a scene cannot have {self.tiles} tiles and {self.holes} holes")
        # One inner cell is kept for the agent, so that a filled hole and its tile always have room to reappear.
        room = (self.size - 2) ** 2 - 1
        if self.tiles + self.holes > room:
            raise ValueError(
                f"the scene {self} does not fit a {self.size}x{self.size} grid, which holds {room} objects "
                f"off its border: use fewer objects or a larger size"
            )

    @classmethod
    def parse(cls, text: str, size: int = PAPER_SIZE) -> "Scene":
        """ "2+1" is two tiles and one hole."""
        match = re.fullmatch(r"\s*(\d+)\s*\+\s*(\d+)\s*", text)
        if not match:
            raise ValueError(f'a scene is written TILES+HOLES, such as "2+1", not {text!r}')
        return cls(int(match[1]), int(match[2]), size)

    @property
    def objects(self) -> tuple[str, ...]:
        return ("tile",) * self.tiles + ("hole",) * self.holes

    def __str__(self) -> str:
        return f"{self.tiles}+{self.holes}"
