"""An agent that keeps no state, through which a program talks to a live system."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from parlons.agent import Agent
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admissible
from parlons.transports.rabbit.topology import VISITOR_DIGITS, Topology

from .service import Service, Site


@asynccontextmanager
async def visit(
    broker: Broker, system: str, visitor: Agent, name: str | None = None
) -> AsyncIterator[Callable[[], Exception | None]]:
    """Without an admitted `name` it gets a temporary one, and a mailbox for as long as the block.

    Yields a way to ask what has ended the visit, if anything has. Raises UsageError if the system cannot be reached.
    """
    temporary_name = Topology(system).visitor_stem(broker.user) + secrets.token_hex(VISITOR_DIGITS // 2)
    service = Service(Site(broker, system, None))
    async with service.hosting({temporary_name if name is None else admissible(name): visitor}):
        yield lambda: service.error
