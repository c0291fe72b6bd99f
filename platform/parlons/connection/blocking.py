"""The connection whose calls block: for a script, a notebook or a threaded server."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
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


def _blocking(call: Callable[Concatenate[Agent, P], Awaitable[T]]) -> Callable[Concatenate[Handle, P], T]:
    @wraps(call, assigned=("__name__", "__doc__"))
    def method(self: Handle, /, *args: P.args, **options: P.kwargs) -> T:
        return _result(self._submit(lambda: call(self.agent, *args, **options)))

    return method


def _result(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


class Updates(Feed):
    """The current values, then one `Update` per change. Leaving a `for` or a `with` cancels the subscription."""

    def __next__(self) -> Update:
        self._next().exception()
        if (update := self._take()) is None:
            raise StopIteration
        return update

    def __iter__(self) -> Iterator[Update]:
        with self:
            yield from iter(self.__next__, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Connection(Handle):
    """What `connect` returns. Any number of threads may call it at once.

    Each call is the one of `Agent`, and blocks until it ends in a value, `Refused`, `Failed` or `TimeoutError`.
    Ctrl-C cancels it.
    """

    what_order = _blocking(Agent.what_order)
    """Waits and raises as `Agent.what_order` does."""
    describe = _blocking(Agent.describe)
    """Waits and raises as `Agent.describe` does."""
    query = _blocking(Agent.query)
    """Waits and raises as `Agent.query` does."""
    request = _blocking(Agent.request)
    """Waits and raises as `Agent.request` does."""
    delegate = _blocking(Agent.delegate)
    """Waits and raises as `Agent.delegate` does."""
    find = _blocking(Agent.find)
    """Waits and raises as `Agent.find` does."""
    send = _blocking(Agent.send)
    """Waits and raises as `Agent.send` does."""
    agents = _blocking(calls.agents)
    """The live agents by name, with what each can do. Raises TimeoutError if the directory does not answer."""
    activity = _blocking(calls.activity)
    """`activity(peer)` gives its progress, running work and timers. Waits and raises as a query does."""
    cancel = _blocking(calls.cancel)
    """`cancel(peer, id)` or `cancel(peer, key=)` cancels running work. Waits and raises as a request does."""

    @overload
    def call(
        self,
        peer: str | Addressee,
        action: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    def call(
        self, peer: str | Addressee, action: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    def call(self, peer: str | Addressee, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A `request` that type checkers understand, and whose result has the type that the action declares.

        It waits and raises as `request` does. For a time-out or a key, give `peer(...)` as `peer`.
        """
        return _result(self._submit(lambda: Agent.call(self.agent, peer, action, *args, **kwargs)))

    def subscribe(self, peer: str, *names: str, timeout: Duration = DEFAULT_TIMEOUT) -> Updates:
        """Iterate over it for the current values of these variables, and then each change.

        Reading waits and raises as for `Agent.subscribe`.
        """
        return Updates(self, peer, names, timeout)

    def run(self, work: Awaitable[T]) -> T:
        """Run a coroutine that uses `agent`, such as `agent.contract_net(...)`, and wait for its result."""
        return _result(self._submit(lambda: work))

    def close(self) -> None:
        """Send what is left, and leave. Calls that still wait raise `Failed`, and their actions go on."""
        self._session.close().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def connect(broker: str | None = None, system: str | None = None, **choices: Unpack[Choices]) -> Connection:
    """Join a live system, and return once it can be called. Use it in a `with` block, or `close` it.

    The connection outlasts a restart of the broker: calls wait for it, within their time-outs, and subscriptions
    go on. Raises UsageError if the system cannot be reached within a few seconds.

    - `broker` is an AMQP URL. Default: `PARLONS_BROKER`, or the URL in the file `PARLONS_BROKER_FILE`.
    - `system` defaults to `PARLONS_SYSTEM`, or else `parlons`.
    - `name` is what agents see as `sender`. It must have been admitted, with `parlons admit NAME`, and serves one
      connection at a time. Default: a temporary name that begins with `visitor`.
    - `agent` speaks for the connection, so that its handlers get the mail. Its variables are not saved.
    - `scenario` is a file, a bundled name, or agents by name. It runs in this process instead, on the real clock and
      with no broker, until the connection is closed. `seed`, `set` and `out` are as for `run`. Once one of its
      agents has failed, calls raise AgentFailed.
    """
    session = Session(broker, system, **choices)
    try:
        session.open().result()
    except BaseException:
        session.close()
        raise
    return Connection(session)
