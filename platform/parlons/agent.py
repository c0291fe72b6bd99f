"""The class that users' agents inherit from."""

import asyncio
import datetime as dates
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context, copy_context
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from parlons_protocols import DIRECTORY, Description, Message, Order, Performative, Protocol, home, tables
from parlons_protocols.contents import Answer, Orders, Result
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope, opened

from .actor import contracts
from .actor.actor import Actor, folder_of
from .actor.calls import Addressee, action_of, call_content, named, typed_result
from .actor.contracts import Award, Bid
from .actor.conversations import DEFAULT_TIMEOUT, Conversation, checked_timeout, read
from .actor.durable.guards import guard
from .actor.jobs import CONVERSATION
from .actor.keys import check_key
from .actor.subscriptions import Subscription
from .actor.work import CURRENT, Spawned
from .declare.blueprint import Blueprint
from .declare.handlers import label
from .declare.markers import check_performative
from .errors import Failed, TimedOut, suggest
from .state.variables import Variables, variable_descriptor
from .times import durations
from .times.durations import Duration

T = TypeVar("T")
P = ParamSpec("P")
_HOOKS = frozenset({"run", "on_start", "on_stop", "picture", "check_settings"})
_DIRECTORYS_MARGIN = 1.0
"""Seconds for the directory's own word that it found too few, which says more than a plain time-out."""


@dataclass(frozen=True)
class Picture:
    """How an agent looks now."""

    text: str = ""
    """For the terminal."""
    svg: str | None = None
    """For the console."""


