"""Runs a scenario that a benchmark has made up, and lets an agent wait for the trace."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import parlons
from parlons import Agent, Failed, action
from parlons.trace.reader import Trace

Tables = Mapping[str, Mapping[str, Any]]
PATIENCE = 300


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="parlons-bench-") as folder:
        yield Path(folder)


def table(kind: type[Agent], **keys: Any) -> dict[str, Any]:
    return {"class": f"{kind.__module__}:{kind.__name__}", **keys}


def write_scenario(folder: Path, tables: Tables) -> Path:
    lines = []
    for name, keys in tables.items():
        lines += [f"[agents.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    (scenario := folder / "benchmark.toml").write_text("\n".join(lines))
    return scenario


def run_agents(folder: Path, tables: Tables, broker: str | None = None, **options: Any) -> parlons.Run:
    """Run these agents with Parlons' defaults, but for `options`, and leave the trace in `folder`."""
    return parlons.run(write_scenario(folder, tables), broker=broker, out=folder, **options)


class Marking(Agent):
    """An agent's records reach the trace in order, so once its mark is in the file, all that it did before is."""

    _marks = 0

    @action
    def mark(self) -> None:
        self.record(mark=1)

    async def until_traced(self, *others: str) -> None:
        """Wait for what this agent and `others` have done so far to be written. One agent of a run may call it."""
        for other in others:
            await self.request(other, "mark", timeout=PATIENCE)
        self.mark()
        self._marks += 1 + len(others)
        until = time.monotonic() + PATIENCE
        with Trace(self.folder.parent.parent) as trace:
            while len(trace.metrics()) < self._marks:
                if time.monotonic() > until:
                    raise Failed("the trace did not catch up")
                if self.simulated:
                    self.report_progress(0, 1)  # a simulation in which nothing happens writes nothing
                await self.offload(time.sleep, 0.005)
