"""Each case takes a size, and returns the seconds that it took for so many units of work."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import Tables, run_agents, table

import parlons

from . import agents


class Cost(NamedTuple):
    seconds: float
    units: float


@dataclass(frozen=True)
class Trial:
    size: int
    seconds: float
    broker: str | None
    folder: Path

    def step(self, timer: type[agents.Timer], others: Tables, units: float = 1, **settings: Any) -> Cost:
        own = table(timer, size=self.size, seconds=self.seconds, **settings)
        return Cost(run_agents(self.folder, {**others, "timer": own}, self.broker).results["timer"], units)

    def whole(self, run: Callable[[], parlons.Run]) -> tuple[float, parlons.Run]:
        clock = time.perf_counter if self.broker else time.process_time
        began, ended = clock(), run()
        return clock() - began, ended

    def many(self, kind: type[parlons.Agent]) -> Tables:
        return {"many": table(kind, count=self.size, group="crowd")}

    def written(self, source: Callable[[int], str]) -> Tables:
        module = f"able_{secrets.token_hex(4)}"  # Python keeps a module by its name
        (self.folder / f"{module}.py").write_text(source(self.size))
        return {"other": {"class": f"{module}:Able"}}


ECHO = {"other": table(agents.Echo)}


def message_size(trial: Trial) -> Cost:
    return trial.step(agents.Talker, ECHO, 2 * trial.size / 1000)


def subscribers(trial: Trial) -> Cost:
    return trial.step(agents.Changer, {**ECHO, **trial.many(agents.Subscriber)}, agents.CHANGES * trial.size)


def contract_net(trial: Trial) -> Cost:
    return trial.step(agents.Auctioneer, trial.many(agents.Bidder), trial.size)


def what_order(source: Callable[[int], str], trial: Trial) -> Cost:
    return trial.step(agents.Asker, trial.written(source), trial.size)


def request(source: Callable[[int], str], trial: Trial) -> Cost:
    return trial.step(agents.Requester, trial.written(source))


def load_actions(trial: Trial) -> Cost:
    tables = trial.written(agents.many_actions)
    return Cost(trial.whole(partial(run_agents, trial.folder, tables))[0], trial.size)


def change(shape: str, watches: bool, trial: Trial) -> Cost:
    return trial.step(agents.Editor, {"other": table(agents.Store, size=trial.size, shape=shape)}, watches=watches)


def find_one(trial: Trial) -> Cost:
    return trial.step(agents.Seeker, {**ECHO, **trial.many(agents.Bidder)}, wanted="echo", matches=1)


def find_all(trial: Trial) -> Cost:
    return trial.step(agents.Seeker, trial.many(agents.Bidder), trial.size, wanted="carry", matches=trial.size)


def csv_rows(trial: Trial) -> Cost:
    rows = (f"home_{number},{number} Mill Lane,{number % 7 + 1},{number % 90 / 10}\n" for number in range(trial.size))
    (trial.folder / "homes.csv").write_text("name,street,rooms,kilowatts\n" + "".join(rows))
    tables = {"home": table(agents.Home, each="homes.csv", group="homes")}
    seconds, run = trial.whole(partial(run_agents, trial.folder, tables, trial.broker))
    return Cost(seconds, len(run.results))


def maze(trial: Trial) -> Cost:
    seconds, run = trial.whole(partial(parlons.run, "maze", set={"robot.size": trial.size}, out=trial.folder))
    return Cost(seconds, run.messages)


@dataclass(frozen=True)
class Case:
    measure: Callable[[Trial], Cost]
    unit: str
    sizes: tuple[int, ...]
    counted: str
    on_a_broker: bool = True
    """Whether a broker changes what is measured."""


_HUNDREDS, _THOUSANDS = (100, 1000), (1000, 10_000, 100_000)
CASES = {
    "message-size": Case(message_size, "kB", (100, 1000, 10_000, 100_000, 1_000_000), "bytes"),
    "subscribers": Case(subscribers, "update", _HUNDREDS, "subscribers"),
    "contract-net": Case(contract_net, "bidder", _HUNDREDS, "bidders"),
    "actions-load": Case(load_actions, "action", _HUNDREDS, "actions", on_a_broker=False),
    "actions-what-order": Case(partial(what_order, agents.many_actions), "order", _HUNDREDS, "actions"),
    "actions-request": Case(partial(request, agents.many_actions), "request", _HUNDREDS, "actions"),
    "choices-what-order": Case(partial(what_order, agents.many_choices), "order", _HUNDREDS, "values", False),
    "choices-request": Case(partial(request, agents.many_choices), "request", _HUNDREDS, "values", False),
    "dict": Case(partial(change, "dict", False), "change", _THOUSANDS, "entries"),
    "dict-watched": Case(partial(change, "dict", True), "change", _THOUSANDS, "entries"),
    "list": Case(partial(change, "list", False), "change", _THOUSANDS, "items"),
    "nested": Case(partial(change, "nested", False), "change", _THOUSANDS, "rows"),
    "list-watched": Case(partial(change, "list", True), "change", _THOUSANDS, "items"),
    "find-one": Case(find_one, "call", _HUNDREDS, "agents"),
    "find-all": Case(find_all, "name", _HUNDREDS, "agents"),
    "csv-rows": Case(csv_rows, "row", _HUNDREDS, "rows"),
    "maze": Case(maze, "message", (5, 10, 30), "a side", on_a_broker=False),
}
