"""The maze, the robot and its route, for the terminal and for the console."""

from collections.abc import Sequence
from itertools import pairwise

from .grid import FLOOR, HOLE, START, TREASURE, WALL, Grid, Position

ARROWS = {(0, -1): "↑", (0, 1): "↓", (-1, 0): "←", (1, 0): "→"}
CELL = 40
# Mid-tones and a translucent grey, which read on a light page and on a dark one.
GREY, BLUE, GOLD, RED = "#8891a0", "#3b82f6", "#f5b014", "#e5484d"


def caption(grid: Grid, trail: Sequence[Position]) -> str:
    moves = f"{len(trail) - 1} move{'s' * (len(trail) != 2)}"
    if grid[trail[-1]] == TREASURE:
        return f"The robot reached the treasure in {moves}."
    if grid[trail[-1]] == HOLE:
        return f"The robot fell into a hole after {moves}."
    return f"The robot is at x={trail[-1][0]}, y={trail[-1][1]}."


def as_text(grid: Grid, trail: Sequence[Position]) -> str:
    cells = [list(row.replace(FLOOR, "·")) for row in grid.rows]
    for (x, y), (next_x, next_y) in pairwise(trail):
        cells[y][x] = ARROWS[next_x - x, next_y - y]
    if grid[trail[-1]] != TREASURE:
        cells[trail[-1][1]][trail[-1][0]] = "@"
    edge = "─" * (2 * len(cells[0]) + 1)
    rows = [f"│ {' '.join(row)} │" for row in cells]
    return "\n".join([f"┌{edge}┐", *rows, f"└{edge}┘", f"{caption(grid, trail)} (T treasure, O hole, # wall)"])


def as_svg(grid: Grid, trail: Sequence[Position], last_find: Sequence[Position]) -> str:
    """The robot's trail is a solid line. Its last route to the treasure is dotted."""
    width, height = CELL * len(grid.rows[0]), CELL * len(grid.rows)
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        f"<title>{caption(grid, trail)}</title>",
        f'<pattern id="floor" width="{CELL}" height="{CELL}" patternUnits="userSpaceOnUse">'
        f'<rect x="1.5" y="1.5" width="37" height="37" rx="6" fill="{GREY}" fill-opacity=".16"/></pattern>',
        f'<rect width="{width}" height="{height}" fill="url(#floor)"/>',
    ]
    marks = [((x, y), cell) for y, row in enumerate(grid.rows) for x, cell in enumerate(row) if cell != FLOOR]
    shapes += [_at(position, _SHAPES[cell]) for position, cell in marks if cell != TREASURE]
    shapes.append(_line(last_find, f'stroke="{GOLD}" stroke-width="3.5" stroke-dasharray="0 8"'))
    shapes.append(_line(trail, f'stroke="{BLUE}" stroke-width="5"'))
    shapes += [_at(position, _SHAPES[cell]) for position, cell in marks if cell == TREASURE]
    robot = _ROBOT.format(colour=RED if grid[trail[-1]] == HOLE else BLUE)
    # On the treasure the robot steps aside, so that both show.
    aside = grid[trail[-1]] == TREASURE
    shapes.append(_at(trail[-1], f'<g transform="translate(-9 -9) scale(.75)">{robot}</g>' if aside else robot))
    return "".join([*shapes, "</svg>"])


_SHAPES = {
    WALL: f'<rect x="-18.5" y="-18.5" width="37" height="37" rx="6" fill="{GREY}"/>',
    HOLE: f'<circle r="12" fill="#12151c" stroke="{GREY}" stroke-width="2"/>',
    START: f'<circle r="7" fill="none" stroke="{BLUE}" stroke-width="3"/>',
    TREASURE: f'<path d="M-8-10H8L14-2 0 14-14-2Z" fill="{GOLD}"/>'
    '<path d="M-14-2H14M-4-10-6-2 0 14 6-2 4-10" fill="none" stroke="#9a6700" stroke-linejoin="round"/>',
}
_ROBOT = (
    '<path d="M0-8V-13" stroke="{colour}" stroke-width="2"/><circle cy="-14" r="2.4" fill="{colour}"/>'
    '<rect x="-12" y="-8" width="24" height="20" rx="6" fill="{colour}" stroke="#fff" stroke-width="1.2"/>'
    '<circle cx="-5" r="2.6" fill="#fff"/><circle cx="5" r="2.6" fill="#fff"/>'
    '<path d="M-4 6.5H4" stroke="#fff" stroke-width="1.8" stroke-linecap="round"/>'
)


def _centre(position: Position) -> str:
    return f"{CELL * position[0] + CELL // 2},{CELL * position[1] + CELL // 2}"


def _at(position: Position, shape: str) -> str:
    return f'<g transform="translate({_centre(position)})">{shape}</g>'


def _line(route: Sequence[Position], style: str) -> str:
    points = " ".join(map(_centre, route))
    return f'<polyline points="{points}" fill="none" stroke-linecap="round" stroke-linejoin="round" {style}/>'
