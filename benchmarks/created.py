"""Creates many agents on a broker, kills their process, retires them, and checks that nothing of them is left.

python benchmarks/created.py [COUNT]     with a RabbitMQ of its own, and each process under its narrow account
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from harness import PATIENCE, scratch, table, write_scenario
from messaging.driver import IN_FLIGHT, resident_mb
from messaging.services import PARLONS

import parlons
from parlons import Agent, action, variable
from parlons.deploy.local import local_node
from parlons.deploy.management import Management
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker


class Basket(Agent):
    number: int
    items: list[str] = variable([])

    @action
    async def add(self, item: str) -> list[Any]:
        self.items.append(item)
        await self.request("stock", "take")
        return [self.number, self.items]


class Stock(Agent):
    taken: int = variable(0)

    @action
    def take(self) -> None:
        self.taken += 1


class Shop(Agent):
    @action
    async def open(self, number: int) -> None:
        await self.create(Basket, str(number), number=number)

    @action
    async def close(self, number: int) -> None:
        await self.retire(str(number))


class System:
    def __init__(self, url: str, management_url: str, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self._api = Management(Broker(url), management_url)
        self._vhost = Broker(url).vhost
        self._scenario = write_scenario(folder, {"shop": table(Shop), "stock": table(Stock)})
        path = os.pathsep.join([str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")])
        self._environment = os.environ | {"PARLONS_SYSTEM": name, "PYTHONPATH": path}
        administrator = self._environment | {"PARLONS_BROKER": url, "PARLONS_MANAGEMENT": management_url}
        admit = [PARLONS, "admit", "--scenario", self._scenario, "--recorder", "--visitor", "me"]
        subprocess.run(admit, cwd=folder, env=administrator, check=True, stdout=subprocess.DEVNULL)

    def url(self, account: str) -> str:
        return (self.folder / "secrets" / account / "url").read_text().strip()

    @contextmanager
    def process(self, account: str) -> Iterator[subprocess.Popen[bytes]]:
        words = ["record", "--out", "run"] if account == "_recorder" else ["agent", self._scenario, account]
        words += [] if account == "_recorder" else ["--state", "state"]
        environment = self._environment | {"PARLONS_BROKER": self.url(account)}
        with subprocess.Popen([PARLONS, *words], cwd=self.folder, env=environment) as process:
            try:
                yield process
            finally:
                process.terminate()

    def on_the_broker(self) -> list[str]:
        kinds = [(kind, self._vhost) for kind in ("queues", "exchanges", "bindings")] + [("permissions",)]
        keys = ("name", "source", "destination", "routing_key", "user", "configure", "write", "read")
        things = [json.dumps([it.get(key) for key in keys]) for kind in kinds for it in self._api.call("GET", *kind)]
        return sorted(thing for thing in things if f"{self.name}." in thing)

    def rows_about_baskets(self) -> list[tuple[str, str]]:
        """In every state file, the directory's among them. Call it when all have stopped."""
        rows = []
        for path in [*self.folder.glob("state/*.sqlite"), *self.folder.glob("run/agents/*.sqlite")]:
            with closing(sqlite3.connect(path)) as file:
                query = "SELECT agent, key FROM saved WHERE instr(agent || key, '/') OR key GLOB 'child:*'"
                rows += file.execute(query).fetchall()
        return rows


async def for_each(count: int, call: Callable[[int], Awaitable[object]]) -> float:
    """Returns the seconds that it took, with 100 in flight."""
    numbers, began = iter(range(count)), time.monotonic()

    async def work() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))
    return round(time.monotonic() - began, 2)


async def come_and_go(system: System, count: int, stack: ExitStack) -> dict[str, float]:
    async def add(number: int, *items: str) -> None:
        answer = await visitor.request(f"shop/{number}", "add", {"item": items[-1]}, timeout=PATIENCE)
        assert answer == [number, list(items)], answer

    def ask(action: str) -> Callable[[int], Awaitable[object]]:
        return lambda number: visitor.request("shop", action, {"number": number}, timeout=PATIENCE)

    shop = stack.enter_context(system.process("shop"))
    async with parlons.aconnect(system.url("_me"), system.name) as visitor:
        await visitor.find("open", timeout=PATIENCE)
        figures = {"mb_before": resident_mb(shop.pid), "create_s": await for_each(count, ask("open"))}
        await for_each(count, lambda number: add(number, "tea"))
        assert len(await visitor.find("add", at_least=count, timeout=PATIENCE)) == count
        figures["mb_with_all"] = resident_mb(shop.pid)
        shop.kill()
        shop.wait()
        began = time.monotonic()
        stack.enter_context(system.process("shop"))
        await visitor.describe("shop/0", timeout=PATIENCE)
        figures["restart_s"] = round(time.monotonic() - began, 2)
        await for_each(count, lambda number: add(number, "tea", "jam"))
        figures["retire_s"] = await for_each(count, ask("close"))
        assert await visitor.query("directory", "alive", timeout=PATIENCE) == ["shop", "stock"]
        assert list(await visitor.query("directory", "agents")) in (["shop", "stock"], ["stock", "shop"])
        assert await visitor.query("stock", "taken") == 2 * count
    return figures


def measure(url: str, management_url: str, name: str, count: int) -> dict[str, float]:
    with scratch() as folder:
        system = System(url, management_url, name, folder)
        before = system.on_the_broker()
        with ExitStack() as stack:
            for account in ("_recorder", "stock"):
                stack.enter_context(system.process(account))
            figures = asyncio.run(come_and_go(system, count, stack))
            until = time.monotonic() + PATIENCE
            while (traced := _stops(folder / "run")) < count:
                assert time.monotonic() < until, f"the trace tells of the end of only {traced} agents"
                time.sleep(0.2)
        assert system.on_the_broker() == before
        assert not (rows := system.rows_about_baskets()), rows[:10]
    return figures


def _stops(run: Path) -> int:
    with Trace(run) as trace:
        return sum("/" in event["agent"] for event in trace.events("stop"))


if __name__ == "__main__":
    # Under its own name, by which the agents' processes find the classes.
    import created

    with local_node(management=True) as node:
        print(created.measure(node.url, node.management_url, "parlons", int(sys.argv[1]) if sys.argv[1:] else 10_000))
