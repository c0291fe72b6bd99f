"""The initiator's side of the built-in protocols."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import ValidationError

from parlons.errors import Failed, Refused
from parlons_protocols import DIRECTORY, Performative, Protocol
from parlons_protocols.contents import Change, Content, Proposal, Result
from parlons_protocols.tables import CONTRACT_NET, REQUEST, SUBSCRIBE

from .conversations import REFUSALS, Conversation, error_from, malformed

if TYPE_CHECKING:
    from .endpoint import Endpoint

C = TypeVar("C", bound=Content)
_NEGATIVE = REFUSALS | {"failure"}


async def call(talk: Conversation, performative: Performative, content: Any, reply: type[C], timeout: float) -> C:
    """Say something, and return the content of the message that ends the conversation."""
    endpoint = talk._endpoint
    if timeout is None or not 0 <= timeout < math.inf:
        raise ValueError(f"timeout is a finite number of seconds, not {timeout!r}")
    if endpoint.must_wait():
        began = endpoint.loop.time()
        try:
            async with asyncio.timeout(timeout):
                await endpoint.room()
        except TimeoutError:
            raise TimeoutError(f"the {performative} to {talk.peer} was not sent: the outbox stayed full") from None
        timeout -= endpoint.loop.time() - began
    talk.say(performative, content, reply_by=endpoint.host.now() + timeout)
    try:
        await talk.wait(timeout)
    except asyncio.CancelledError:
        talk.cancel()
        raise
    except TimeoutError:
        if performative == "accept-proposal":  # the job may go to another bidder
            talk.cancel()
        else:
            talk.close()
        raise
    return read(talk, reply)


def read(talk: Conversation, kind: type[C]) -> C:
    message = talk.take()
    if message.performative in _NEGATIVE:
        raise error_from(message, talk.peer)
    try:
        content: C = kind.__pydantic_validator__.validate_python({} if message.content is None else message.content)
    except ValidationError as error:
        raise malformed(message, error) from None
    return content


def call_content(action: str, args: Mapping[str, Any] | None) -> dict[str, Any]:
    if type(action) is not str:
        raise TypeError(f"an action is called by its name, such as 'fill', not by {action!r}")
    if args is not None and type(args) is not dict and not isinstance(args, Mapping):
        raise TypeError(f"the arguments of {action} go in a dict, such as {{'amount': {args!r}}}")
    return {"action": action, "args": args if type(args) is dict else dict(args or {})}


async def search(endpoint: "Endpoint", wanted: dict[str, Any], timeout: float) -> list[str]:
    until = endpoint.loop.time() + timeout
    while True:
        left = max(0.0, until - endpoint.loop.time())
        job = call_content("search", {**wanted, "within": left})
        try:
            found = await call(Conversation(endpoint, DIRECTORY, REQUEST), "request", job, Result, left + 5)
            return list(found.result)
        except Failed as failure:
            if failure.code == "too-few":
                raise TimeoutError(failure.reason) from None
            if failure.code != "interrupted":
                raise


class Update(dict[str, Any]):
    """Every subscribed variable's value. Versions are consecutive, so a jump means that an inform was lost."""

    version: int


class Subscription:
    """The current values, then one update per change. Leaving an `async for` or an `async with` cancels it."""

    def __init__(self, endpoint: "Endpoint", peer: str, names: tuple[str, ...], timeout: float) -> None:
        if not names or not all(type(name) is str for name in names):
            raise TypeError("name the variables one by one: subscribe('kettle', 'litres', 'hot')")
        self._talk, self._timeout, self._cancelled = Conversation(endpoint, peer, SUBSCRIBE), timeout, False
        self._talk.say("subscribe", {"names": names}, reply_by=endpoint.host.now() + timeout)

    async def __anext__(self) -> Update:
        """Raises TimeoutError if the first values do not come, Refused, or Failed if the publisher is gone."""
        talk = self._talk
        while not self._cancelled and not talk.unread:
            if talk.ended:
                raise StopAsyncIteration
            try:
                await talk.wait(self._timeout if talk.state == "asked" else math.inf)
            except TimeoutError:
                self.cancel()
                raise
        if self._cancelled:
            raise StopAsyncIteration
        change = read(talk, Change)
        update = Update(change.values)
        update.version = change.version
        return update

    async def __aiter__(self) -> AsyncIterator[Update]:
        with suppress(StopAsyncIteration):
            try:
                while True:
                    yield await anext(self)
            finally:
                self.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        self._talk.cancel()
        self._talk.end_with(StopAsyncIteration())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


@dataclass(frozen=True)
class Bid:
    bidder: str
    value: Any


@dataclass(frozen=True)
class Award:
    winner: str
    bid: Any
    result: Any


def lowest_first(bids: list[Bid]) -> list[Bid]:
    try:
        return sorted(bids, key=lambda bid: bid.value)
    except TypeError:
        raise TypeError("these bids have no order: pass rank=, a function from the bids to the best first") from None


async def contract_net(
    endpoint: "Endpoint",
    bidders: Iterable[str],
    job: dict[str, Any],
    deadline: float,
    rank: Callable[[list[Bid]], Iterable[Bid]],
    timeout: float,
) -> Award | None:
    if isinstance(bidders, str):
        raise TypeError(f"the bidders go in a list: [{bidders!r}]")
    talks = {bidder: Conversation(endpoint, bidder, CONTRACT_NET) for bidder in bidders}
    try:
        calls = (call(talk, "cfp", job, Proposal, deadline) for talk in talks.values())
        answers = dict(zip(talks, await asyncio.gather(*calls, return_exceptions=True), strict=True))
        errors = [answer for answer in answers.values() if isinstance(answer, BaseException)]
        for error in errors:
            if not isinstance(error, Refused | Failed | TimeoutError):
                raise error
        if errors and len(errors) == len(answers) and all(map(_is_our_mistake, errors)):
            raise errors[0]
        bids = [Bid(bidder, answer.bid) for bidder, answer in answers.items() if isinstance(answer, Proposal)]
        failures = []
        for best in list(rank(bids)) if bids else ():
            try:
                done = await call(talks[best.bidder], "accept-proposal", job, Result, timeout)
                return Award(best.bidder, best.value, done.result)
            except (Refused, Failed, TimeoutError) as error:
                failures.append(error)
        if not all(isinstance(failure, Refused) for failure in failures):
            raise Failed(f"no bidder did {job['action']}: {'; '.join(map(str, failures[:5]))}")
        return None
    finally:
        for talk in talks.values():
            if talk.state == "proposed":
                talk.say("reject-proposal", {"code": "outbid", "reason": "the job went elsewhere"})


def _is_our_mistake(error: BaseException) -> bool:
    """A misspelt action, argument or bidder must not look like a round in which no one bid."""
    return getattr(error, "performative", "") == "not-understood" or getattr(error, "code", "") == "undeliverable"


def converse(endpoint: "Endpoint", peer: str, protocol: Protocol, opening: Any = None) -> Conversation:
    """A conversation under a user's protocol, whose table goes into the trace so that it can give verdicts."""
    if peer == endpoint.name:
        raise ValueError(f"{protocol.name} needs two agents, and {peer} is this one")
    if protocol.name not in endpoint.handlers.protocols:
        endpoint.handlers.protocols[protocol.name] = protocol
        endpoint.event("protocol", name=protocol.name, moves=protocol.moves)
    return Conversation(endpoint, peer, protocol, opening)
