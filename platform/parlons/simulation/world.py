"""A simulated run: it knows when the run is over, lets the mail settle, and stops the agents."""

import asyncio
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextvars import Context
from pathlib import Path
from typing import Any

from parlons.agent import Agent
from parlons.clocks.virtual import VirtualLoop
from parlons.errors import AgentFailed
from parlons.host.stopping import STAGES, Stop, report_unhandled, unhandled
from parlons.ports import Event
from parlons.scenario.faults import Fault, Noise
from parlons.scenario.file import Scenario
from parlons.trace.spool import Spool
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope

from .chaos import Chaos
from .hosts import Hosts

_PATIENCE = 1000
"""Turns of the loop, or tens of messages, for which the mail may fail to grow less. Then it counts as endless."""
_PATIENCE_AT_THE_END = 20_000
_MOST_HOPS = 100
_ENDLESS_INSTANT = 250_000
log = logging.getLogger("parlons.simulation")


class World:
    """Make it inside the loop that will run it."""

    def __init__(self, seed: int, noise: Noise, spool: Spool, folder: Path, scenario: Scenario | None = None) -> None:
        self.hosts = Hosts(seed, noise, folder, observer=self, on_error=self._give_up, scenario=scenario)
        self.chaos = Chaos(self.hosts, noise.chaos) if noise.chaos else None
        self.loop = self.hosts.loop
        self.results: dict[str, Any] = {}
        self.failure: str | None = None
        self._spool = spool
        spool.on_failure = self.interrupt
        self._unfinished: dict[str, None] = {}
        self._over = asyncio.Event()
        self._instant = self._said_in_it = 0.0
        self._said = 0
        self._has_a_duration = False

    def add(self, agents: Mapping[str, Agent], faults: Iterable[Fault] = ()) -> None:
        self._unfinished.update({name: None for name, agent in agents.items() if "run" in agent._hooks})
        self.hosts.add(agents)
        hosts, later = self.hosts, self.loop.call_later
        for fault in faults:
            if fault.crash:
                later(fault.at, hosts.crash, fault.crash, context=Context())
                later(fault.at + fault.lasts, hosts.restart, [fault.crash], context=Context())
            else:
                later(fault.at, hosts.partition, fault.partition, context=Context())
                later(fault.at + fault.lasts, hosts.heal, fault.partition, context=Context())

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        self._spool.record(messages, events)
        self._said += len(messages)
        for event in events:
            if event.kind in ("start", "result") and "/" in event.agent:  # a run does not wait for a created agent
                continue
            if event.kind == "start" and "run" in self.hosts.agents[event.agent]._hooks:
                self._unfinished[event.agent] = None
                self.results.pop(event.agent, None)
            elif event.kind == "result":
                self.results[event.agent] = decode(event.detail)["result"]
                self._unfinished.pop(event.agent, None)
                if not self._unfinished:
                    self._over.set()
            elif event.kind == "failed":
                self._unfinished.pop(event.agent, None)
                self._fail(f"{event.agent} failed: {decode(event.detail)['reason']}")
        if self._has_a_duration:
            self._watch_the_clock(len(messages))

    def _watch_the_clock(self, said: int) -> None:
        """Agents that only ever make calls keep the virtual clock where it is, and a run of fixed length never ends."""
        self._said_in_it = said + (self._said_in_it if self._instant == self.loop.time() else 0)
        self._instant = self.loop.time()
        if self._said_in_it > _ENDLESS_INSTANT:
            self._has_a_duration = False
            advice = "add a sleep, --delay or --clock real"
            log.warning("the clock has stood still for %s messages: %s", f"{_ENDLESS_INSTANT:,}", advice)

    # The end of the run

    def _fail(self, report: str) -> None:
        self.failure = self.failure or report
        self._over.set()

    def _give_up(self, error: Exception) -> None:
        """A host could not commit."""
        if not isinstance(error, AgentFailed):
            log.error("a host cannot go on", exc_info=error)
        self._fail(str(error) if isinstance(error, AgentFailed) else f"cannot go on: {error!r}")
        names = [name for name, host in self.hosts.host_of.items() if not host.is_alive]
        self.hosts.note("failed", names[0], reason=self.failure)
        self.hosts.move_out(names)

    def interrupt(self) -> None:
        self._over.set()

    def stuck(self) -> None:
        if self._unfinished:
            waits = [f"  {name} {self._wait_of(name)}" for name in list(self._unfinished)[:20]]
            self._fail("\n".join(["nothing can happen any more:", *waits]))
        self._over.set()

    def _wait_of(self, name: str) -> str:
        actor = self.hosts.actor(name)
        if actor is None:
            return "crashed and was not restarted"
        peers = ", ".join(actor.conversations.waits())
        return f"waits for {peers or 'something that is not a message, such as an event'}"

    async def finish(self, duration: float | None = None) -> None:
        """Run until every `run` has returned, an agent fails, nothing can happen, or `duration` has passed."""
        if self._unfinished and not self.failure:
            self._over.clear()
        if isinstance(self.loop, VirtualLoop):
            self.loop.when_stuck = self.stuck
        self._has_a_duration = duration is not None
        timer = self.loop.call_later(duration, self._over.set) if duration is not None else None
        await self._over.wait()
        if timer:
            timer.cancel()
        if not self._unfinished and not self.failure and self.hosts.wire.delayed():
            await asyncio.sleep(self.hosts.noise.delay[1])

    async def settle(self, patience: int = _PATIENCE) -> bool:
        """Let all that follows at this instant happen, and commit it. False if the agents do not fall quiet."""
        least, has_committed = math.inf, False
        turns = self._said = 0
        while turns + self._said / 10 < patience:
            await asyncio.sleep(0)
            turns += 1
            is_quiet = self._is_quiet()
            if is_quiet and has_committed:
                return True
            has_committed = is_quiet
            if is_quiet:
                self._commit()
            elif turns % 10 == 0 and (backlog := sum(host.backlog for host in self.hosts.links)) < least:
                least = backlog
                turns = self._said = 0
        self._commit()
        return False

    def _is_quiet(self) -> bool:
        if isinstance(self.loop, VirtualLoop):
            return self.loop.instant_is_over()
        return not any(host.turn.is_due or host.outbox.senders() for host in self.hosts.links)

    def _commit(self) -> None:
        for host in list(self.hosts.links):
            host.commit()

    async def stop(self) -> list[str]:
        """Mail that was sent is handled first, and what is cut off is traced. Returns who was late."""
        hosts = self.hosts
        if self.chaos:
            await self.chaos.calm()
        stop = Stop([actor for name in hosts.host_of for actor in hosts.family(name)])
        has_settled = not self.failure
        for stage in range(1, STAGES + 1):
            await stop.go_on_to(stage)
            has_settled = await self._drain(_PATIENCE_AT_THE_END if has_settled else _PATIENCE)
        await stop.finish(is_for_good=True)
        await self._drain(_PATIENCE)
        self._report_unhandled()
        await self._drain(_PATIENCE)
        return sorted(stop.late)

    async def _drain(self, patience: int) -> bool:
        for _ in range(_MOST_HOPS):
            if not await self.settle(patience):
                break
            if not self.hosts.wire.delayed() and not any(host.outbox.senders() for host in self.hosts.links):
                return True
            await asyncio.sleep(self.hosts.noise.delay[1] or 0.01)
        return False

    def _report_unhandled(self) -> None:
        undelivered = self.hosts.wire.undelivered()
        for name in self.hosts.agents:
            if family := self.hosts.family(name):
                for actor in family:
                    report_unhandled(actor, undelivered[actor.output.name])
            elif count := undelivered[name] + sum(key.startswith("m:") for key in self.hosts.disk.get(name, ())):
                self.hosts.note("unhandled", name, count=count, reason=unhandled(count))
