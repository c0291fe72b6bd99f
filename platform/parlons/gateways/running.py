"""A gateway's life: it joins a system or runs a scenario, serves until it is stopped, and leaves."""

import asyncio
import logging
from collections.abc import Callable, Generator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field

from parlons import AsyncConnection

from .exposure import STARTING, Exposure

log = logging.getLogger("parlons.gateway")


@dataclass(frozen=True)
class Gateway:
    """What a protocol's side works with."""

    system: AsyncConnection
    exposure: Exposure
    title: str
    """The name of the system or of the scenario."""
    is_live: bool
    """False if the agents run in this process, and end with it."""
    up: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to stop."""


Side = Callable[[Gateway], AbstractAsyncContextManager[str]]
"""Serves a protocol for as long as its block lasts, and says where."""


async def serve(gateway: Gateway, side: Side) -> None:
    """Until `gateway.over` is set. Raises UsageError or AgentFailed."""
    # The connection closes first. Calls then end with a failure, and their actions are not cancelled.
    async with AsyncExitStack() as afterwards, gateway.system:
        await gateway.exposure.start(gateway.system.agents, STARTING if gateway.is_live else 0)
        where = await afterwards.enter_async_context(side(gateway))
        gateway.up.set()
        log.info("serving %s %s", gateway.title, where)
        while not gateway.over.is_set():
            await gateway.system.run(_Nothing())  # raises once an agent has failed, or the broker has given up
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.over.wait(), 1)


class _Nothing:
    def __await__(self) -> Generator[None, None, None]:
        yield
