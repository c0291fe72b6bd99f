"""A service: a host on a broker, in a process that runs until it is told to stop."""

import asyncio
import json
import logging
import os
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from parlons.actor.actor import Surroundings
from parlons.agent import Agent
from parlons.clocks.loops import on_stop_signal, run_briefly
from parlons.clocks.paced import PacedLoop
from parlons.clocks.shared import SharedClock
from parlons.errors import AgentFailed, Failed, UsageError
from parlons.host.host import Host, Options
from parlons.host.stopping import Stop, report_unhandled
from parlons.ports import TRACE, Clock, Event, Store
from parlons.scenario.file import Scenario
from parlons.scenario.networks import connect
from parlons.stores.memory import MemoryStore
from parlons.stores.sqlite import SqliteStore
from parlons.times.calendar import Calendar
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.transport import RabbitTransport
from parlons_protocols import DIRECTORY
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope
from parlons_protocols.groups import large_groups

from .health import Watch
from .pacing.follower import Follower
from .pacing.keeper import Keeper
from .timekeeping import shared_clock

STOP_DEADLINE = 9.0
"""Docker waits ten seconds before it kills."""
PEERS_DEADLINE = 60.0
_FLUSH_DEADLINE = 2.0
_RECEIPTS_DEADLINE = 0.2
_TIME_DEADLINE, _VISITORS_TIME_DEADLINE = 1.0, 0.3
"""How long a start waits for the system's time."""
_LOG_PERIOD = 2.0
log = logging.getLogger("parlons.platform")


@dataclass(frozen=True)
class Site:
    """Where a service runs, and how."""

    broker: Broker
    system: str
    folder: Path | None
    """For its state. Without one, nothing of its agents lasts."""
    seed: int = 0
    known: Collection[str] = ()
    """The system's agents, for hints."""
    groups: Collection[Collection[str]] = ()
    """The members of each of the scenario's groups."""
    waits_for_peers: bool = False
    """Whether a first `run` waits for those to be alive."""
    is_throwaway: bool = False
    """Whether it belongs to a `parlons run`, which shows the progress itself and is never taken up again."""
    health: Path | None = None
    """The file in which it says whether it is healthy."""
    scenario: Scenario | None = None
    """For its calendar and its networks."""

    @property
    def calendar(self) -> Calendar:
        return (self.scenario and self.scenario.calendar) or Calendar()


