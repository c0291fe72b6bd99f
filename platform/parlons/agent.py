"""The class that users' agents inherit from."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, ClassVar, ParamSpec, TypeVar

from pydantic import BaseModel

from parlons_protocols import Description, Message, Order, Performative, Protocol, tables
from parlons_protocols.contents import Answer, Content, Orders, Result
from parlons_protocols.wire import WireError

from .declaring.blueprint import Blueprint
from .declaring.markers import check_performative
from .declaring.variables import Variables
from .runtime import calls
from .runtime.calls import Award, Bid, Subscription, call, call_content
from .runtime.conversations import Conversation
from .runtime.endpoint import Endpoint
from .runtime.handlers import CONVERSATION
from .runtime.seam import DEFAULT_TIMEOUT, HANDLING
from .simulation.clock import VirtualLoop

T = TypeVar("T")
P = ParamSpec("P")
_HOOKS = frozenset({"run", "on_start", "on_stop", "picture", "check_settings"})
_FILLED_IN = frozenset({"id", "at", "sender", "caused_by"})


@dataclass(frozen=True)
class Picture:
    """How an agent looks now: `text` for the terminal, and `svg` for the console."""

    text: str = ""
    svg: str | None = None


class Agent:
    """Declare settings, variables and actions in a subclass; what-order, query and request follow from them.

    Every call ends in a value, `Refused`, `Failed` or `TimeoutError`. Code between two awaits is atomic.
    """

    _blueprint: ClassVar[Blueprint]
    _hooks: ClassVar[frozenset[str]] = frozenset()
    _running: Endpoint | None = None
    _progress: dict[str, Any] | None = None
    name: str = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._blueprint = Blueprint(cls, _HOOKS | {"name", "tags"})
        cls._hooks = frozenset(hook for hook in _HOOKS if getattr(cls, hook) is not getattr(Agent, hook))

    def __init__(self, **settings: Any) -> None:
        """Raises ScenarioError for an unknown or wrong setting."""
        self._settings = settings
        self.tags: dict[str, Any] = {}
        """Stamped on each message that this agent sends, and on each metric."""
        vars(self).update(self._blueprint.validate(settings))
        self._variables = Variables(self._blueprint, vars(self))

    @property
    def _endpoint(self) -> Endpoint:
        if self._running is None:
            raise RuntimeError("this agent is not running yet: do that in on_start or run, not in __init__")
        return self._running

    # Hooks

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        """Raise ValueError to reject the scenario before anything runs. `peers` is None in an open system."""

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
        """Seconds: from 0 on the virtual clock, and Unix time on the real one."""
        return self._endpoint.host.now()

    @property
    def seed(self) -> int:
        return self._endpoint.host.seed

    @cached_property
    def random(self) -> Random:
        """Seeded from the run's seed, the agent's name and the number of its restarts."""
        return Random(f"{self._endpoint.host.seed}/{self.name}/{self._endpoint.life}")

    @cached_property
    def log(self) -> logging.Logger:
        return self._endpoint.log

    @property
    def message(self) -> Message:
        """The message that this task is handling."""
        return _handled_message()

    @property
    def conversation(self) -> Conversation:
        """In a handler marked `@on(..., protocol=...)`: the conversation that its message opened."""
        if (conversation := CONVERSATION.get()) is None:
            raise RuntimeError("self.conversation exists only in a handler marked @on(..., protocol=...)")
        return conversation

    @property
    def restarted(self) -> bool:
        return self._endpoint.life > 1

    @property
    def simulated(self) -> bool:
        """False when the mail goes through a broker."""
        return self._endpoint.host.simulated

    @property
    def virtual_clock(self) -> bool:
        """Whether waiting costs no real time."""
        return isinstance(self._endpoint.loop, VirtualLoop)

    @cached_property
    def folder(self) -> Path:
        """A folder of this agent's own, which outlives its restarts."""
        folder = self._endpoint.host.folder() / self.name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def record(self, **metrics: float) -> None:
        """Add a point to each of these curves."""
        for metric, value in metrics.items():
            if isinstance(value, str) or not hasattr(value, "__float__"):
                raise TypeError(f"a metric is a number, and {metric} is {value!r}. For labels, use self.tags")
        values, tags = {metric: float(value) for metric, value in metrics.items()}, dict(self.tags)
        self._endpoint.from_any_thread(lambda: self._endpoint.event("metrics", values=values, tags=tags))

    def report_progress(self, done: float, total: float, note: str = "") -> None:
        """Drives the progress bar of `parlons run`, and the log of a service."""
        self._progress = {"done": done, "total": total, "note": note}
        self._endpoint.from_any_thread(lambda: self._endpoint.host.active(self._endpoint))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def saved(self) -> None:
        """Return once all that this agent has done so far would survive a crash."""
        await self._endpoint.committed()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in the background until the agent stops. If it raises, the agent fails."""
        return self._endpoint.spawn(work)

    async def offload(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking code in a thread. The virtual clock stands still, and results come in the order of the calls."""
        return await asyncio.to_thread(function, *args, **kwargs)

    # Calls

    async def what_order(self, peer: str, *, timeout: float = DEFAULT_TIMEOUT) -> list[Order]:
        """The actions that `peer` could do now."""
        talk = Conversation(self._endpoint, peer, tables.WHAT_ORDER)
        return (await call(talk, "what-order", None, Orders, timeout)).orders

    async def describe(self, peer: str, *, timeout: float = DEFAULT_TIMEOUT) -> Description:
        """All of `peer`'s actions, with their conditions, and its variables."""
        return await call(Conversation(self._endpoint, peer, tables.DESCRIBE), "query-ref", None, Description, timeout)

    async def query(self, peer: str, name: str, *, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """The value of one of `peer`'s variables."""
        talk = Conversation(self._endpoint, peer, tables.QUERY)
        return (await call(talk, "query", {"name": name}, Answer, timeout)).value

    async def request(
        self, peer: str, action: str, args: Mapping[str, Any] | None = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> Any:
        """Have `peer` do an action, and return its result. Cancelling this task cancels the action.

        After a TimeoutError the action will not start any more, but one that has started goes on.
        """
        talk = Conversation(self._endpoint, peer, tables.REQUEST)
        return (await call(talk, "request", call_content(action, args), Result, timeout)).result

    async def delegate(
        self, peer: str, action: str, args: Mapping[str, Any] | None = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        """Return once `peer` has agreed to do an action. Nothing says when, or whether, it finishes."""
        talk = Conversation(self._endpoint, peer, tables.DELEGATE)
        await call(talk, "request", call_content(action, args), Content, timeout)

    def subscribe(self, peer: str, *names: str, timeout: float = DEFAULT_TIMEOUT) -> Subscription:
        """The current values of these variables, then one update per change. `timeout` is for the first."""
        return Subscription(self._endpoint, peer, names, timeout)

    async def contract_net(
        self,
        bidders: Iterable[str],
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        deadline: float = 1.0,
        rank: Callable[[list[Bid]], Iterable[Bid]] = calls.lowest_first,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Award | None:
        """Call for bids to do an action, and award it to the best bidder that can still do it.

        `rank` returns the acceptable bids, best first. Returns None if no one took the job, and raises Failed
        if some tried and none succeeded. `deadline` is for the bids, and `timeout` for each winner's work.
        """
        return await calls.contract_net(self._endpoint, bidders, call_content(action, args), deadline, rank, timeout)

    async def find(
        self,
        action: str | None = None,
        *,
        variable: str | None = None,
        topic: str | None = None,
        at_least: int = 1,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> list[str]:
        """The other live agents that have all of these, once there are enough of them."""
        wanted = {"action": action, "variable": variable, "topic": topic, "at_least": at_least}
        return await calls.search(self._endpoint, wanted, timeout)

    async def broadcast(
        self, topic: str, content: Any = None, *, at_least: int = 0, timeout: float = DEFAULT_TIMEOUT
    ) -> list[str]:
        """Inform the live agents that handle `topic`, and return their names."""
        listeners = await Agent.find(self, topic=topic, at_least=at_least, timeout=timeout)
        for listener in listeners:
            await Agent.send(self, Message(performative="inform", receiver=listener, content=content, topic=topic))
        return listeners

    async def send(self, message: Message) -> str:
        """Send any message and return its id. Waits only while the outbox is full."""
        endpoint = self._endpoint
        if not isinstance(message, Message):
            raise TypeError("send takes a Message(performative=..., receiver=..., content=...)")
        if endpoint.must_wait():
            await endpoint.room()
        fields = {"performative": message.performative, "receiver": message.receiver, "content": message.content}
        if not message.model_fields_set <= fields.keys():
            fields = {key: value for key, value in vars(message).items() if value and key not in _FILLED_IN} | fields
        if type(message.content) is not dict and isinstance(message.content, BaseModel):
            fields.setdefault("ontology", type(message.content).__name__)
        try:
            return endpoint.post(fields)
        except WireError as error:
            raise WireError(f"cannot send {message.performative} to {message.receiver}: {error}") from None

    def reply(self, performative: Performative, content: Any = None) -> None:
        """In a handler: answer its message."""
        check_performative(performative)
        typed = {"ontology": type(content).__name__} if isinstance(content, BaseModel) else {}
        self._endpoint.reply(_handled_message(), performative, content, None, **typed)

    def converse(self, peer: str, protocol: Protocol) -> Conversation:
        """Open a conversation under a protocol of your own, then `say` and `hear` in it."""
        return calls.converse(self._endpoint, peer, protocol)


def _handled_message() -> Message:
    if (message := HANDLING.get()) is None:
        raise RuntimeError("there is a message to read or answer only in an action or a handler that one started")
    return message


Agent._blueprint = Blueprint(type("Agent", (), {"__module__": "parlons"}))
