import asyncio

import pytest
from pydantic import BaseModel

from parlons import Agent, Failed, Message, Protocol, ProtocolError, Refused, action, every, on, variable
from support.agents import Kettle, Ledger
from support.systems import until


def test_what_order_lists_only_what_is_possible_now(start):
    system = start(kettle=Kettle())
    before = [str(order) for order in system.what_order("kettle")]
    assert before[:2] == ["fill(amount=...)", 'pour(into="sink")']
    system.request("kettle", "fill")
    assert {str(order) for order in system.what_order("kettle")} - set(before) == {"boil()", 'pour(into="cup")'}


def test_a_refusal_names_the_failed_conditions_and_only_variables_that_can_be_queried(start):
    system = start(kettle=Kettle(capacity=1))
    with pytest.raises(Refused) as refused:
        system.request("kettle", "fill", {"amount": 3})
    assert [condition.text for condition in refused.value.conditions] == ["litres + amount <= capacity"]
    assert (refused.value.performative, refused.value.variables) == ("impossible", ["litres"])
    assert system.query("kettle", "litres") == 0


def test_agree_is_left_out_when_the_result_is_ready_at_once(start):
    system = start(kettle=Kettle())
    assert system.request("kettle", "fill", {"amount": 0.5}) == 0.5
    system.request("kettle", "boil")
    until(system, lambda: len(system.messages(sender="kettle")) == 3)
    assert [message.performative for message in system.messages(sender="kettle")] == ["inform", "agree", "inform"]


@pytest.mark.slow
def test_a_delegation_ends_at_agree(start):
    system = start(kettle=Kettle(litres=1, boil_time=1.5))
    system.delegate("kettle", "boil")
    assert not system["kettle"].hot
    until(system, lambda: system["kettle"].hot and system.messages(sender="kettle"))
    assert [message.performative for message in system.messages(sender="kettle")] == ["agree"]


def test_an_action_that_raises_answers_with_failure_and_the_agent_goes_on(start):
    system = start(kettle=Kettle())
    with pytest.raises(Failed, match="kettle failed: ZeroDivisionError: oops"):
        system.request("kettle", "explode", {"deliberately": False})
    with pytest.raises(Failed, match="kettle failed: the lid is stuck"):
        system.request("kettle", "explode", {"deliberately": True})
    assert system.request("kettle", "fill") == 1
    assert "in explode" in until(system, lambda: system.events("error"))[0]["detail"]["traceback"]


def test_an_agent_answers_while_an_action_awaits_and_exclusive_ones_take_turns(start):
    system = start(kettle=Kettle(litres=1, boil_time=0.3))

    async def boil_twice_and_look():
        boils = [asyncio.ensure_future(system.visitor.request("kettle", "boil")) for _ in range(2)]
        await asyncio.sleep(0)
        return await system.visitor.query("kettle", "hot"), *await asyncio.gather(*boils, return_exceptions=True)

    hot_meanwhile, first, second = system.call(boil_twice_and_look())
    assert (hot_meanwhile, first, second.variables) == (False, None, ["hot"])


def test_cancelling_the_caller_cancels_the_action(start):
    system = start(kettle=Kettle(litres=1, boil_time=1000))

    async def boil_then_cancel():
        boiling = asyncio.ensure_future(system.visitor.request("kettle", "boil"))
        while not await system.visitor.query("kettle", "boils"):
            pass
        boiling.cancel()

    system.call(boil_then_cancel())
    until(system, lambda: system.messages(performative="confirm"))
    system["kettle"].boil_time = 0
    system.request("kettle", "boil")  # the exclusive action has let go
    assert not system.events("late")


class Asker(Agent):
    @action
    async def ask(self, peer: str, entry: str) -> list[str]:
        notes = (
            self.request(peer, "note_slowly", {"entry": f"{entry}{n}", "seconds": (9 - n) / 200}) for n in range(9)
        )
        return await asyncio.gather(*notes)

    @action
    async def note_slowly(self, entry: str, seconds: float) -> str:
        await self.sleep(seconds)
        return entry


@pytest.mark.slow
@pytest.mark.parametrize(
    ("of_a", "of_b"), [("ledger", "ledger"), ("b", "a"), ("a", "b")], ids=["shared", "mutual", "own"]
)
def test_two_askers_neither_confuse_their_replies_nor_deadlock(start, of_a, of_b):
    system = start(a=Asker(), b=Asker(), ledger=Ledger())

    async def both():
        asks = [("a", of_a), ("b", of_b)]
        return await asyncio.gather(*(system.visitor.request(n, "ask", {"peer": p, "entry": n}) for n, p in asks))

    assert system.call(both()) == [[f"{name}{n}" for n in range(9)] for name in "ab"]


class Reading(BaseModel):
    celsius: float


class Alarm(BaseModel):
    celsius: float


class Display(Agent):
    shown: list[str] = variable([])

    @on("inform")
    def show(self, reading: Reading):
        self.shown.append(f"{reading.celsius} from {self.message.sender[:7]}")

    @on("inform")
    async def ring(self, alarm: Alarm):
        self.shown.append("ring")
        self.reply("confirm", alarm)


