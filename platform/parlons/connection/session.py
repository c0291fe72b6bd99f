"""What a connection is made of: one agent, in a loop and a thread of its own, to which any thread hands calls.

A host takes over its loop's tasks and must answer the broker at all times, so it never shares the caller's loop.
"""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

from msgspec import Raw

from parlons.actor.calls import Addressee
from parlons.actor.conversations import DEFAULT_TIMEOUT
from parlons.actor.subscriptions import Subscription, Update, subscriptions
from parlons.actor.work import CAUSE, CURRENT, Work
from parlons.agent import Agent
from parlons.clocks.loops import close_loop, new_real_loop
from parlons.deploy.environment import required_broker, system_name
from parlons.errors import Failed, UsageError
from parlons.times.durations import Duration
from parlons_protocols.envelope import NO_CONTENT, NO_TAGS, Envelope, encode_tags

from .relay import Errand, Relay

T = TypeVar("T")
Visit = AbstractAsyncContextManager[Callable[[], Exception | None]]


class Choices(TypedDict, total=False):
    """The keywords of `connect` and `aconnect`."""

    name: str | None
    agent: Agent | None
    scenario: str | Path | Mapping[str, Agent] | None
    seed: int
    set: Mapping[str, Any] | None
    out: str | Path | None


class Session:
    def __init__(
        self,
        broker: str | None,
        system: str | None,
        *,
        name: str | None = None,
        agent: Agent | None = None,
        scenario: str | Path | Mapping[str, Agent] | None = None,
        seed: int = 0,
        set: Mapping[str, Any] | None = None,
        out: str | Path | None = None,
    ) -> None:
        """Raises UsageError for choices that do not go together."""
        self.agent = Agent() if agent is None else agent
        if scenario is not None and broker:
            raise UsageError("name a broker, or a scenario to run in this process, but not both")
        if scenario is not None:
            from parlons.simulation.live import visit_scenario

            folder = None if out is None else Path(out).absolute()
            self._visit: Visit = visit_scenario(scenario, self.agent, name, seed=seed, set=set, out=folder)
        elif seed or set or out:
            raise UsageError("seed, set and out go with scenario=, and not with a live system")
        else:
            from parlons.deploy.visitor import visit

            self._visit = visit(required_broker(broker), system_name(system), self.agent, name)
        self.opened: Future[None] = Future()
        self.closed: Future[None] = Future()
        for future in (self.opened, self.closed):
            future.set_running_or_notify_cancel()  # a waiter that gives up must not cancel them
        self._thread = threading.Thread(target=self._live, name="parlons", daemon=True)
        self._lock = threading.Lock()
        self._is_closing = False
        self._over = asyncio.Event()
        self._context = Context()
        self._latest_caller: Relay | None = None

    def open(self) -> Future[None]:
        with self._lock:
            if self._is_closing:
                raise _closed()
            if self._thread.ident is None:
                self._loop = new_real_loop()
                self._relay = Relay(self._loop)
                self._thread.start()
        return self.opened

    def close(self) -> Future[None]:
        with self._lock:
            if not self._is_closing and self._thread.is_alive():
                self._loop.call_soon_threadsafe(self._over.set)
            elif not self._thread.is_alive() and not self.closed.done():
                self.closed.set_result(None)
            self._is_closing = True
        return self.closed

    def _close_at_exit(self) -> None:
        self.close().exception()

    def _live(self) -> None:
        outcome = None
        try:
            Context().run(self._loop.run_until_complete, self._serve())
        except BaseException as error:
            outcome = error
        with self._lock:
            self._is_closing = True
        close_loop(self._loop)
        atexit.unregister(self._close_at_exit)
        if not self.opened.done():
            self.opened.set_exception(outcome or _closed())
            outcome = None
        if outcome:
            self.closed.set_exception(outcome)
        else:
            self.closed.set_result(None)

    async def _serve(self) -> None:
        async with self._visit as self._trouble:
            actor = self.agent._parlons
            self._context.run(CURRENT.set, Work(actor.worker, "connection"))
            atexit.register(self._close_at_exit)  # only now, so that it runs before what the visit has registered
            self.opened.set_result(None)
            await self._over.wait()
            await asyncio.sleep(0)  # calls that were cancelled just before tell their peers
            for talk in subscriptions(actor.conversations):
                talk.cancel()
                talk._end_with(_closed())

    def submit(self, call: Callable[[], Awaitable[T]], tags: Raw = NO_TAGS) -> Future[T]:
        """From any thread: start `call` in the agent's loop. Cancelling the future cancels it."""
        with self._lock:
            self._check_open()
            return self._context.run(asyncio.run_coroutine_threadsafe, self._attend(call, tags), self._loop)

    async def do(self, call: Callable[[], Awaitable[T]], tags: Raw = NO_TAGS) -> T:
        """As `submit`, for a task of any other loop."""
        loop, home = asyncio.get_running_loop(), self._latest_caller
        if home is None or home.loop is not loop:
            home = self._latest_caller = Relay(loop)
        errand = Errand(home)
        with self._lock:
            self._check_open()
            self._relay.call(partial(errand.start, partial(self._start, call, tags)))
        try:
            result: T = await errand.outcome
        except asyncio.CancelledError:
            self._relay.call(errand.cancel)
            raise
        return result

    def _start(self, call: Callable[[], Awaitable[T]], tags: Raw) -> asyncio.Task[T]:
        return self._loop.create_task(self._attend(call, tags), context=self._context.copy())

    def _check_open(self) -> None:
        if self._is_closing:
            raise _closed()
        if not self.opened.done():
            raise UsageError("the connection is not open yet: write `async with parlons.aconnect() as system:`")
        if not self._thread.is_alive():
            raise UsageError("a connection does not outlast a fork: connect in each process")

    async def _attend(self, call: Callable[[], Awaitable[T]], tags: Raw) -> T:
        if tags:  # a message takes its tags from the one that caused it, and this one has no id to pass on
            CAUSE.set(Envelope(None, 0.0, "", "", "", NO_CONTENT, tags=tags))  # type: ignore[arg-type]
        if trouble := self._trouble():
            raise copy(trouble)
        try:
            return await call()
        except asyncio.CancelledError:
            if self._is_closing:
                raise _closed() from None
            raise
        except TimeoutError as error:
            raise copy(self._trouble()) or error from None


