"""The initiator's side of a contract net."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from parlons.errors import Failed, Refused
from parlons_protocols.contents import Proposal, Result
from parlons_protocols.envelope import Envelope
from parlons_protocols.tables import CONTRACT_NET

from .conversations import NEGATIVE, Conversation, Conversations, error_from, read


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
    conversations: Conversations,
    bidders: Iterable[str],
    job: dict[str, Any],
    deadline: float,
    rank: Callable[[list[Bid]], Iterable[Bid]],
    timeout: float,
) -> Award | None:
    if isinstance(bidders, str):
        raise TypeError(f"the bidders go in a list: [{bidders!r}]")
    talks = {bidder: Conversation(conversations, bidder, CONTRACT_NET) for bidder in bidders}
    try:
        bids = await _bids(talks.values(), job, deadline)
        failures: list[Exception] = []
        for best in list(rank(bids)) if bids else ():
            try:
                done = await _award(talks[best.bidder], job, timeout, deadline)
                return Award(best.bidder, best.value, read(done, Result).result)
            except (Refused, Failed) as error:
                failures.append(error)
            except TimeoutError:
                reason = f"it did not say in time whether it did {job['action']}, so no other bidder got the job"
                raise Failed(reason, best.bidder, "unconfirmed") from None
        if not all(isinstance(failure, Refused) for failure in failures):
            raise Failed(f"no bidder did {job['action']}: {'; '.join(map(str, failures[:5]))}")
        return None
    finally:
        for talk in talks.values():
            if talk.state == "proposed":
                talk.say("reject-proposal", {"code": "outbid", "reason": "the job went elsewhere"})
        conversations.output.turn.next()  # the rejections stand, whatever is raised


async def _bids(talks: Iterable[Conversation], job: dict[str, Any], deadline: float) -> list[Bid]:
    async def ask(talk: Conversation) -> Bid:
        return Bid(talk.peer, read(await talk._call("cfp", job, deadline), Proposal).bid)

    answers = await asyncio.gather(*map(ask, talks), return_exceptions=True)
    errors = [answer for answer in answers if isinstance(answer, BaseException)]
    for error in errors:
        if not isinstance(error, Refused | Failed | TimeoutError):
            raise error
    if errors and len(errors) == len(answers) and all(map(_is_our_mistake, errors)):
        raise errors[0]
    return [answer for answer in answers if isinstance(answer, Bid)]


async def _award(talk: Conversation, job: dict[str, Any], timeout: float, patience: float) -> Envelope:
    """Raises Refused or Failed if the job is known not to be done, and TimeoutError if that is not known."""
    with suppress(TimeoutError):
        return await talk._call("accept-proposal", job, timeout)
    if talk.state == "proposed":
        raise Failed("the award could not be sent in time", talk.peer)
    if not talk.ended:
        talk.cancel()
        await talk._wait(patience)
    assert talk._last
    if talk._last.performative in NEGATIVE:
        raise error_from(talk._last, talk.peer)
    if talk.state == "cancelled":
        raise Failed(f"it did not finish {job['action']} in time", talk.peer)
    return talk._last


def _is_our_mistake(error: BaseException) -> bool:
    """A misspelt action, argument or bidder must not look like a round in which no one bid."""
    return getattr(error, "performative", "") == "not-understood" or getattr(error, "code", "") == "undeliverable"