class _Reading(Generic[T]):
    """A property that gives way to an attribute of the same name that an agent sets itself."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, agent: Any, kind: type | None = None) -> T:
        return self if agent is None else self._read(agent)  # type: ignore[return-value]


class _NotRunning:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError("this agent is not running yet: do that in on_start or run, not in __init__")


class Agent:
    """Declare settings, variables and actions in a subclass, and it answers others' queries and requests by itself.

    Each call to a peer waits for its answer. It raises `Refused` if the peer would not, `Failed` if the peer's work
    went wrong or the message could not be delivered, and `TimeoutError` after `timeout` seconds. Code between two
    awaits is atomic. Ordinary asyncio, such as `gather`, `TaskGroup` and `timeout`, works on both clocks.
    """

    _blueprint: ClassVar[Blueprint]
    _hooks: ClassVar[frozenset[str]] = frozenset()
    _parlons_args: tuple[Any, ...]
    _parlons_settings: dict[str, Any]
    _parlons: Actor = _NotRunning()  # type: ignore[assignment]
    name: str = ""
    """What others call it. It is set before `on_start`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._blueprint = Blueprint(cls, _HOOKS | {"name", "tags"})
        for name, field in cls._blueprint.variables.items():
            setattr(cls, name, variable_descriptor(field))
        if any(action.durable for action in cls._blueprint.actions.values()):
            guard(cls, cls._blueprint.variables, has_platforms_random=cls.random is Agent.random)
        cls._hooks = frozenset(hook for hook in _HOOKS if getattr(cls, hook) is not getattr(Agent, hook))

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        agent = super().__new__(cls)
        agent._parlons_args = args
        agent._parlons_settings = _with_copied_settings(cls, settings)
        return agent

    def __init__(self, **settings: Any) -> None:
        """Raises ScenarioError for an unknown or wrong setting."""
        self.tags: dict[str, Any] = {}
        """Stamped on each message that this agent sends, and on each metric."""
        vars(self).update(self._blueprint.validate(settings))
        self._variables = Variables(self._blueprint, vars(self))

    def _parlons_anew(self) -> Self:
        """The agent as it was made, for a restart."""
        return type(self)(*self._parlons_args, **_with_copied_settings(type(self), self._parlons_settings))

    # Hooks

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        """Override it to check the settings together. Raise ValueError to reject the scenario before anything runs.

        `peers` describes the scenario's agents by name. It is None where they are not all known.
        """

    async def on_start(self) -> None:
        """Runs after the variables are restored. Others' requests wait until it returns."""

    async def run(self) -> Any:
        """The agent's own work, from the top after each restart. What it returns is the agent's result."""

    async def on_stop(self) -> None:
        """Runs at an orderly stop, after `run` is cancelled. It does not run after a crash."""

    def picture(self) -> Picture | None:
        """Called a few times a second while the agent is active, and at the end. It must change nothing."""
        return None

    # Surroundings

    @property
    def now(self) -> float:
        """Seconds: from 0 in the simulation or if `[clock]` has a start or a speed, and otherwise Unix time."""
        return self._parlons.now()

    @_Reading
    def datetime(self) -> dates.datetime:
        """`now` as an aware datetime, in the zone of the scenario's `[clock]`, or else in UTC."""
        return self._parlons.surroundings.calendar.date(Agent.now.fget(self))  # type: ignore[attr-defined]

    def neighbours(self, network: str) -> dict[str, dict[str, Any]]:
        """Its neighbours' names in `[networks.NAME]`, each with the attributes of the edge to it.

        They come in the scenario's order. An agent outside the network has none. Raises ValueError for an unknown name.
        """
        networks = self._parlons.surroundings.networks
        if network not in networks:
            raise ValueError(f"the scenario has no network {network!r}. {suggest(str(network), networks, 'networks')}")
        return {name: dict(edge) for name, edge in networks[network].get(self.name, {}).items()}

    @property
    def seed(self) -> int:
        """The run's seed."""
        return self._parlons.surroundings.seed

    @cached_property
    def random(self) -> Random:
        """Seeded from the run's seed, the agent's name and the number of its restarts."""
        return Random(f"{self._parlons.surroundings.seed}/{self.name}/{self._parlons.lives}")

    @cached_property
    def log(self) -> logging.Logger:
        """The logger `parlons.agents.NAME`. The commands print it on stderr, until you give it a handler."""
        return self._parlons.log

    @property
    def message(self) -> Message:
        """The message that this task is handling. Raises RuntimeError outside an action or a handler."""
        return opened(_handled_message())

    @property
    def conversation(self) -> Conversation:
        """The conversation that a handler marked `@on(..., protocol=...)` is in. Raises RuntimeError anywhere else."""
        if (conversation := CONVERSATION.get()) is None:
            raise RuntimeError("self.conversation exists only in a handler marked @on(..., protocol=...)")
        return conversation

    @property
    def restarted(self) -> bool:
        """Whether it has run before, and so has its saved variables."""
        return self._parlons.lives > 1

    @property
    def simulated(self) -> bool:
        """False when the mail goes through a broker."""
        return self._parlons.surroundings.simulated

    @property
    def virtual_clock(self) -> bool:
        """Whether waiting costs no real time."""
        return self._parlons.surroundings.clock.virtual

    @cached_property
    def folder(self) -> Path:
        """A folder of this agent's own, which outlives its restarts."""
        shared = self._parlons.surroundings.folder
        assert shared, "a visitor keeps nothing"
        shared.mkdir(0o700, parents=True, exist_ok=True)
        (shared / home(self.name)).mkdir(0o700, exist_ok=True)
        (own := folder_of(shared, self.name)).mkdir(0o700, parents=True, exist_ok=True)
        return own

    def record(self, **metrics: float) -> None:
        """Add a point to each of these curves, as in `self.record(cost=3.5)`. Raises TypeError for a non-number."""
        for metric, value in metrics.items():
            if isinstance(value, str) or not hasattr(value, "__float__"):
                raise TypeError(f"a metric is a number, and {metric} is {value!r}. For labels, use self.tags")
        self._parlons.show({"values": {name: float(value) for name, value in metrics.items()}, "tags": dict(self.tags)})

    def report_progress(self, done: float, total: float, note: str = "") -> None:
        """Drives the progress bar of `parlons run`, and the log of a service."""
        self._parlons.show(progress={"done": done, "total": total, "note": note})

    def sleep(self, seconds: Duration) -> Coroutine[Any, Any, None]:
        """Wait for seconds, a `timedelta` or text such as "15m", on the agent's clock, while it goes on answering."""
        return asyncio.sleep(durations.seconds(seconds))

    async def sleep_until(self, when: dates.datetime) -> None:
        """Wait until `datetime` has reached `when`, which may have passed. Raises TypeError if `when` has no zone."""
        due = self._parlons.surroundings.calendar.at(when)
        await Agent.sleep(self, max(0.0, due - Agent.now.fget(self)))  # type: ignore[attr-defined]
        while (early := due - Agent.now.fget(self)) > 0:  # type: ignore[attr-defined]
            await Agent.sleep(self, early)

    async def saved(self) -> None:
        """Return once all that this agent has done so far would survive a crash."""
        await self._parlons.saved()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start `work` as a task that ends with the agent, and return at once. If it raises, the agent fails."""
        worker, parent = self._parlons.worker, CURRENT.get()
        is_own = parent is not None and parent.worker is worker
        spawned = Spawned(worker, getattr(work, "__name__", "task"), parent.message if parent and is_own else None)
        task = worker.start(spawned, work, copy_context() if is_own else Context())
        task.add_done_callback(lambda it: it.cancelled() or it.exception())  # the agent's failure has told of it
        return task

    async def offload(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking code in a thread, and wait for what it returns or raises, while the agent goes on answering.

        The virtual clock stands still meanwhile, and on it results come in the order of the calls.
        """
        return await asyncio.to_thread(function, *args, **kwargs)

    # Work that outlasts a crash

    @overload
    async def step(self, method: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def step(self, method: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """In a durable action: call `method` once, as ordinary code that may touch variables, and give its result.

        What it changed, and what it returned or raised, are saved together, so a replay does not call it again. It gets
        copies of its arguments. If it awaits and a restart cuts it short, this raises Failed with the code
        "interrupted". Outside a durable action, this simply calls it.
        """
        return await self._parlons.step(method, args, kwargs)

    def schedule(
        self,
        action: str | Callable[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        after: Duration | None = None,
        at: float | dates.datetime | None = None,
        key: str | None = None,
    ) -> str:
        """Set a timer that does one of this agent's own actions `after` a while, or `at` a time. Returns its key.

        It fires exactly once, late if the agent was down. A timer with the same `key` is replaced. If the action is
        refused or fails, `@on("failure")` hears of it, or else the log. Raises ValueError for an unknown action or
        wrong arguments, and TypeError unless exactly one of `after` and `at` is given.
        """
        call = call_content(action if isinstance(action, str) else action_of(action).name, args, key)
        if (after is None) == (at is None):
            raise TypeError("a timer needs either after= or at=")
        if isinstance(at, dates.datetime):
            at = self._parlons.surroundings.calendar.at(at)
        due = self._parlons.now() + durations.seconds(after) if at is None else float(at)
        return self._parlons.once(
            "a timer for", call["action"], call, lambda: self._parlons.lasting.timers.add(call, due)
        )

    def unschedule(self, key: str) -> bool:
        """Remove the timer with this key, so that it never fires. Returns False if there is none, or it has fired."""
        check_key(key)
        return self._parlons.once("unschedule", key, None, lambda: self._parlons.lasting.timers.remove(key))

    # Agents that come and go

    async def create(self, kind: type["Agent"], name: str, /, **settings: Any) -> str:
        """Start an agent of that class in this one's process, and return its full name, such as `shop/order_7`.

        It does not wait for `on_start`. The agent comes back after a crash until it is retired, so its class must be
        importable, and its settings must be values that a variable can hold. Creating it again changes nothing.
        If its `run` raises, the whole process fails, as for any agent.

        Raises Refused if the name is in use with another class or other settings, or past 50,000 agents under one
        admitted one. Raises ValueError for wrong settings, or a name that is not letters, digits, `_` and `-`.
        """
        actor: Actor = vars(self).get("_parlons", self._parlons)
        return await self._parlons.surely(
            "creating", str(name), settings, lambda: actor.family.create(actor, kind, name, settings)
        )

    async def retire(self, name: str) -> None:
        """Stop an agent that this one has created, with all that it has created, and delete their state and folders.

        `name` is the full one, or the one given to `create`. It waits until they have gone: their `on_stop` runs, their
        running work is interrupted, and calls to them raise Failed. Raises Failed if there is no such agent.

        A created agent may give its own full name. That returns at once, and an action or a handler that calls it still
        runs to its end.
        """
        actor: Actor = vars(self).get("_parlons", self._parlons)
        if leaving := self._parlons.once("retiring", name, None, lambda: actor.family.retire(actor, name)):
            await self._parlons.surely("the end of", leaving, None, lambda: actor.family.until_gone(leaving))

    # Calls

    async def what_order(self, peer: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> list[Order]:
        """Ask `peer` which actions it could do now. Raises Failed or TimeoutError."""
        answer = await self._parlons.conversations.call(peer, tables.WHAT_ORDER, "what-order", None, timeout)
        return read(answer, Orders).orders

    async def describe(self, peer: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> Description:
        """Ask `peer` for all its actions, with their conditions, and its variables. Raises Failed or TimeoutError."""
        answer = await self._parlons.conversations.call(peer, tables.DESCRIBE, "query-ref", None, timeout)
        return read(answer, Description)

    async def query(self, peer: str, name: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> Any:
        """Ask `peer` for a variable's value. Raises Refused if it has no such public one, Failed or TimeoutError."""
        answer = await self._parlons.conversations.call(peer, tables.QUERY, "query", {"name": name}, timeout)
        return read(answer, Answer).value

    async def request(
        self,
        peer: str,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        key: str | None = None,
    ) -> Any:
        """Have `peer` do an action, and wait for its result, as JSON data. Raises Refused, Failed or TimeoutError.

        Cancelling this task cancels the action. After a TimeoutError the action will not start any more, but one that
        has started goes on.

        Of this agent's calls to `peer` with one `key`, only the first acts. The others get its answer, also while it
        runs and for 24 hours afterwards, or Refused if their arguments differ. Cancelling one only ends the wait.
        """
        order = call_content(action, args, key)
        answer = await self._parlons.conversations.call(peer, tables.REQUEST, "request", order, timeout)
        content = decode(answer.content)
        return content.get("result") if type(content) is dict else read(answer, Result).result

    async def delegate(
        self,
        peer: str,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        key: str | None = None,
    ) -> None:
        """Wait only until `peer` has agreed to do an action. Raises as `request` does.

        If the action then fails, `@on("failure")` hears of it, or else the log.
        """
        await self._parlons.conversations.call(
            peer, tables.DELEGATE, "request", call_content(action, args, key), timeout
        )

    @overload
    async def call(
        self,
        peer: str | Addressee,
        action: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    async def call(
        self, peer: str | Addressee, action: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def call(self, peer: str | Addressee, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A `request` that type checkers understand, as in `await self.call("shop", Seller.buy, title="Dune")`.

        It waits and raises as `request` does, and the result has the type that the action declares. For a time-out or
        a key, give `self.peer(...)` as `peer`.
        """
        to = peer if isinstance(peer, Addressee) else Addressee(peer, DEFAULT_TIMEOUT, None)
        declared = action_of(action)
        given = named(declared, args, kwargs)
        result = await Agent.request(self, to.name, declared.name, given, timeout=to.timeout, key=to.key)
        return typed_result(declared, result, to.name)

    def peer(self, name: str, *, timeout: Duration = DEFAULT_TIMEOUT, key: str | None = None) -> Addressee:
        """For `call`: an agent's name, with the `timeout` and the `key` that `request` would take."""
        return Addressee(name, timeout, key)

    def subscribe(self, peer: str, *names: str, timeout: Duration = DEFAULT_TIMEOUT) -> Subscription:
        """Follow variables of `peer` with `async for`, which gives their current values and then each change.

        The call itself does not wait. Reading waits for the next update, for the first at most `timeout`, and raises
        Refused, Failed or TimeoutError as `Subscription` says.
        """
        return Subscription(self._parlons.conversations, peer, names, timeout)

    def call_for_bids(
        self, bidders: Iterable[str], action: str, args: Mapping[str, Any] | None = None, *, deadline: Duration = 1.0
    ) -> AbstractAsyncContextManager[list[Bid]]:
        """`async with` this to get the bids to do an action, in the order of `bidders`, and `accept` any of them.

        It waits until all have answered, or for `deadline`. Those that decline, fail or are late give no bid. Leaving
        the block rejects the bids that were not accepted. Raises Refused or Failed if no bidder knew the action or the
        arguments, or none exists.
        """
        return contracts.call_for_bids(self._parlons.conversations, bidders, call_content(action, args), deadline)

    async def contract_net(
        self,
        bidders: Iterable[str],
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        deadline: Duration = 1.0,
        rank: Callable[[list[Bid]], Iterable[Bid]] = contracts.lowest_first,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> Award | None:
        """Call for bids to do an action, and award it to the best bidder that can still do it.

        `rank` returns the acceptable bids, best first. Returns None if no one took the job, and raises Failed
        if some tried and none succeeded. `deadline` is for the bids, and later ones are rejected. A winner whose work
        takes longer than `timeout` is sent a cancel, and has `deadline` to confirm it. If it stays silent, no one else
        gets the job, and Failed has the code "unconfirmed".
        """
        job = call_content(action, args)
        return await contracts.contract_net(self._parlons.conversations, bidders, job, deadline, rank, timeout)

    async def find(
        self,
        action: str | None = None,
        *,
        variable: str | None = None,
        topic: str | None = None,
        at_least: int = 1,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> list[str]:
        """The names of the other live agents that have this action, variable and topic.

        It waits until there are `at_least` that many, and raises TimeoutError. An agent drops out of the directory
        about 10 s after it dies. To follow who is there, subscribe to `alive` of the agent `directory`.
        """
        wanted = {"action": action, "variable": variable, "topic": topic, "at_least": at_least}
        loop = asyncio.get_running_loop()
        until = loop.time() + checked_timeout(timeout)
        while True:
            left = max(0.0, until - loop.time())
            search = {**wanted, "within": left}
            try:
                return list(await Agent.request(self, DIRECTORY, "search", search, timeout=left + _DIRECTORYS_MARGIN))
            except Failed as failure:
                if failure.code == "too-few":
                    raise TimedOut(failure.reason) from None
                if failure.code != "interrupted":
                    raise

    async def broadcast(
        self, topic: str, content: Any = None, *, at_least: int = 0, timeout: Duration = DEFAULT_TIMEOUT
    ) -> list[str]:
        """Inform the live agents that handle `topic`, and return their names. Waits and raises as `find` does."""
        listeners = await Agent.find(self, topic=topic, at_least=at_least, timeout=timeout)
        for listener in listeners:
            await Agent.send(self, Message(performative="inform", receiver=listener, content=content, topic=topic))
        return listeners

    async def send(self, message: Message) -> str:
        """Send any message and return its id. Waits only while the outbox is full.

        Raises ValueError for a content that cannot travel. A message that cannot be delivered comes back to
        `@on("failure")`, or else to the log.
        """
        if not isinstance(message, Message):
            raise TypeError("send takes a Message(performative=..., receiver=..., content=...)")
        conversations = self._parlons.conversations
        if conversations.is_held_up():
            await conversations.output.turn.room()
        return conversations.send(message)

    def reply(self, performative: Performative, content: Any = None) -> None:
        """In a handler: answer its message, without waiting. Raises RuntimeError anywhere else."""
        check_performative(performative)
        label(self._parlons.output.reply(_handled_message(), performative, content), content)

    def converse(self, peer: str, protocol: Protocol) -> Conversation:
        """Open a conversation under a protocol of your own, to `say` and `hear` in. It does not send or wait."""
        return self._parlons.conversations.converse(peer, protocol)


def _handled_message() -> Envelope:
    if not (work := CURRENT.get()) or work.message is None:
        raise RuntimeError("there is a message to read or answer only in an action or a handler that one started")
    return work.message


def _with_copied_settings(kind: type[Agent], given: dict[str, Any]) -> dict[str, Any]:
    """An agent may change a setting in place. The arguments of an __init__ of its own are passed on as they are."""
    copied = dict(given)
    for key in given.keys() & kind._blueprint.fields.keys():
        with suppress(TypeError):  # such as a lock, or an open file
            copied[key] = deepcopy(given[key])
    return copied


Agent._blueprint = Blueprint(type("Agent", (), {"__module__": "parlons"}))
