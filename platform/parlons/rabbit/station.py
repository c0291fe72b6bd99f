"""A process that hosts agents on a broker."""

import asyncio
import json
import logging
import secrets
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from parlons.agent import Agent
from parlons.errors import AgentFailed, Failed, UsageError
from parlons.runtime import life
from parlons.runtime.endpoint import Endpoint
from parlons.runtime.seam import Host
from parlons_protocols import DIRECTORY

from .address import Broker
from .office import PostOffice, TraceSink

_STATUS_PERIOD = 0.5
_BLOCKED_AFTER = 0.5
"""Long enough for the side loop to have read the mail that waits in the socket."""
_LOG_PERIOD = 2.0
_FLUSH_DEADLINE = 2.0
PEERS_DEADLINE = 60.0
log = logging.getLogger("parlons.platform")


class Station:
    def __init__(self, broker: Broker, system: str, folder: Path | None, seed: int = 0, known: Collection[str] = ()):
        """`folder` holds the state files. Without one, the agents are visitors: nothing of them lasts."""
        self._folder, self._known = folder, known
        self.office = PostOffice(broker, system, self._give_up)
        self.error: Exception | None = None
        self.over = asyncio.Event()
        self.logs_progress = False
        self._host = Host(time.time, seed, False, self._files, known, self._finished, self._failed, self._active)
        self._loop = asyncio.get_running_loop()
        self._endpoints: list[Endpoint] = []
        self._recently_active: dict[Endpoint, None] = {}
        self._last_status: dict[str, bytes] = {}
        self._last_logged: dict[str, tuple[float, Any]] = {}

    @asynccontextmanager
    async def hosting(
        self, agents: Mapping[str, Agent], sink: TraceSink | None = None, peers: Collection[str] = ()
    ) -> AsyncIterator[None]:
        """The agents live for as long as the block. A first `run` waits for `peers` to be alive."""
        descriptions = {name: agent._blueprint.description for name, agent in agents.items()} if self._folder else {}
        try:
            self.office.open_mailboxes(agents, self._folder, self._known)
            mailboxes = self.office.mailboxes
            await self.office.connect(sink, temporary=not self._folder)
            for name, agent in agents.items():
                before_run = _waiting_for(agent, peers) if peers else None
                endpoint = life.start(name, agent, self._host, mailboxes[name], secrets.token_hex(4), before_run)
                mailboxes[name].endpoint = endpoint
                self._endpoints.append(endpoint)
                endpoint.commit()  # this life counts, even if its first message ends it
            for endpoint in {type(endpoint.agent): endpoint for endpoint in self._endpoints}.values():
                life.describe(endpoint)
            self.office.begin()
            self.office.hold_leases(descriptions)
            try:
                yield
            finally:
                if late := await life.stop(self._endpoints):
                    log.warning("did not stop in time: %s", ", ".join(late))
                self.office.hold_leases(descriptions, leaving=True)
        finally:
            if (unsent := await self.office.close(_FLUSH_DEADLINE)) and self._folder:
                log.warning("the broker has not confirmed all that %s sent; it is saved", ", ".join(unsent))

    @property
    def backlog(self) -> int:
        """Messages that have arrived and are not yet handled. For another thread to ask."""
        free = threading.Event()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(free.set)
        blocked = not free.wait(_BLOCKED_AFTER)
        return blocked + self.office.unseen + sum(endpoint.backlog for endpoint in self._endpoints)

    async def drain(self, seconds: float) -> None:
        """Let the mail that has arrived be handled."""
        until = self._loop.time() + seconds
        while self._loop.time() < until and any(it.open and it.backlog for it in self._endpoints):
            await asyncio.sleep(0.005)

    def _files(self) -> Path:
        assert self._folder
        return self._folder

    def _finished(self, name: str, result: Any) -> None:
        if self.logs_progress:
            self.office.mailboxes[name].endpoint.log.info("result: %s", json.dumps(result, ensure_ascii=False))

    def _failed(self, name: str, report: str) -> None:
        self._give_up(AgentFailed(f"{name} failed: {report}"))

    def _give_up(self, error: Exception) -> None:
        known = isinstance(error, AgentFailed | UsageError)
        self.error = self.error or (error if known else AgentFailed(f"cannot go on: {error!r}"))
        self.over.set()

    def _active(self, endpoint: Endpoint) -> None:
        if not self._recently_active and self._folder:
            self._loop.call_later(_STATUS_PERIOD, self._report)
        self._recently_active[endpoint] = None

    def _report(self) -> None:
        active, self._recently_active = self._recently_active, {}
        for endpoint in active:
            if endpoint.dead:
                continue
            status = life.status(endpoint)
            # Tracing a status is activity too, so an idle agent must not repeat it.
            if (unstamped := status.partition(b'"agent"')[2]) != self._last_status.get(endpoint.name):
                if endpoint.mailbox.full:
                    continue
                self._last_status[endpoint.name] = unstamped
                endpoint.trace(status)
            when, logged = self._last_logged.get(endpoint.name, (0.0, None))
            progress = endpoint.agent._progress
            if self.logs_progress and progress and progress != logged and time.time() - when >= _LOG_PERIOD:
                self._last_logged[endpoint.name] = time.time(), progress
                endpoint.log.info("%s", f"{progress['done']:,g} of {progress['total']:,g}  {progress['note']}".strip())


def _waiting_for(agent: Agent, peers: Collection[str]) -> Callable[[], Awaitable[None]]:
    async def wait() -> None:
        wanted = {"names": list(peers), "within": PEERS_DEADLINE}
        with suppress(Failed, TimeoutError):
            if absent := await Agent.request(agent, DIRECTORY, "wait_for", wanted, timeout=PEERS_DEADLINE + 5):
                agent._endpoint.log.warning("starting without %s", ", ".join(absent[:10]))

    return wait
