"""`[networks.NAME]`: who is whose neighbour, from a table of edges or from a generator."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError, field_validator, model_validator

from parlons.errors import explain_invalid, suggest

from .rows import MISSING, ROW_LABELS, Table, name_for
from .text import Text

MAX_EDGES = 2_000_000
Edges = dict[tuple[str, str], dict[str, Any]]
Neighbours = dict[str, dict[str, dict[str, Any]]]
"""For each agent, its neighbours and the attributes of the edges to them."""

_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!")
_KINDS = {
    "ring": ("k",),
    "grid": ("columns", "wrap"),
    "complete": (),
    "star": (),
    "small-world": ("k", "p"),
    "scale-free": ("m",),
    "random": ("p",),
}
_TABLE_KEYS = ("directed", "encoding", "sheet")
_ENDS = (("from", "to"), ("source", "target"))
_Count = Annotated[int, Field(ge=1, strict=True)]


class Network(BaseModel):
    """As it is written."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    agents: list[str] = ["*"]
    attributes: dict[str, Any] = {}
    """Of every edge, where the table gives none."""
    edges: str | None = None
    directed: StrictBool = False
    encoding: str | None = None
    sheet: str | None = None
    kind: str | None = None
    k: Annotated[int, Field(ge=2, multiple_of=2, strict=True)] | None = None
    p: Annotated[float, Field(ge=0, le=1)] = 0.1
    m: _Count = 2
    columns: _Count | None = None
    wrap: StrictBool = False

    @field_validator("agents", mode="before")
    @classmethod
    def _one_or_several(cls, agents: Any) -> Any:
        return [agents] if isinstance(agents, str) else agents

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, written: str) -> str:
        if (kind := re.sub("[ _]", "-", written.lower())) not in _KINDS:
            raise ValueError(f"there is no kind {written!r}. {suggest(kind, _KINDS, 'kinds')}")
        return kind

    @field_validator("attributes")
    @classmethod
    def _plain_values(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(value, int | float | Decimal | str) for value in attributes.values()):
            raise ValueError("an edge's attribute is a number, text, true or false")
        return {key: float(value) if isinstance(value, Decimal) else value for key, value in attributes.items()}

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if bool(self.kind) == bool(self.edges):
            raise ValueError('a network has either edges = "FILE.csv" or a kind, such as kind = "ring"')
        own = _KINDS[self.kind] if self.kind else _TABLE_KEYS
        for key in sorted(self.model_fields_set - {"agents", "attributes", "edges", "kind", *own}):
            raise ValueError(
                f"{key} does not go with {self.kind or 'edges'}, which takes {', '.join(own) or 'nothing'}"
            )
        return self

    @property
    def degree(self) -> int:
        """How many neighbours each has on the ring, also on that from which a small world is made."""
        return self.k or (2 if self.kind == "ring" else 4)


@dataclass(frozen=True)
class NetworkEntry:
    written: Network
    members: list[str]
    edges: Edges
    """Those of its table."""


def read_networks(tables: Any, agents: Mapping[str, str], folder: Path) -> dict[str, NetworkEntry]:
    """`agents` gives the name of each one's table. Raises ValueError."""
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError('each network needs a table of its own, such as [networks.street] with kind = "ring"')
    networks = {}
    for name, table in tables.items():
        try:
            for key in table.keys() - Network.model_fields.keys():
                raise ValueError(f"unknown key {key!r}. {suggest(key, Network.model_fields, 'keys')}")
            written = Network.model_validate(table)
            members = _members(written.agents, agents)
            _check_size(written, len(members))
            networks[name] = NetworkEntry(written, list(members), _read_edges(written, members, folder))
        except ValueError as error:
            problem = explain_invalid(error) if isinstance(error, ValidationError) else error
            raise ValueError(f"networks.{name}: {problem}") from None
    return networks


def connect(networks: Mapping[str, NetworkEntry], seed: int) -> dict[str, Neighbours]:
    """The same in every process. Neighbours come in the scenario's order."""
    return {name: _neighbours(entry, Random(f"{seed}/networks/{name}")) for name, entry in networks.items()}


def _neighbours(entry: NetworkEntry, chance: Random) -> Neighbours:
    written, members = entry.written, entry.members
    edges = entry.edges
    if written.kind:
        pairs = _generate(written, len(members), chance)
        edges = {(members[one], members[other]): written.attributes for one, other in pairs if one != other}
    towards: Neighbours = {member: {} for member in members}
    for (source, target), attributes in edges.items():
        towards[target][source] = attributes
        if not written.directed:
            towards[source][target] = attributes
    neighbours: Neighbours = {member: {} for member in members}
    for target, sources in towards.items():
        for source, attributes in sources.items():
            neighbours[source][target] = attributes
    return neighbours


def _members(patterns: list[str], agents: Mapping[str, str]) -> dict[str, str]:
    chosen = set()
    for pattern in patterns:
        found = [name for name, table in agents.items() if pattern == table or fnmatchcase(name, pattern)]
        if not found:
            raise ValueError(f"no agent is named {pattern!r}. {suggest(pattern, agents, 'agents')}")
        chosen.update(found)
    return {name: table for name, table in agents.items() if name in chosen}


