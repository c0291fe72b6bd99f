"""The connection whose calls are awaited: for a program with an asyncio loop of its own, such as a web server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from parlons.actor.calls import Addressee
from parlons.actor.conversations import DEFAULT_TIMEOUT
from parlons.actor.subscriptions import Update
from parlons.agent import Agent
from parlons.times.durations import Duration

from . import calls
from .session import Choices, Feed, Handle, Session

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    call: Callable[Concatenate[Agent, P], Awaitable[T]],
) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]]:
    @wraps(call, assigned=("__name__", "__doc__"))
    async def method(self: Handle, /, *args: P.args, **options: P.kwargs) -> T:
        return await self._session.do(lambda: call(self.agent, *args, **options), self._tags)

    return method


class AsyncUpdates(Feed):
    """The current values, then one `Update` per change. Leaving an `async for` or `async with` cancels it."""

    async def __anext__(self) -> Update:
        with suppress(Exception):  # it is raised as it is taken
            await asyncio.shield(asyncio.wrap_future(self._next()))
        if (update := self._take()) is None:
            raise StopAsyncIteration
        return update

    async def __aiter__(self) -> AsyncIterator[Update]:
        async with self:
            while (update := await anext(self, None)) is not None:
                yield update

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


class AsyncConnection(Handle):
    """What `aconnect` returns. Any number of tasks may call it at once, in any loop.

    Each call is the one of `Agent`, and ends in a value, `Refused`, `Failed` or `TimeoutError`.
    """

    what_order = _awaited(Agent.what_order)
    """Waits and raises as `Agent.what_order` does."""
    describe = _awaited(Agent.describe)
    """Waits and raises as `Agent.describe` does."""
    query = _awaited(Agent.query)
    """Waits and raises as `Agent.query` does."""
    request = _awaited(Agent.request)
    """Waits and raises as `Agent.request` does."""
    delegate = _awaited(Agent.delegate)
    """Waits and raises as `Agent.delegate` does."""
    find = _awaited(Agent.find)
    """Waits and raises as `Agent.find` does."""
    send = _awaited(Agent.send)
    """Waits and raises as `Agent.send` does."""
    agents = _awaited(calls.agents)
    """The live agents by name, with what each can do. Raises TimeoutError if the directory does not answer."""
    activity = _awaited(calls.activity)
    """`activity(peer)` gives its progress, running work and timers. Waits and raises as a query does."""
    cancel = _awaited(calls.cancel)
    """`cancel(peer, id)` or `cancel(peer, key=)` cancels running work. Waits and raises as a request does."""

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
        """A `request` that type checkers understand, and whose result has the type that the action declares.

        It waits and raises as `request` does. For a time-out or a key, give `peer(...)` as `peer`.
        """
        return await self._session.do(lambda: Agent.call(self.agent, peer, action, *args, **kwargs), self._tags)

    def subscribe(self, peer: str, *names: str, timeout: Duration = DEFAULT_TIMEOUT) -> AsyncUpdates:
        """Iterate over it for the current values of these variables, and then each change.

        Reading waits and raises as for `Agent.subscribe`.
        """
        return AsyncUpdates(self, peer, names, timeout)

    async def run(self, work: Awaitable[T]) -> T:
        """Run a coroutine that uses `agent`, such as `agent.contract_net(...)`, and wait for its result."""
        return await self._session.do(lambda: work, self._tags)

    async def close(self) -> None:
        """Send what is left, and leave. Calls that still wait raise `Failed`, and their actions go on."""
        await asyncio.wrap_future(self._session.close())

    async def __aenter__(self) -> Self:
        try:
            await asyncio.wrap_future(self._session.open())
        except BaseException:
            self._session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


def aconnect(broker: str | None = None, system: str | None = None, **choices: Unpack[Choices]) -> AsyncConnection:
    """As `connect`, for asyncio. Open it with `async with`, or `await` it and later `close` it."""
    return AsyncConnection(Session(broker, system, **choices))