class Service:
    host: Host
    stop: Stop
    clock: SharedClock

    def __init__(self, site: Site) -> None:
        self.site = site
        self.transport = RabbitTransport(site.broker, site.system, self.give_up)
        self.error: Exception | None = None
        self.over = asyncio.Event()
        self.is_up = False
        self.pacing: Follower | Keeper | None = None
        self._asking_for_peers = asyncio.Lock()
        self._has_waited = False
        self._last_logged: dict[str, tuple[float, Any]] = {}

    @asynccontextmanager
    async def hosting(self, agents: Mapping[str, Agent]) -> AsyncIterator[None]:
        """The agents live for as long as the block."""
        site = self.site
        async with AsyncExitStack() as stack:
            store: Store = MemoryStore({})
            have_lived = False
            watch = Watch(self.transport, site.health)
            if site.folder:
                store = file = SqliteStore(site.folder, agents, site.system, durable=not site.is_throwaway)
                have_lived = stack.enter_context(closing(file)).have_lived(agents)
                stack.enter_context(watch.watching())
            stack.callback(self.transport.close)
            groups = large_groups(site.groups)
            await self.transport.connect(
                agents, groups | large_groups([agents]), patient=have_lived, lasts=bool(site.folder)
            )
            patience = 0 if site.is_throwaway else _TIME_DEADLINE if site.folder else _VISITORS_TIME_DEADLINE
            self.clock = await stack.enter_async_context(shared_clock(self.transport, site.folder, patience))
            surroundings = await self._surroundings(agents, store)
            mailboxes = {name: sorted(it) for name, it in self.transport.mailboxes.members.items() if name != TRACE}
            options = Options(
                self.give_up,
                site.known,
                groups,
                mailboxes if site.folder else {},
                wants_receipts=True,
                mails_trace=True,
                shows_status=bool(site.folder),
            )
            self.host = Host(surroundings, store, self.transport, self, options)
            stack.callback(self.host.crash)
            self.clock.on_jump = partial(setattr, self.host.intake, "jump")
            if self.pacing:
                self.pacing.attend(self.host)
                stack.callback(self.pacing.close)
            self.host.add(agents)
            if site.scenario and site.scenario.calendar:
                self.host.actors[min(agents)].output.event("calendar", **site.calendar.written())
            self.stop = Stop(self.host.actors.values())
            if isinstance(self.pacing, Follower):
                self.pacing.follow(self.stop)
            self.is_up = True
            if isinstance(store, SqliteStore):
                watch.follow(self.host, partial(self._check, store))
            try:
                yield
            finally:
                await self._wind_down()

    def _check(self, store: SqliteStore) -> None:
        """An idle service makes no commit that would notice damage."""
        try:
            if self.host.is_alive:
                store.check()
        except AgentFailed as error:
            self.host.crash()
            self.give_up(error)

    async def _surroundings(self, agents: Mapping[str, Agent], store: Store) -> Surroundings:
        site, calendar = self.site, self.site.calendar
        clock: Clock = self.clock
        waits = site.waits_for_peers or calendar.speed == "lockstep"
        if calendar.counts_from_zero:
            self.pacing = Follower(
                calendar, agents, site.known if waits else (), self.transport, clock.now, self.give_up
            )
        if self.pacing:
            takes = self.pacing.takes
            self.transport.intercept(lambda arrival: self.clock.takes(arrival) or takes(arrival))
            await self.pacing.join(store)
            clock = self.pacing.clock
        gate = self._wait_for_peers if waits else None
        networks = connect(site.scenario.networks, site.seed) if site.scenario else {}
        tag = secrets.token_hex(4)
        return Surroundings(clock, site.seed, False, site.folder, tag, gate, calendar=calendar, networks=networks)

    async def _wind_down(self) -> None:
        host, loop = self.host, asyncio.get_running_loop()
        await self.stop.finish(is_for_good=self.site.is_throwaway)
        if self.stop.late:
            log.warning("did not stop in time: %s", ", ".join(sorted(self.stop.late)))
        host.intake.takes_mail = False
        host.commit()
        for actor in host.actors.values() if self.site.is_throwaway else ():
            report_unhandled(actor)
        self.transport.renew(host.actors, leaving=True)
        began = loop.time()
        host.commit()
        while host.is_alive and (waited := loop.time() - began) < _FLUSH_DEADLINE:
            if not host.outbox.senders() and (waited > _RECEIPTS_DEADLINE or not host.outbox.expects_receipts()):
                break
            await asyncio.sleep(0.005)
            host.commit()
        host.outbox.park()  # so that the next start does not publish it again
        host.commit()
        if host.is_alive and self.site.folder and (unsent := host.outbox.senders()):
            log.warning("the broker has not confirmed all that %s sent; it is saved", ", ".join(unsent))

    async def _wait_for_peers(self, agent: Agent) -> None:
        """One agent asks for all."""
        async with self._asking_for_peers:
            if not self._has_waited:
                await self._ask_for_peers(agent)
                self._has_waited = True

    async def _ask_for_peers(self, agent: Agent) -> None:
        wanted = {"names": list(self.site.known), "within": PEERS_DEADLINE}
        ask = partial(Agent.request, agent, DIRECTORY, "wait_for", wanted, timeout=PEERS_DEADLINE + 5)
        while self.pacing:  # a shared clock waits for them however long it takes
            with suppress(Failed, TimeoutError):
                if not await ask():
                    return
        with suppress(Failed, TimeoutError):
            if absent := await ask():
                agent._parlons.output.log.warning("starting without %s", ", ".join(absent[:10]))

    def give_up(self, error: Exception) -> None:
        known = isinstance(error, AgentFailed | UsageError)
        self.error = self.error or (error if known else AgentFailed(f"cannot go on: {error!r}"))
        self.over.set()

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        for event in events:
            if event.kind == "result" and isinstance(self.pacing, Follower):
                self.pacing.unfinished.discard(event.agent)
            if event.kind == "failed":
                self.give_up(AgentFailed(f"{event.agent} failed: {decode(event.detail)['reason']}"))
            elif event.kind == "expired" and not self.clock.is_set.is_set():
                log.warning(
                    "a request to %s had expired. With no recorder, the machines' clocks must agree", event.agent
                )
            elif event.kind in ("result", "status") and not self.site.is_throwaway:
                self._log(event.agent, decode(event.detail))

    def _log(self, name: str, detail: dict[str, Any]) -> None:
        if not (actor := self.host.actors.get(name)):  # it has retired since
            self._last_logged.pop(name, None)
            return
        agents_log, progress = actor.output.log, detail.get("progress")
        when, logged = self._last_logged.get(name, (-_LOG_PERIOD, None))
        if "result" in detail:
            agents_log.info("result: %s", json.dumps(detail["result"], ensure_ascii=False))
        elif progress and progress != logged and time.monotonic() - when >= _LOG_PERIOD:
            self._last_logged[name] = time.monotonic(), progress
            agents_log.info("%s", f"{progress['done']} of {progress['total']}  {progress['note']}".strip())


def serve_agents(site: Site, agents: Mapping[str, Agent], on_service: Callable[[Service], None] | None = None) -> None:
    """Raises UsageError or AgentFailed."""

    def prepare() -> tuple[Service, AbstractAsyncContextManager[Any]]:
        service = Service(site)
        if on_service:
            on_service(service)
        return service, service.hosting(agents)

    listed = ", ".join(list(agents)[:5]) + (f" and {len(agents) - 5} more" if len(agents) > 5 else "")
    greeting = None if site.is_throwaway else f"{listed} joined the system {site.system} on {site.broker}"
    loop = PacedLoop(in_lockstep=site.calendar.speed == "lockstep") if site.calendar.counts_from_zero else None
    serve(prepare, listed, greeting, loop)


def serve(
    prepare: Callable[[], tuple[Service, AbstractAsyncContextManager[Any]]],
    who: str,
    greeting: str | None,
    loop: asyncio.AbstractEventLoop | None = None,
) -> None:
    async def until_stopped() -> None:
        service, hosting = prepare()
        task = asyncio.current_task()
        assert task
        with on_stop_signal(lambda: service.over.set() if service.is_up else task.cancel(), lambda: _exit_late(who)):
            async with hosting:
                if greeting:
                    log.info("%s", greeting)
                await service.over.wait()
        if service.error:
            raise service.error

    with suppress(asyncio.CancelledError):
        run_briefly(until_stopped(), loop=loop)


def _exit_late(who: str) -> None:
    """Code that blocks, in the loop or in a thread, must not hold the process up. All that counts is saved."""

    def give_up() -> None:
        log.warning("did not stop in time: %s", who)
        os._exit(1)

    timer = threading.Timer(STOP_DEADLINE, give_up)
    timer.daemon = True
    timer.start()
