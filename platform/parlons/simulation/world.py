"""A simulated system: it starts, crashes, restarts and stops its agents, and knows when the run is over."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from parlons.agent import Agent
from parlons.host.directory import LEASE, Directory
from parlons.errors import UsageError, suggest
from parlons.runtime import life
from parlons.runtime.endpoint import Endpoint
from parlons.ports import OWNER, Host
from parlons.scenario.faults import Fault
from parlons.trace.spool import Spool
from parlons_protocols import DIRECTORY, Description

from .clock import VirtualLoop
from .network import MemoryMailbox, Network, Noise

_STATUS_PERIOD = 0.25
_STATUSES_AT_ONCE = 200
_SETTLING_TURNS = 200
_ENDLESS_INSTANT = 250_000
log = logging.getLogger("parlons.simulation")


class World:
    """Make it inside the loop that will run it."""

    def __init__(self, seed: int, noise: Noise, spool: Spool, folder: Path) -> None:
        self.loop = asyncio.get_running_loop()
        self.loop.set_task_factory(_owned_task)
        now = self.loop.time if isinstance(self.loop, VirtualLoop) else time.time
        self.network = Network(seed, noise, spool, now, self._open_on_demand, self._active)
        self.mailboxes = self.network.mailboxes
        self.results: dict[str, Any] = {}
        self.failure: str | None = None
        self._host = Host(now, seed, True, lambda: folder, self.mailboxes, self._finished, self._failed, self._active)
        self._spool, spool.on_failure = spool, self.interrupt
        self._makers: dict[str, Callable[[], Agent]] = {}
        self._lives: dict[str, int] = {}
        self._descriptions: dict[type[Agent], Description] = {}
        self._leased: dict[str, Description] = {}
        self._lapsing: dict[str, asyncio.TimerHandle] = {}
        self._unfinished: dict[str, None] = {}
        self._over = asyncio.Event()
        self._instant, self._has_a_duration = (0.0, 0), False
        self._recently_active: dict[Endpoint, None] = {}
        self._status_due = time.monotonic() + _STATUS_PERIOD
        self._real_clock, self._flush_is_due = not isinstance(self.loop, VirtualLoop), False

    def add(self, agents: Mapping[str, Callable[[], Agent]]) -> None:
        for name, make in agents.items():
            if name in self.mailboxes:
                raise UsageError(f"the name {name} is in use")
            self._makers[name], self.mailboxes[name] = make, MemoryMailbox(name, self.network)
        for name in agents:
            self._start(name)

    def _start(self, name: str) -> None:
        agent, mailbox = self._makers[name](), self.mailboxes[name]
        count = self._lives[name] = self._lives.get(name, 0) + 1
        mailbox.attach(endpoint := life.start(name, agent, self._host, mailbox, f"r{count}" if count > 1 else ""))
        if type(agent) not in self._descriptions:
            self._descriptions[type(agent)] = agent._blueprint.description
            life.describe(endpoint)
        if "run" in agent._hooks:
            self._unfinished[name] = None
            self.results.pop(name, None)
        for leased in list(self._makers) if name == DIRECTORY and count > 1 else [name]:
            self._review_lease(leased)

    def endpoint(self, name: str) -> Endpoint | None:
        """The agent's present life, or None between a crash and its restart."""
        mailbox = self.mailboxes.get(name) or self._open_on_demand(name)
        if mailbox is None:
            raise UsageError(f"there is no agent named {name!r}. {suggest(name, self.mailboxes, 'agents')}")
        return mailbox.endpoint

    # Faults

    def crash(self, name: str) -> None:
        """Kill an agent: what it has not committed never happened, and no hook runs."""
        if endpoint := self.endpoint(name):
            endpoint.kill()
            self.mailboxes[name].endpoint = None
            self._recently_active.pop(endpoint, None)
            self.network.note("crash", name)
            self._review_lease(name)

    async def stop_one(self, name: str) -> None:
        if endpoint := self.endpoint(name):
            await life.stop([endpoint])
            self.mailboxes[name].endpoint = None
            self._tell_directory(Directory.leave, name)
            self._review_lease(name)

    def restart(self, name: str) -> None:
        if self.endpoint(name) is None:
            self._start(name)

    def partition(self, names: Collection[str]) -> None:
        """Cut these agents off from the others. Mail across the cut waits, as it does in an outbox."""
        for name in names:
            self.endpoint(name)
            self.network.note("partition", name)
        self.network.partitions.append(frozenset(names))
        for name in list(self._makers):
            self._review_lease(name)

    def heal(self, names: Collection[str] | None = None) -> None:
        for name in names or sorted({name for side in self.network.partitions for name in side}):
            self.network.note("heal", name)
        self.network.heal(names)
        for name in list(self._makers):
            self._review_lease(name)

    def schedule(self, fault: Fault) -> None:
        later = self.loop.call_later
        if fault.crash:
            later(fault.at, self.crash, fault.crash)
            later(fault.at + fault.lasts, self.restart, fault.crash)
        else:
            later(fault.at, self.partition, fault.partition)
            later(fault.at + fault.lasts, self.heal, fault.partition)

    # Leases. They are renewed without messages here, so a year of virtual time costs nothing.

    def _open_on_demand(self, name: str) -> MemoryMailbox | None:
        if name == DIRECTORY:
            self.add({DIRECTORY: lambda: Directory(agents=self._leased, alive=sorted(self._leased))})
        return self.mailboxes.get(name)

    def _review_lease(self, name: str) -> None:
        if name in (DIRECTORY, "visitor"):
            return
        endpoint = self.mailboxes[name].endpoint
        if endpoint and not self.network.separates(name, DIRECTORY):
            if timer := self._lapsing.pop(name, None):
                timer.cancel()
            self._leased[name] = description = self._descriptions[type(endpoint.agent)]
            if DIRECTORY in self.mailboxes:
                self._tell_directory(Directory.renew, name, description)
        elif name not in self._lapsing:
            self._lapsing[name] = self.loop.call_later(LEASE, self._lapse, name)

    def _lapse(self, name: str) -> None:
        del self._lapsing[name]
        self._tell_directory(Directory.lapse, [name])
        self._leased.pop(name, None)

    def _tell_directory(self, method: Callable[..., None], *args: Any) -> None:
        if endpoint := self.endpoint(DIRECTORY):
            self.loop.call_soon(method, endpoint.agent, *args, context=endpoint.context)

    # The end of the run

    def _finished(self, name: str, result: Any) -> None:
        self.results[name] = result
        self._unfinished.pop(name, None)
        if not self._unfinished:
            self._over.set()

    def _failed(self, name: str, report: str) -> None:
        self.failure = self.failure or f"{name} failed: {report}"
        self._over.set()

    def interrupt(self) -> None:
        self._over.set()

    def stuck(self) -> None:
        if self._unfinished:
            waits = [f"  {name} {self._wait_of(name)}" for name in self._unfinished]
            self.failure = self.failure or "\n".join(["nothing can happen any more:", *waits[:20]])
        self._over.set()

    def _wait_of(self, name: str) -> str:
        endpoint = self.mailboxes[name].endpoint
        if endpoint is None:
            return "crashed and was not restarted"
        talks = [f"{talk.peer} ({talk.subject()})" for talk in endpoint.conversations.open.values() if talk.awaited]
        return (
            f"waits for {', '.join(talks)}" if talks else "waits for something that is not a message, such as an event"
        )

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
        if not self._unfinished and not self.failure:
            await self.settle(self.network.noise.delay[1])

    async def settle(self, seconds: float = 0) -> None:
        """Let the mail that was already sent be handled. Agents that never stop talking do not hold this up."""
        for pause in (0, seconds) if seconds else (0,):
            await asyncio.sleep(pause)
            await asyncio.sleep(0)
            busy = [box for box in self.mailboxes.values() if len(box.letters) > box.handled]
            for _ in range(_SETTLING_TURNS + 2 * max((len(box.letters) for box in busy), default=0)):
                await asyncio.sleep(0)
                if isinstance(self.loop, VirtualLoop) and self.loop.instant_is_over():
                    break

    async def stop(self) -> list[str]:
        """Returns who was late."""
        return await life.stop([box.endpoint for box in self.mailboxes.values() if box.endpoint])

    def _active(self, endpoint: Endpoint) -> None:
        self._recently_active[endpoint] = None
        if time.monotonic() > self._status_due:
            self._report()
        elif self._spool.size > Spool.BATCH_BYTES or len(self._spool.events) > Spool.BATCH_EVENTS:
            self._spool.flush()
        if self._real_clock and not self._flush_is_due:
            self._flush_is_due = True
            self.loop.call_later(_STATUS_PERIOD, self._report)

    def _report(self) -> None:
        began = time.monotonic()
        for endpoint in list(itertools.islice(self._recently_active, _STATUSES_AT_ONCE)):
            del self._recently_active[endpoint]
            self._spool.events += [] if endpoint.dead else [life.status(endpoint)]
        # With costly pictures, reporting takes a small share of the time, not a fixed period.
        self._status_due = time.monotonic() + max(_STATUS_PERIOD, 30 * (time.monotonic() - began))
        self._flush_is_due = False
        self._spool.flush()
        self._watch_the_clock()

    def _watch_the_clock(self) -> None:
        """Agents that only ever make calls keep the virtual clock where it is, and a run of fixed length never ends."""
        if self._instant[0] != self.loop.time():
            self._instant = (self.loop.time(), self.network.sent)
        elif self._has_a_duration and self.network.sent - self._instant[1] > _ENDLESS_INSTANT:
            self._has_a_duration = False
            log.warning(
                "the clock has stood still for %s messages: add a sleep, --delay or --clock real",
                f"{_ENDLESS_INSTANT:,}",
            )


def _owned_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    """Tasks that an agent makes with plain asyncio must die with it too."""
    task = asyncio.Task(work, loop=loop, **options)
    if not options.get("context") and (owner := OWNER.get()):
        owner.tasks[task] = None
        task.add_done_callback(owner.forget_task)
    return task
