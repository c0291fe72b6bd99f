"""The agents of `costs.py`."""

import re
from pathlib import Path
from time import perf_counter

from harness import PATIENCE

from parlons import Agent, Failed, Message, on, variable


def peak_mb() -> float:
    """The most memory that this process has had. `getrusage` would count that of its parent, before the exec."""
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


class Questioner(Agent):
    async def run(self) -> int:
        return int(await self.query("echo", "served"))


class Sink(Agent):
    heard: int = variable(0)

    @on("inform")
    def hear(self, text: str) -> None:
        self.heard += 1


class Pourer(Agent):
    """Sends a megabyte at a time, as fast as `send` lets it."""

    megabytes: int

    async def run(self) -> dict[str, float]:
        before = peak_mb()
        began = perf_counter()
        for _ in range(self.megabytes):
            await self.send(Message(performative="inform", receiver="sink", content="x" * 10**6))
        if (heard := await self.query("sink", "heard", timeout=PATIENCE)) != self.megabytes:
            raise Failed(f"{heard} of {self.megabytes} messages arrived")
        return {"MB before": before, "MB at the peak": peak_mb(), "s": perf_counter() - began}