def _check_size(written: Network, count: int) -> None:
    pairs = count * (count - 1) / 2
    sizes = {"complete": pairs, "random": pairs * written.p, "scale-free": count * written.m, "grid": count * 2}
    edges = min(pairs, sizes.get(written.kind, count * written.degree / 2)) if written.kind else 0
    if edges > MAX_EDGES:
        raise ValueError(f"it would have about {edges:,.0f} edges, and the limit is {MAX_EDGES:,}")
    if written.wrap and count % (columns := _columns(written, count)):
        raise ValueError(f"a grid that wraps has full rows, and {count} agents do not fill {columns} columns")


def _columns(written: Network, count: int) -> int:
    return min(count, written.columns or math.ceil(math.sqrt(count)))


def _generate(written: Network, count: int, chance: Random) -> Iterable[tuple[int, int]]:
    import networkx as nx  # it takes longer to load than all the rest

    graph: Any
    if written.kind == "grid":
        columns = _columns(written, count)
        graph = nx.grid_2d_graph(math.ceil(count / columns), columns, periodic=written.wrap)
        graph = nx.convert_node_labels_to_integers(graph, ordering="sorted").subgraph(range(count))
    elif written.kind == "star":
        graph = nx.star_graph(range(count))
    elif written.kind == "random":
        graph = nx.fast_gnp_random_graph(count, written.p, chance)
    elif written.kind == "scale-free" and written.m < count:
        graph = nx.barabasi_albert_graph(count, written.m, chance)
    elif written.kind in ("ring", "small-world") and written.degree < count:
        graph = nx.watts_strogatz_graph(count, written.degree, 0 if written.kind == "ring" else written.p, chance)
    else:  # also where there are too few agents for that many neighbours
        graph = nx.complete_graph(count)
    return list(graph.edges)


def _read_edges(written: Network, members: Mapping[str, str], folder: Path) -> Edges:
    if not written.edges:
        return {}
    table = Table(folder / written.edges, folder, written.encoding, written.sheet, row_is="edge")
    ends, tables = _end_columns(table, members), set(members.values())
    others = [column for column in table.columns if column not in (*ends, ROW_LABELS)]
    for column in others:
        _drop_missing(table.rows, column)
    edges: Edges = {}
    for row in filter(None, table.rows):
        where = next(iter(row.values())).origin
        source, target = (_member(row.get(column), f"{where}, {column}", members, tables) for column in ends)
        if source == target:
            raise ValueError(f"{where}: {source} cannot be its own neighbour")
        attributes = written.attributes | {column: _value(row[column]) for column in others if column in row}
        edge = (target, source) if (target, source) in edges and not written.directed else (source, target)
        if edges.setdefault(edge, attributes) != attributes:
            hint = "" if edge == (source, target) else ". If each direction has its own, write directed = true"
            raise ValueError(f"{where}: an earlier row joins {source} and {target} with other attributes{hint}")
    return edges


def _end_columns(table: Table, members: Mapping[str, str]) -> list[str]:
    by_name = {column.lower(): column for column in table.columns}
    for pair in _ENDS:
        if by_name.keys() >= set(pair):
            return [by_name[name] for name in pair]
    ends = [column for column in table.columns if column != ROW_LABELS][:2]
    tables = set(members.values())
    if len(ends) < 2 or all(_meant(cell, members, tables) for cell in ends):
        raise ValueError(f"{table.path} needs a header with the columns from and to")
    return ends


def _meant(cell: str, members: Mapping[str, str], tables: set[str]) -> list[str]:
    """A cell names an agent as it would in that agent's own table."""
    return [cell] if cell in members else sorted({name_for(cell, table) for table in tables} & members.keys())


def _member(cell: Text | None, where: str, members: Mapping[str, str], tables: set[str]) -> str:
    if cell is None:
        raise ValueError(f"{where}: the cell is empty")
    found = _meant(cell.text, members, tables)
    if not found:
        raise ValueError(f"{where}: the network has no agent {cell.text!r}. {suggest(cell.text, members, 'agents')}")
    if len(found) > 1:
        raise ValueError(f"{where}: {cell.text} may be {' or '.join(found)}. Write the whole name")
    return found[0]


def _drop_missing(rows: list[dict[str, Text]], column: str) -> None:
    """NA stands for no value, except in a column of text: it is also Namibia."""
    cells = [(row, row[column]) for row in rows if column in row]
    if not any(isinstance(_value(cell), str) for _, cell in cells if cell.text.upper() not in MISSING):
        for row, cell in cells:
            if cell.text.upper() in MISSING:
                del row[column]


def _value(cell: Text) -> Any:
    if cell.doubt:
        raise ValueError(f"{cell.origin}: {cell.doubt}")
    if cell.text in _SPREADSHEET_ERRORS:
        raise ValueError(f"{cell.origin}: {cell.text} is a spreadsheet's error. Mend the cell, or leave it empty")
    return cell.readings()[0] if cell.number else {"true": True, "false": False}.get(cell.text.lower(), cell.text)
