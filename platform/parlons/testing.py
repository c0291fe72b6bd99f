"""Agents in the simulation, driven step by step from a test."""

import asyncio
import tempfile
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import nullcontext
from contextvars import Context
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from parlons_protocols import Message, Order

from .actor.conversations import DEFAULT_TIMEOUT
from .actor.work import CURRENT, Work
from .agent import Agent
from .clocks.loops import close_loop, run_in
from .clocks.virtual import Stuck, VirtualLoop
from .errors import AgentFailed, UsageError
from .ports import MAILBOX_LIMIT
from .scenario.build import build, named
from .scenario.faults import Noise
from .scenario.file import load
from .scenario.modules import modules_of
from .simulation.hosts import VISITOR
from .simulation.world import World
from .times import durations
from .times.durations import Duration
from .trace.reader import Trace
from .trace.spool import Spool
from .trace.writer import TraceWriter

__all__ = ["Simulation"]
T = TypeVar("T")


class Simulation:
    """Agents on a virtual clock, driven step by step. Use it in a `with` block, or `close` it.

    Time passes only inside its methods. Each of them raises AgentFailed if an agent failed meanwhile, or if it waits
    for something that can no longer happen. Under faults, an exception that leaves the `with` block names the seed.
    """

    def __init__(
        self,
        agents: str | Path | Mapping[str, Agent],
        *,
        seed: int = 0,
        set: Mapping[str, Any] | None = None,
        loss: float = 0.0,
        duplicate: float = 0.0,
        delay: Duration | tuple[Duration, Duration] = 0.0,
        chaos: float = 0.0,
        mailbox_limit: int = MAILBOX_LIMIT,
    ) -> None:
        """Start `agents`: a scenario's file or name, or agents by name. Raises ScenarioError for a wrong one.

        `set` changes a scenario's settings, as in `{"home.tariff": 0.3}`. The other arguments are the options of
        `parlons run` of the same names; `delay` is seconds, or a pair of the least and the most.
        """
        noise = Noise.checked(loss, duplicate, delay, chaos, mailbox_limit)
        self._seed_note = f"The seed {seed} repeats this simulation's faults." if noise else None
        scenario = None if isinstance(agents, Mapping) else load(agents, set)
        self._own_modules = modules_of(scenario).in_use if scenario else nullcontext
        made = named(agents) if isinstance(agents, Mapping) else build(scenario) if scenario else {}
        self._scratch = tempfile.TemporaryDirectory(prefix="parlons-")
        self.folder = Path(self._scratch.name)
        """A temporary folder with the trace and the agents' files. It goes when the simulation is closed."""
        about = {**(scenario.about if scenario else {}), "seed": seed, "clock": "virtual"}
        self._spool = Spool(TraceWriter(self.folder, about, durable=False))
        self._loop = VirtualLoop()
        self.visitor = Agent()
        """The agent as which the test speaks, named "visitor"."""

        async def begin() -> World:
            world = World(seed, noise, self._spool, self.folder / "agents", scenario)
            world.add({**made, VISITOR: self.visitor}, scenario.faults if scenario else ())
            return world

        self._world = self._run(begin())
        self._hosts = self._world.hosts

    def __getitem__(self, name: str) -> Any:
        """The agent itself, to assert on its variables. Raises UsageError while it is down."""
        find = self._hosts.created if "/" in name else self._hosts.actor
        actor = find(name) if name != "directory" else self._do(find, name)
        if actor is None:
            raise UsageError(f"{name} has crashed or stopped, and was not restarted")
        return actor.output.agent

    @property
    def now(self) -> float:
        """The virtual seconds since the start."""
        return self._loop.time()

    @property
    def datetime(self) -> datetime:
        """The date and time on the scenario's calendar."""
        return self.visitor.datetime

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Run any coroutine, such as one that uses `visitor`, and then whatever follows at the same instant."""

        async def then_settle() -> T:
            context = Context()
            context.run(CURRENT.set, Work(self.visitor._parlons.worker, "test"))
            try:
                return await self._loop.create_task(work, context=context)
            finally:
                await self._world.settle()

        try:
            return self._run(then_settle())
        except Stuck:
            self._world.stuck()
            raise AgentFailed(self._world.failure or "nothing can happen any more") from None
        finally:
            if failure := self._take_failure():
                raise failure

    def _take_failure(self) -> AgentFailed | None:
        """Each failure is raised once, and the test may go on."""
        report, self._world.failure = self._world.failure, None
        return AgentFailed(report) if report else None

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._own_modules():
            return run_in(self._loop, work)

    def _do(self, function: Callable[..., T], *args: Any) -> T:
        async def in_the_loop() -> T:
            return function(*args)

        return self.call(in_the_loop())

    def what_order(self, peer: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> list[Order]:
        """The actions that `peer` could do now. Waits and raises as `Agent.what_order` does."""
        return self.call(self.visitor.what_order(peer, timeout=timeout))

    def query(self, peer: str, name: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> Any:
        """The value of one of `peer`'s variables. Waits and raises as `Agent.query` does."""
        return self.call(self.visitor.query(peer, name, timeout=timeout))

    def request(
        self,
        peer: str,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        key: str | None = None,
    ) -> Any:
        """Have `peer` do an action, and return its result. Waits and raises as `Agent.request` does."""
        return self.call(self.visitor.request(peer, action, args, timeout=timeout, key=key))

    def delegate(
        self,
        peer: str,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        key: str | None = None,
    ) -> None:
        """Return once `peer` has agreed to do an action. Raises as `Agent.delegate` does."""
        self.call(self.visitor.delegate(peer, action, args, timeout=timeout, key=key))

    def send(self, message: Message) -> str:
        """Send any message and return its id, as `Agent.send` does."""
        return self.call(self.visitor.send(message))

    def advance(self, seconds: Duration) -> None:
        """Let that much virtual time pass, such as 10 or "7d", with all that happens in it."""
        self.call(asyncio.sleep(durations.seconds(seconds)))

    def finish(self, within: Duration | None = None) -> dict[str, Any]:
        """Run until every `run` has returned, or for `within` seconds at most, and return the results."""
        self.call(self._world.finish(None if within is None else durations.seconds(within)))
        return dict(self._world.results)

    def add(self, name: str, agent: Agent) -> None:
        """Start one more agent. Raises UsageError if its name is taken."""
        self._do(self._world.add, named({name: agent}))

    def crash(self, name: str) -> None:
        """Kill an agent with no `on_stop`. It loses what was not saved, and its mail waits for `restart`."""
        self._do(self._hosts.crash, name)

    def stop(self, name: str) -> None:
        """Stop an agent in good order. Its mail waits for `restart`."""
        self.call(self._hosts.stop([name]))

    def restart(self, name: str) -> None:
        """Start a crashed or stopped agent again, as a new object with the saved variables."""
        self._do(self._hosts.restart, [name])

    def partition(self, names: Collection[str]) -> None:
        """Cut these agents off from the others. Their mail waits until `heal`."""
        self._do(self._hosts.partition, [names] if isinstance(names, str) else names)

    def heal(self) -> None:
        """End the partition, so that the mail that waited is delivered."""
        self._do(self._hosts.heal)

    def calm(self) -> None:
        """End the `chaos`, and let time pass until all agents are back."""
        if self._world.chaos:
            self.call(self._world.chaos.calm())

    def messages(self, **fields: Any) -> list[Message]:
        """The traced messages with these values, such as `performative="impossible"`."""
        with self._trace() as trace:
            messages = [Message.model_validate(record) for record in trace.messages()]
        return [message for message in messages if all(getattr(message, k) == v for k, v in fields.items())]

    def events(self, kind: str | None = None) -> list[dict[str, Any]]:
        """The rest of the trace, such as "timeout", "late", "lost" or "error"."""
        with self._trace() as trace:
            return list(trace.events(kind))

    def metrics(self) -> list[dict[str, Any]]:
        """The rows that agents recorded: `at`, `agent`, `metric`, `value`, and their tags."""
        with self._trace() as trace:
            return trace.metrics()

    def _trace(self) -> Trace:
        self._spool.flush()
        return Trace(self.folder)

    def close(self) -> None:
        """Stop the agents, as the end of a `with` block does."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._loop.is_closed():
            return
        try:
            self._run(self._world.stop())
        finally:
            close_loop(self._loop)
            self._spool.close()
            self._scratch.cleanup()
        failure = self._take_failure()
        if self._seed_note and (shown := failure or error):
            shown.add_note(self._seed_note)
        if failure:
            raise failure