def test_handlers_get_the_users_own_models_by_type(start):
    system = start(display=Display())
    for content in (Alarm(celsius=99), Reading(celsius=21), {"kelvin": 3}):
        system.send(Message(performative="inform", receiver="display", content=content))
    until(system, lambda: len(system.messages(sender="display")) == 2)
    assert system["display"].shown == ["ring", "21.0 from visitor"]
    confirmation, complaint = system.messages(sender="display")
    assert confirmation.content == {"celsius": 99}
    assert complaint.performative == "not-understood"
    assert "celsius: Field required" in complaint.content["reason"]


HAGGLE = Protocol(
    "haggle",
    [
        ("start", "initiator", "propose", "offered"),
        ("offered", "participant", "accept-proposal", "sold"),
        ("offered", "participant", "propose", "countered"),
        ("countered", "initiator", "propose", "offered"),
        ("countered", "initiator", "reject-proposal", "no deal"),
    ],
)


class Seller(Agent):
    @on("propose", protocol=HAGGLE)
    async def haggle(self, offer: int):
        while offer < 10:
            self.conversation.say("propose", 12)
            offer = (await self.conversation.hear()).content
        self.conversation.say("accept-proposal")


def test_a_users_protocol_is_checked_against_its_table(start):
    system = start(seller=Seller())

    async def buy():
        with system.visitor.converse("seller", HAGGLE) as talk:
            talk.say("propose", 5)
            with pytest.raises(ProtocolError, match="initiator may not say propose in the state 'offered'"):
                talk.say("propose", 6)
            counter = await talk.hear()
            talk.say("propose", counter.content - 1)
            await talk.hear()
            return talk.state

    assert system.call(buy()) == "sold"
    assert until(system, lambda: system.events("protocol"))[0]["detail"]["name"] == "haggle"


def test_a_message_out_of_turn_is_traced_as_a_violation(start):
    system = start(kettle=Kettle())
    system.send(Message(performative="agree", receiver="kettle", protocol="query"))
    assert "does not open with agree" in until(system, lambda: system.events("violation"))[0]["detail"]["reason"]


class Meter(Agent):
    period: float = 0.02
    beats: int = variable(0)
    litres_at_start: float | None = variable(None)

    async def on_start(self):
        await self.sleep(0.1)
        self.litres_at_start = await self.query("kettle", "litres")

    @every("period")
    def beat(self):
        self.beats += 1


class Late(Display):
    async def on_start(self):
        await self.sleep(0.5)
        await self.request("kettle", "boil", timeout=10)


def test_mail_that_waits_for_on_start_does_not_keep_out_the_answers_to_its_calls(start):
    system = start(kettle=Kettle(litres=1), late=Late())

    async def one_by_one():
        for n in range(150):
            await system.visitor.send(Message(performative="inform", receiver="late", content=Reading(celsius=n)))
            await system.visitor.saved()

    system.call(one_by_one())
    assert system.query("late", "shown") == [f"{n}.0 from visitor" for n in range(150)]
    system.call(one_by_one())
    assert len(system.query("late", "shown")) == 300


class Forwarder(Agent):
    running = most_running = 0

    @on("inform")
    async def forward(self, entry: int):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await self.request("ledger", "note_slowly", {"entry": entry, "seconds": 0.01})
        self.running -= 1


@pytest.mark.slow
def test_mail_waits_while_too_many_handlers_await_but_their_replies_get_through(start, monkeypatch):
    monkeypatch.setattr("parlons.actor.running.MAX_RUNNING", 20)
    system = start(ledger=Ledger(), forwarder=Forwarder())

    async def flood():
        for entry in range(300):
            await system.visitor.send(Message(performative="inform", receiver="forwarder", content=entry))
            await system.visitor.saved()

    system.call(flood())
    until(system, lambda: len(system["ledger"].entries) == 300 and not system["forwarder"].running)
    assert (system["ledger"].entries, system["forwarder"].most_running) == (list(range(300)), 20)


class Pair(Display):
    @action
    async def begin(self):
        await self.send(Message(performative="confirm", receiver="display", content=Reading(celsius=1)))

    @on("confirm")
    def echo(self):
        if not self.message.in_reply_to:
            self.reply("inform", Alarm(celsius=1))


def test_a_reply_is_told_apart_by_its_model_too(start):
    system = start(pair=Pair(), display=Pair())
    system.request("pair", "begin")
    assert until(system, lambda: system["pair"].shown)[0] == "ring"


def test_on_start_can_make_calls_while_requests_wait_and_periodic_work_follows(start):
    system = start(kettle=Kettle(litres=1), meter=Meter())
    assert system.query("meter", "litres_at_start") == 1
    assert until(system, lambda: system["meter"].beats >= 3)


class Clerk(Agent):
    @on("propose", protocol=HAGGLE)
    async def answer(self):
        self.conversation.say("accept-proposal")
        await self.send(Message(performative="inform", receiver="client", content="next"))


class Client(Agent):
    heard: list[str] = variable([])

    @action
    async def propose(self):
        with self.converse("clerk", HAGGLE) as talk:
            talk.say("propose")
            self.heard.append((await talk.hear()).performative)

    @on("inform")
    def hear(self, news: str):
        self.heard.append(news)


def test_who_awaits_a_reply_goes_on_before_the_same_senders_next_message_is_handled(start):
    system = start(clerk=Clerk(), client=Client())
    system.request("client", "propose")
    until(system, lambda: len(system["client"].heard) == 2)
    assert system["client"].heard == ["accept-proposal", "next"]
