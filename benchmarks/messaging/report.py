"""Sets the figures beside their targets. A ratio is the median of each round's own ratio."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from .driver import Json

NAMES = {
    "parlons": "Parlons",
    "parlons:light": "Parlons, light trace",
    "parlons:service": "Parlons, as a service",
    "parlons:services": "Parlons, as services",
    "parlons:slow-disk": "Parlons, as services whose syncs take 2 ms more",
    "aio-pika": "aio-pika (durable)",
    "spade": "SPADE",
    "autogen": "AutoGen",
    "mango": "mango (no broker, keeps nothing)",
    "mango:asyncio": "mango on asyncio's default loop",
    "osbrain": "osBrain (no broker, keeps nothing)",
    "faststream": "FastStream (transient)",
    "temporal": "Temporal (development server, local activities)",
    "dbos": "DBOS (SQLite, in the caller's process)",
}
ENGINES = ("temporal", "dbos")
WORKLOADS = {"seq": "one request at a time", "pipe": "100 requests in flight", "oneway": "one way"}
TOPOLOGIES = {"2proc": "Two processes", "1proc": "One process", "durable": "Three durable steps"}


class Figure(NamedTuple):
    topology: str
    workload: str
    key: str = "per_s"
    who: str = "parlons"

    def by_round(self, samples: list[Json]) -> dict[int, float]:
        wanted = (self.topology, self.workload, self.who)
        return {it["round"]: it[self.key] for it in samples if (it["topology"], it["workload"], it["who"]) == wanted}


@dataclass(frozen=True)
class Target:
    work: str
    figure: Figure
    against: Figure | None = None
    at_least: float | None = None
    under: float | None = None

    def values(self, samples: list[Json]) -> list[float]:
        own = self.figure.by_round(samples)
        if self.against is None:
            return list(own.values())
        return [own[number] / other for number, other in self.against.by_round(samples).items() if number in own]

    def judge(self, value: float) -> tuple[str, bool]:
        if self.at_least is not None:
            return f"at least {self.at_least:g}", value >= self.at_least
        assert self.under is not None
        return f"under {self.under:g}", value < self.under


def _faster(topology: str, workload: str, peer: str, times: float) -> Target:
    where = "Simulation" if topology == "1proc" else TOPOLOGIES[topology]
    work = f"{where}, {WORKLOADS[workload]}: times {NAMES[peer]}"
    return Target(work, Figure(topology, workload), Figure(topology, workload, who=peer), at_least=times)


def _leaner(what: str, key: str) -> Target:
    own = Figure("crowd", "start", key)
    return Target(f"10,000 agents, {what}: times mango's", own, own._replace(who="mango"), under=1)


TARGETS = [
    _faster("2proc", "pipe", "aio-pika", 5),
    _faster("2proc", "pipe", "spade", 5),
    _faster("2proc", "oneway", "aio-pika", 4),
    _faster("2proc", "seq", "spade", 1.2),
    _faster("1proc", "seq", "spade", 1.5),
    _faster("1proc", "pipe", "spade", 1.5),
    _faster("1proc", "seq", "autogen", 2),
    _faster("1proc", "pipe", "autogen", 2),
    *(_faster("durable", "pipe", engine, 20) for engine in ENGINES),
    *(_faster("durable", "seq", engine, 3) for engine in ENGINES),
    _leaner("time to start", "seconds"),
    _leaner("memory", "added_mb"),
    Target(
        "10,000 agents, cost of a message: times that with 10",
        Figure("crowd", "message", "many_us"),
        Figure("crowd", "message", "few_us"),
        under=1.5,
    ),
    Target("A call for bids to 1,000 in another service: ms", Figure("group", "group", "bids_ms"), under=150),
    Target("The first such call: ms", Figure("group", "group", "first_bids_ms"), under=150),
    Target("A change to 1,000 subscribers there: updates a second", Figure("group", "group"), at_least=50_000),
    Target("Ten changes at a time: updates a second", Figure("group", "group", "streamed"), at_least=50_000),
    Target("20 idle agent processes: MB of the largest", Figure("idle", "idle", "most_mb"), under=60),
    Target("20 idle agent processes: % of a core of the busiest", Figure("idle", "idle", "most_percent"), under=1),
    Target("parlons --help: seconds", Figure("commands", "commands", "help_s"), under=0.3),
    Target("parlons run maze: seconds", Figure("commands", "commands", "maze_s"), under=1.5),
]


def _of_mango(work: str, figure: Figure, times: float) -> Target:
    return Target(work, figure, figure._replace(who="mango:asyncio"), at_least=times)


def _echo(work: str, who: str, topology: str = "1proc", **times: float) -> list[Target]:
    return [_of_mango(f"{work}, {WORKLOADS[name]}", Figure(topology, name, who=who), times[name]) for name in times]


BESIDE_MANGO = [
    *_echo("Simulation, traced", "parlons", seq=0.85, pipe=0.65),
    *_echo("Simulation, light trace", "parlons:light", seq=1.3, pipe=1.0),
    *_echo("Two agents in one service, traced", "parlons:service", seq=0.5, pipe=0.4),
    *_echo("Two services, synced and traced", "parlons:services", "2proc", seq=0.13, pipe=0.7, oneway=0.9),
    _of_mango("One change to 1,000 subscribers, light trace", Figure("fanout", "change", who="parlons:light"), 2.0),
]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose first column is text and whose others are figures, or nothing if it has no rows."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded) if len(lines) > 2 else ""


def _verdict(target: Target, values: list[float]) -> list[str]:
    goal, met = target.judge(middle := median(values))
    spread = f"{min(values):.2f} to {max(values):.2f}"
    return [target.work, f"{middle:.2f}", spread, goal, "met" if met else "missed"]


def _verdicts(samples: list[Json]) -> Iterator[list[str]]:
    for target in TARGETS:
        if values := target.values(samples):
            yield _verdict(target, values)


def _verdicts_beside_mango(samples: list[Json]) -> Iterator[list[str]]:
    for target in BESIDE_MANGO:
        if values := target.values(samples):
            on_uvloop = replace(target, against=target.figure._replace(who="mango")).values(samples)
            yield [*_verdict(target, values), f"{median(on_uvloop):.2f}" if on_uvloop else ""]


def _medians(samples: list[Json], title: str, columns: dict[str, Figure], style: str) -> str:
    rows = []
    for who, name in NAMES.items():
        found = [figure._replace(who=who).by_round(samples).values() for figure in columns.values()]
        if any(found):
            rows.append([name, *(format(median(values), style) if values else "" for values in found)])
    return markdown([title, *columns], rows)


def report(samples: list[Json]) -> str:
    columns = ["Median", "Range", "Target", "Verdict"]
    tables = [
        markdown(["Work", *columns], _verdicts(samples)),
        markdown(["Times mango on its default loop", *columns, "On uvloop"], _verdicts_beside_mango(samples)),
    ]
    for topology, title in TOPOLOGIES.items():
        rates = {words: Figure(topology, workload) for workload, words in WORKLOADS.items()}
        tables.append(_medians(samples, f"{title}, per second", rates, ",.0f"))
    tables.append(_medians(samples, "1,000 subscribers", {"updates a second": Figure("fanout", "change")}, ",.0f"))
    crowd = {
        "seconds to start": Figure("crowd", "start", "seconds"),
        "MB added": Figure("crowd", "start", "added_mb"),
        "µs a message": Figure("crowd", "message", "many_us"),
        "µs with 10 agents": Figure("crowd", "message", "few_us"),
    }
    tables.append(_medians(samples, "10,000 agents", crowd, ".2f"))
    return "\n\n".join(filter(None, tables))