def _closed() -> Failed:
    return Failed("the connection is closed", code="closed")


class Handle:
    """What the blocking and the asynchronous connection have in common."""

    def __init__(self, session: Session, tags: Raw = NO_TAGS) -> None:
        self._session = session
        self._tags = tags

    @property
    def name(self) -> str:
        """The name under which agents know this connection, as `sender`."""
        return self._session.agent.name

    @property
    def agent(self) -> Agent:
        """The agent that speaks for this connection. Use it only inside a coroutine that you give to `run`."""
        return self._session.agent

    def peer(self, name: str, *, timeout: Duration = DEFAULT_TIMEOUT, key: str | None = None) -> Addressee:
        """For `call`: an agent's name, with the `timeout` and the `key` that `request` would take."""
        return Addressee(name, timeout, key)

    def with_tags(self, **tags: Any) -> Self:
        """The same connection, whose calls carry these tags into the trace. What they cause inherits the tags."""
        return type(self)(self._session, encode_tags(tags))

    def _submit(self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        return self._session.submit(call, self._tags)


class Feed:
    """A subscription, read from outside the agent's loop. A wait that is given up loses no update."""

    def __init__(self, handle: Handle, peer: str, names: tuple[str, ...], timeout: Duration) -> None:
        async def subscribe() -> Subscription:
            return Agent.subscribe(handle.agent, peer, *names, timeout=timeout)

        self._handle = handle
        self._begun = handle._submit(subscribe)
        self._coming: Future[Update | None] | None = None

    def _next(self) -> Future[Update | None]:
        async def read() -> Update | None:
            return await anext(await asyncio.wrap_future(self._begun), None)

        self._coming = self._coming or self._handle._submit(read)
        return self._coming

    def _take(self) -> Update | None:
        coming = self._next()
        self._coming = None
        return coming.result()

    def cancel(self) -> None:
        """End the subscription, and any loop over it. It does not wait."""

        async def cancel() -> None:
            (await asyncio.wrap_future(self._begun)).cancel()

        with suppress(Failed):  # closing the connection has ended it
            self._handle._submit(cancel)
