"""The tile world as text and as SVG."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise

from .world import Cell, TileWorld

_CELL = 48
# Mid-tones and translucent greys, on no background, read on a light page and on a dark one.
_GREY, _AMBER, _BLUE, _RED = "#8a909c", "#e9a23b", "#3d8bfd", "#e5484d"


def as_rows(world: TileWorld) -> tuple[str, ...]:
    """One string per row: A is the agent, T a tile, O a hole, and @ the agent in a hole."""
    marks = dict.fromkeys(world.tiles, "T") | dict.fromkeys(world.holes, "O")
    marks[world.agent] = "@" if world.agent in marks else "A"
    return tuple("".join(marks.get((x, y), ".") for x in range(world.size)) for y in range(world.size))


def as_text(world: TileWorld) -> str:
    return "\n".join(" ".join(row) for row in as_rows(world))


def as_svg(world: TileWorld, trail: Sequence[Cell] = (), caption: Sequence[str] = ()) -> str:
    """`trail` is where the agent has just been, oldest first. The lines of `caption` go under the grid."""
    side = world.size * _CELL
    line = side / 17
    height = side + (len(caption) + 0.5) * line * bool(caption)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {height:.0f}" role="img">',
        f"<title>Tile world, {world.scene}</title>",
        f'<rect width="{side}" height="{side}" rx="12" fill="{_GREY}" fill-opacity=".14"/>',
        f'<rect x="{_CELL}" y="{_CELL}" width="{side - 2 * _CELL}" height="{side - 2 * _CELL}" '
        f'fill="{_GREY}" fill-opacity=".18"/>',
    ]
    rules = "".join(f"M{at} 0V{side}M0 {at}H{side}" for at in range(_CELL, side, _CELL))
    parts.append(f'<path d="{rules}" stroke="{_GREY}" stroke-opacity=".3"/>')
    for x, y in map(_centre, world.holes):
        parts.append(f'<circle cx="{x}" cy="{y}" r="18" fill="#0d1017" stroke="{_GREY}" stroke-width="2.5"/>')
    path = [*map(_centre, trail), _centre(world.agent)]
    for age, ((x, y), (to_x, to_y)) in enumerate(pairwise(path), start=1):
        parts.append(
            f'<path d="M{x} {y}L{to_x} {to_y}" stroke="{_BLUE}" stroke-width="5" stroke-linecap="round" '
            f'stroke-opacity="{0.6 * age / len(path):.2f}"/>'
        )
    for x, y in map(_centre, world.tiles):
        parts.append(f'<rect x="{x - 17}" y="{y - 17}" width="34" height="34" rx="6" fill="{_AMBER}"/>')
        parts.append(f'<rect x="{x - 10}" y="{y - 10}" width="20" height="20" rx="3" fill="#fff" fill-opacity=".28"/>')
    x, y = path[-1]
    parts.append(f'<circle cx="{x}" cy="{y}" r="14" fill="{_RED if world.agent in world.holes else _BLUE}"/>')
    from_x, from_y = path[-2] if trail else path[-1]
    look_x, look_y = 2 * (x - from_x) / _CELL, 2 * (y - from_y) / _CELL
    for eye in (x - 5.5, x + 5.5):
        parts.append(f'<circle cx="{eye}" cy="{y - 2}" r="4.5" fill="#fff"/>')
        parts.append(f'<circle cx="{eye + look_x}" cy="{y - 2 + look_y}" r="2.2" fill="#0d1017"/>')
    for number, text in enumerate(caption, start=1):
        parts.append(
            f'<text x="{side / 2}" y="{side + (number + 0.1) * line:.0f}" fill="#7d8590" text-anchor="middle" '
            f'font-family="system-ui, sans-serif" font-size="{0.72 * line:.0f}">{escape(text)}</text>'
        )
    return "".join([*parts, "</svg>"])


def _centre(cell: Cell) -> Cell:
    return cell[0] * _CELL + _CELL // 2, cell[1] * _CELL + _CELL // 2
