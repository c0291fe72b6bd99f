"""The initiator's side of a call for bids, and the contract net, which is written on that."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from parlons.errors import Failed, Refused, TimedOut
from parlons.times.durations import Duration
from parlons_protocols.contents import Proposal, Result
from parlons_protocols.envelope import Envelope
from parlons_protocols.tables import CONTRACT_NET

from .conversations import DEFAULT_TIMEOUT, NEGATIVE, Conversation, Conversations, checked_timeout, error_from, read
from .turn import MOST_LOAD


@dataclass(frozen=True)
class Bid:
    """An answer to a call for bids."""

    bidder: str
    """The agent's name."""
    value: Any
    """What its `@bid` method returned."""
    _call: ClassVar["_Call | None"] = None  # no field, so that a bid compares and travels as plain data

    async def accept(self, args: Mapping[str, Any] | None = None, *, timeout: Duration = DEFAULT_TIMEOUT) -> Any:
        """Have the bidder do the action, and return its result. `args` replace those of the call with the same names.

        Raises Refused if the bidder no longer can, and Failed if it tried in vain. Work that takes longer than
        `timeout` is cancelled, which raises Failed. If the bidder does not even confirm that, it raises TimeoutError:
        the action may have been done. A bid is accepted once, inside its `async with` block.
        """
        if args is not None and not isinstance(args, Mapping):
            raise TypeError(f"the arguments go in a dict, such as {{'amount': {args!r}}}")
        if self._call is None:
            raise RuntimeError("only a bid that call_for_bids gave can be accepted")
        return await self._call.award(self.bidder, args or {}, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bidder, self.value)


@dataclass(frozen=True)
class Award:
    """How a contract net ended."""

    winner: str
    """The agent that did the job."""
    bid: Any
    """What it had bid."""
    result: Any
    """What its action returned."""


class _Call:
    """One conversation with each bidder."""

    def __init__(self, conversations: Conversations, bidders: Iterable[str], job: dict[str, Any], deadline: float):
        self._turn = conversations.output.turn
        self._talks = {bidder: Conversation(conversations, bidder, CONTRACT_NET) for bidder in bidders}
        self._job = job
        self._deadline = deadline
        self._answers: dict[str, asyncio.Future[Envelope]] = {}

    async def ask_all(self) -> None:
        """Without a task for each, which would cost as much as the messages."""
        turn, left = self._turn, self._deadline
        with suppress(TimeoutError):  # the outbox stayed full, and the rest are not asked
            for bidder, talk in self._talks.items():
                if turn.load > MOST_LOAD or turn.held_back:
                    left = await talk._wait_for_room("cfp", left)
                question = talk._say("cfp", self._job)
                question.reply_by = question.at + left
                self._answers[bidder] = talk._wait(left)

    async def bids(self) -> list[Bid]:
        bids, errors = [], []
        for bidder, coming in self._answers.items():
            try:
                if (answer := await coming).performative in NEGATIVE:
                    raise error_from(answer, bidder)
                bids.append(bid := Bid(bidder, read(answer, Proposal).bid))
                vars(bid)["_call"] = self
            except (Refused, Failed, TimeoutError) as error:
                self._talks[bidder].close()  # a bid that still comes is rejected as late
                errors.append(error)
        if errors and not bids and all(map(_is_our_mistake, errors)):
            raise errors[0]
        return bids

    async def award(self, bidder: str, args: Mapping[str, Any], timeout: Duration) -> Any:
        talk, action = self._talks[bidder], self._job["action"]
        if talk.state != "proposed":
            raise RuntimeError(f"the bid of {bidder} is settled: accept it once, and inside the `async with` block")
        job = {"action": action, "args": {**self._job["args"], **args}}
        with suppress(TimeoutError):
            return read(await talk._call("accept-proposal", job, timeout), Result).result
        if talk.state == "proposed":
            raise Failed("the award could not be sent in time", bidder)
        if not talk.ended:
            talk.cancel()
            try:
                await talk._wait(self._deadline)
            except TimeoutError:
                raise TimedOut(f"{bidder} did not say in time whether it did {action}") from None
        assert talk._last
        if talk._last.performative in NEGATIVE:
            raise error_from(talk._last, bidder)
        if talk.state == "cancelled":
            raise Failed(f"it did not finish {action} in time", bidder)
        return read(talk._last, Result).result

    def end(self) -> None:
        for coming in self._answers.values():
            if not coming.cancel() and not coming.cancelled():
                coming.exception()  # or asyncio would log that no one looked
        for talk in self._talks.values():
            if talk.state == "proposed":
                talk.say("reject-proposal", {"code": "outbid", "reason": "the job went elsewhere"})
            elif talk.state == "called":
                talk.close()  # its bid will be rejected as late


@asynccontextmanager
async def call_for_bids(
    conversations: Conversations, bidders: Iterable[str], job: dict[str, Any], deadline: Duration
) -> AsyncIterator[list[Bid]]:
    if isinstance(bidders, str):
        raise TypeError(f"the bidders go in a list: [{bidders!r}]")
    call = _Call(conversations, bidders, job, checked_timeout(deadline))
    try:
        await call.ask_all()
        yield await call.bids()
    finally:
        call.end()
        conversations.output.turn.next()  # the rejections stand, whatever is raised


async def contract_net(
    conversations: Conversations,
    bidders: Iterable[str],
    job: dict[str, Any],
    deadline: Duration,
    rank: Callable[[list[Bid]], Iterable[Bid]],
    timeout: Duration,
) -> Award | None:
    async with call_for_bids(conversations, bidders, job, deadline) as bids:
        given = {bid.bidder: bid for bid in bids}  # `rank` may make bids of its own
        failures: list[Exception] = []
        for best in list(rank(bids)) if bids else ():
            try:
                return Award(best.bidder, best.value, await given[best.bidder].accept(timeout=timeout))
            except (Refused, Failed) as error:
                failures.append(error)
            except TimeoutError:
                reason = f"it did not say in time whether it did {job['action']}, so no other bidder got the job"
                raise Failed(reason, best.bidder, "unconfirmed") from None
        if not all(isinstance(failure, Refused) for failure in failures):
            raise Failed(f"no bidder did {job['action']}: {'; '.join(map(str, failures[:5]))}")
        return None


def lowest_first(bids: list[Bid]) -> list[Bid]:
    try:
        return sorted(bids, key=lambda bid: bid.value)
    except TypeError:
        raise TypeError("these bids have no order: pass rank=, a function from the bids to the best first") from None


def _is_our_mistake(error: BaseException) -> bool:
    """A misspelt action, argument or bidder must not look like a round in which no one bid."""
    return getattr(error, "performative", "") == "not-understood" or getattr(error, "code", "") == "undeliverable"
