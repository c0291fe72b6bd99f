"""A temporary agent, through which the command line and the console talk to a live system."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from parlons.agent import Agent
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.topology import VISITOR_DIGITS, Topology

from .service import Service, Site


@asynccontextmanager
async def visit(broker: Broker, system: str) -> AsyncIterator[Agent]:
    """Its mailbox lasts as long as its connection. Raises UsageError if the system cannot be reached."""
    visitor, name = Agent(), Topology(system).visitor_stem(broker.user) + secrets.token_hex(VISITOR_DIGITS // 2)
    async with Service(Site(broker, system, None)).hosting({name: visitor}):
        yield visitor
