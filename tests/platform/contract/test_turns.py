"""A turn is whole or absent, and accepted work ends visibly."""

import asyncio
import heapq
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from pydantic import BaseModel

from parlons import Agent, Failed, Message, Protocol, Refused, action, bid, on, variable
from parlons.actor import answers
from support.systems import until

ERRORS = {"bug": ZeroDivisionError, "refused": Refused, "failed": Failed, "socket": TimeoutError}
ERRORS["no text"] = lambda text: Refused(KeyError(text))
OFFER = Protocol("offer", [("start", "initiator", "propose", "made"), ("made", "participant", "agree", "taken")])


class Bank(Agent):
    current: int = variable(100)
    book: list[str] = variable([])
    troubles: list[str] = variable([])

    @action
    def spend(self, error: str) -> None:
        self.current -= 30
        self.book.append("spent")
        self.spawn(self._note_later())
        self._task = asyncio.create_task(self._note_later())
        raise ERRORS[error]("no")

    async def _note_later(self):
        self.book.append("later")

    @action
    async def spend_slowly(self, error: str, first: str = "sleep") -> None:
        self.current -= 10
        if first == "sleep":
            await self.sleep(0.01)
        elif first == "send":
            await self.send(Message(performative="confirm", receiver=self.name))
        self.spend(error)

    @action
    async def reserve(self, job: str) -> None:
        self.current -= 50
        try:
            await self.request(self.name, job, {"error": "refused"}, timeout=0.3)
        finally:
            self.current += 50

    @action
    async def dawdle(self, error: str) -> None:
        await self.sleep(1000)

    @action(effects="current == 0")
    def empty(self) -> None:
        self.current = 1

    @on("inform")
    async def take_order(self, seconds: float) -> None:
        await self.sleep(seconds)

    @on("confirm")
    def ignore(self) -> None: ...

    @on("propose", protocol=OFFER)
    def take_offer(self) -> None:
        self.conversation.say("agree")
        raise ZeroDivisionError

    @on("failure")
    def note_trouble(self, problem: dict) -> None:
        self.troubles.append(problem["reason"])

    @action
    async def pass_on(self, job: str, error: str) -> None:
        await self.delegate("other", job, {"error": error})


@pytest.mark.parametrize(
    ("job", "args", "raised", "current", "book"),
    [
        ("spend", {"error": "bug"}, Failed, 100, []),
        ("spend", {"error": "refused"}, Refused, 100, []),
        ("spend", {"error": "failed"}, Failed, 70, ["spent", "later", "later"]),
        ("spend_slowly", {"error": "refused", "first": "nothing"}, Refused, 100, []),
        ("spend_slowly", {"error": "bug"}, Failed, 90, []),
        ("spend_slowly", {"error": "refused"}, Failed, 90, []),
        ("spend_slowly", {"error": "refused", "first": "send"}, Failed, 90, []),
        ("spend_slowly", {"error": "socket"}, Failed, 90, []),
        ("spend", {"error": "no text"}, Refused, 100, []),
        ("reserve", {"job": "spend"}, Failed, 100, []),
        ("reserve", {"job": "dawdle"}, Failed, 100, []),
        ("empty", {}, Failed, 100, []),
    ],
)
def test_an_exception_undoes_its_turn_unless_it_is_deliberate_or_ends_a_call(start, job, args, raised, current, book):
    system = start(bank=Bank())
    with pytest.raises(raised):
        system.request("bank", job, args)
    for _ in range(2):
        assert (system.query("bank", "current"), system.query("bank", "book")) == (current, book)
        system.crash("bank")
        system.restart("bank")


def test_what_an_undone_turn_said_is_not_heard_and_its_peer_hears_of_the_failure(start):
    system = start(bank=Bank())

    async def offer():
        with system.visitor.converse("bank", OFFER) as talk:
            talk.say("propose")
            return (await talk.hear()).performative

    assert system.call(offer()) == "failure"


def test_a_delegation_is_refused_or_else_agreed_to_and_its_failure_comes_back(start):
    system = start(bank=Bank(), other=Bank())
    with pytest.raises(Refused):
        system.delegate("other", "spend", {"error": "refused"})
    for job in ("spend", "spend_slowly"):
        system.request("bank", "pass_on", {"job": job, "error": "bug"})
    until(system, lambda: system["bank"].troubles == ["ZeroDivisionError: no"] * 2)


@pytest.mark.parametrize(("how", "by"), [("crash", "a crash"), ("stop", "the stop")])
def test_a_handler_and_a_delegated_action_that_are_cut_short_are_told_and_traced(start, how, by):
    system = start(bank=Bank(), other=Bank())
    system.request("bank", "pass_on", {"job": "dawdle", "error": ""})
    system.send(Message(performative="inform", receiver="other", content=1000))
    system.query("other", "current")
    getattr(system, how)("other")
    system.restart("other")
    until(system, lambda: system["bank"].troubles and len(system.events("interrupted")) == 2)
    assert system["bank"].troubles == [f"dawdle was interrupted by {by} of other, and is not run again"]
    assert until(system, lambda: system.messages(performative="failure", receiver=system.visitor.name))


class Store(Agent):
    stock: dict[int, list[int]] = variable({})
    queue: list[int] = variable([])
    seen: set[int] = variable(set())
    spare: list[list[int]] = variable([])

    @action
    def jumble(self, keep: bool) -> None:
        self.spare.append(self.stock.pop(1))
        self.spare[-1].append(-1)
        self.stock[1] = [7]
        self.stock[2].reverse()
        heapq.heappush(self.queue, -1)
        self.queue.append(5)
        self.seen.discard(3)
        self.seen = self.seen | {-1}
        assert keep

    @action
    def add(self) -> None:
        self.stock[1].append(9)
        self.queue.append(9)


