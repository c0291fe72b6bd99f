"""Each agent's resident memory after 100,000 and after 1,000,000 requests over a broker. Linux only."""

import argparse
import asyncio
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import parlons
from parlons import Agent, action, variable

IN_FLIGHT = 100


def resident_mb() -> float:
    return round(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20, 1)


class Server(Agent):
    total: int = variable(0)

    @action
    def add(self, text: str) -> int:
        self.total += len(text)
        return self.total

    @action
    def memory(self) -> float:
        return resident_mb()


class Client(Agent):
    async def run(self) -> dict[int, Any]:
        async def ask(times: int) -> None:
            for _ in range(times):
                await self.request("server", "add", {"text": "x" * 200})

        memory, done = {}, 0
        for mark in (100_000, 1_000_000):
            await asyncio.gather(*(ask((mark - done) // IN_FLIGHT) for _ in range(IN_FLIGHT)))
            memory[done := mark] = {"client": resident_mb(), "server": await self.request("server", "memory")}
        return memory


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--broker", default="local")
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "memory.toml")
        scenario.write_text('[agents.server]\nclass = "memory:Server"\n[agents.client]\nclass = "memory:Client"\n')
        print(json.dumps(parlons.run(scenario, broker=cli.parse_args().broker).results["client"]))
