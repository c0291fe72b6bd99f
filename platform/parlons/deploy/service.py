"""Agents as a service: a process that runs until it is told to stop."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any

from parlons.clocks.loops import on_stop_signal, run_briefly
from parlons.runtime.life import catching_forgotten_awaits
from parlons.scenario.build import build
from parlons.scenario.file import Scenario

from .address import Broker
from .station import Station

STOP_DEADLINE = 9.0
"""Docker waits ten seconds before it kills."""
log = logging.getLogger("parlons.platform")


def serve_agents(
    scenario: Scenario,
    names: list[str],
    broker: Broker,
    system: str,
    folder: Path,
    seed: int,
    wait_for_peers: bool,
    on_station: Callable[[Station], None] | None = None,
) -> None:
    """Raises UsageError or AgentFailed. With `on_station` a launcher is in charge, and shows the progress."""
    quiet, folder = on_station is not None, folder.absolute()  # an agent may change directory
    agents = {name: make() for name, make in build(scenario, names).items()}
    if sys.platform != "win32":
        import resource

        # Each agent keeps its state file open.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(limit[0], min(2 * len(names) + 512, limit[1])), limit[1]))

    def prepare() -> tuple[Station, AbstractAsyncContextManager[Any]]:
        station = Station(broker, system, folder, seed, scenario.agents)
        station.logs_progress = not quiet
        if on_station:
            on_station(station)
        return station, station.hosting(agents, peers=scenario.agents if wait_for_peers else ())

    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    serve(prepare, listed, None if quiet else f"{listed} joined the system {system} on {broker}")


def serve(
    prepare: Callable[[], tuple[Station, AbstractAsyncContextManager[Any]]], who: str, greeting: str | None
) -> None:
    async def until_stopped() -> None:
        station, hosting = prepare()
        task, hosted = asyncio.current_task(), False
        assert task
        with on_stop_signal(lambda: station.over.set() if hosted else task.cancel(), lambda: _exit_late(who)):
            async with hosting:
                hosted = True
                if greeting:
                    log.info("%s", greeting)
                await station.over.wait()
                await station.drain(1)
        if station.error:
            raise station.error

    with catching_forgotten_awaits(), suppress(asyncio.CancelledError):
        run_briefly(until_stopped())


def _exit_late(who: str) -> None:
    """Code that blocks, in the loop or in a thread, must not hold the process up. All that counts is saved."""

    def give_up() -> None:
        log.warning("did not stop in time: %s", who)
        os._exit(1)

    timer = threading.Timer(STOP_DEADLINE, give_up)
    timer.daemon = True
    timer.start()