@pytest.mark.parametrize("size", [4, 3000])
def test_changes_in_place_are_undone_in_small_and_large_variables(start, size):
    values = {"stock": {n: [n, 0] for n in range(size)}, "queue": list(range(size)), "seen": set(range(size))}
    system = start(store=Store(**values))
    for _ in range(2):
        system.request("store", "add")
        values["stock"][1].append(9)
        values["queue"].append(9)
        with pytest.raises(Failed):
            system.request("store", "jumble", {"keep": False})
    for _ in range(2):
        store = system["store"]
        assert list(store.stock.items()) == list(values["stock"].items())
        assert (store.queue, store.seen, store.spare) == (values["queue"], values["seen"], [])
        system.crash("store")
        system.restart("store")


class Shop(Agent):
    @action(exclusive=True)
    async def sell(self, through: list[str]) -> None:
        await self.pass_on(through)

    @action
    async def pass_on(self, through: list[str]) -> None:
        if through:
            job = "pass_on" if through[1:] else "sell"
            await self.request(through[0], job, {"through": through[1:]}, timeout=1.5)

    @action
    async def give_up(self) -> None:
        try:
            async with asyncio.timeout(0.3):
                await self.request("bank", "dawdle", {"error": ""})
        except TimeoutError:
            raise Refused("too slow") from None


@pytest.mark.slow
@pytest.mark.parametrize("through", [["shop"], ["depot", "shop"]])
def test_an_exclusive_action_that_comes_round_to_its_own_agent_names_the_cycle(start, through):
    system = start(shop=Shop(), depot=Shop())
    with pytest.raises(Failed, match="held up sell: exclusive actions that call each other wait in a cycle"):
        system.request("shop", "sell", {"through": through})


def test_an_undo_does_not_take_back_the_cancel_of_a_call(start):
    system = start(shop=Shop(), bank=Bank())
    with pytest.raises(Failed, match="too slow"):
        system.request("shop", "give_up")
    until(system, lambda: system.messages(sender="bank", performative="confirm"))


class Taxi(Agent):
    fare: int
    drives_for: float = 0
    is_stubborn: bool = False
    trips: int = variable(0)

    @bid("drive")
    def quote(self) -> int:
        return self.fare

    @action
    async def drive(self) -> None:
        with suppress(asyncio.CancelledError) if self.is_stubborn else nullcontext():
            await self.sleep(self.drives_for)
        self.trips += 1


@pytest.mark.slow
@pytest.mark.parametrize(("is_stubborn", "winner"), [(False, "dear"), (True, "cheap")])
def test_a_contract_goes_to_the_next_bidder_only_once_the_winner_has_given_it_up(start, is_stubborn, winner):
    system = start(cheap=Taxi(fare=1, drives_for=1000, is_stubborn=is_stubborn), dear=Taxi(fare=2))
    award = system.call(system.visitor.contract_net(["cheap", "dear"], "drive", deadline=20, timeout=1.5))
    assert (award.winner, system[winner].trips, system["cheap"].trips + system["dear"].trips) == (winner, 1, 1)


class Outsider(Agent):
    """Answers by hand, as an agent in another language might."""

    says: list[str]

    @on("query")
    @on("subscribe")
    def answer(self) -> None:
        content = {"name": "x", "value": 1, "values": {"x": 1}, "version": 1}
        for performative in self.says:
            self.reply(performative, content if performative == "inform" else None)


@pytest.mark.parametrize("how", ["query", "subscribe"])
def test_a_query_or_a_subscription_may_be_agreed_to_or_refused(start, monkeypatch, how):
    monkeypatch.delitem(answers._SERVICES, (how, how))
    monkeypatch.setattr("parlons.actor.answers.BUILT_IN", {})
    system = start(willing=Outsider(says=["agree", "inform"]), unwilling=Outsider(says=["refuse"]))

    async def ask(peer):
        return await (system.visitor.query(peer, "x") if how == "query" else anext(system.visitor.subscribe(peer, "x")))

    assert system.call(ask("willing")) in (1, {"x": 1})
    with pytest.raises(Refused):
        system.call(ask("unwilling"))


class Touchy(Agent):
    names: list[str] = variable([])

    @action
    def keep(self, name: list[int]) -> None:
        self.names.append(bytes(name).decode(errors="surrogateescape"))

    @action
    def tag(self, note: str) -> None:
        self.tags["note"] = note

    @action
    def take(self, odd: "Odd") -> None: ...

    @action
    def shout(self) -> None:
        raise ValueError("\ud800" * 20_000)


class Odd(BaseModel):
    number: int

    def model_post_init(self, context):
        raise KeyError("a bug in a validator")


def test_no_message_brings_down_its_receiver(start):
    system = start(touchy=Touchy())
    for job, args in (("take", {"odd": {"number": 1}}), ("shout", {})):
        with pytest.raises(Failed):
            system.request("touchy", job, args)
    with pytest.raises(ValueError, match="tags has"):
        system.send(Message(performative="inform", receiver="touchy", tags={"note": "x" * 70_000}))
    system.send(Message(performative="inform", receiver="touchy", conversation_id="x" * 1000, tags={"a": "x" * 65_000}))
    until(system, lambda: system.messages(performative="not-understood"))
    assert not system.events("set-aside")
    system.request("touchy", "keep", {"name": [255]}, timeout=np.float64(5))
    with pytest.raises(Failed, match="tags has"):
        system.request("touchy", "tag", {"note": "x" * 70_000})
    system.crash("touchy")
    system.restart("touchy")
    assert system["touchy"].names == ["\udcff"]
