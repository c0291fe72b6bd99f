import asyncio
import gc
from datetime import date
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from parlons import Agent, Failed, Message, Refused, action, on, variable
from parlons.testing import Simulation
from support.systems import until


class Counter(Agent):
    count: int = variable(0)
    heard: list[str] = variable([])

    @action
    def add(self, amount: int = 1) -> int:
        self.count += amount
        return self.count

    @action(durable=True)
    async def add_after(self, seconds: float) -> int:
        await self.sleep(seconds)
        return await self.step(self.add)

    @on("inform")
    def hear(self, word: str) -> None:
        self.heard.append(word)


class Doer(Agent):
    """Its durable action is whatever function a test gives it."""

    notes: list = variable([])
    script = None

    def note(self, what):
        self.notes.append(what)
        return len(self.notes)

    @action(durable=True, requires="allowed")
    async def do(self, allowed: bool = True):
        return await self.script()

    @action(durable=True, exclusive=True)
    async def do_alone(self, word: str) -> None:
        await self.step(self.note, f"{word} begins")
        await self.sleep(10)
        await self.step(self.note, f"{word} ends")


def doer(script):
    return type("Scripted", (Doer,), {"script": script})()


def asked(system, name="do", args=None, peer="doer"):
    async def start():
        return asyncio.ensure_future(system.visitor.request(peer, name, args, timeout=1e6))

    return system.call(start())


def bounce(system, name="doer", down_for=0):
    system.crash(name)
    system.advance(down_for)
    system.restart(name)


def journals(system):
    return [key for saved in system._hosts.disk.values() for key in saved if key.startswith("work:")]


def outcome(script, crashes, seconds=12):
    """Its result, notes and effects, with or without a crash of the doer in each half second."""
    with Simulation({"doer": doer(script), "counter": Counter()}, seed=3) as system:
        result = asked(system)
        system.advance(0.25)
        for _ in range(2 * seconds):
            if crashes:
                bounce(system)
            system.advance(0.5)
        assert journals(system) == []
        effects = system["counter"].count, system["counter"].heard, len(system.metrics()), len(system.events("log"))
        return result.result(), system["doer"].notes, effects


class OutOfStock(Exception):
    def __init__(self, title, missing):
        super().__init__(f"{missing} of {title} missing")
        self.missing = missing


class Parcel(BaseModel):
    weight: Decimal


async def in_order(self):
    drawn, began = self.random.random(), self.now
    await self.step(self.note, drawn)
    first = await self.call("counter", Counter.add, amount=2)
    await self.send(Message(performative="inform", receiver="counter", content="hello"))
    self.record(progress=1)
    self.log.warning("half way")
    await self.sleep(3)
    await self.delegate("counter", "add")
    length = await self.offload(len, "four")
    await self.saved()
    await asyncio.sleep(1)
    await self.step(self.note, drawn)
    return [first, length, await self.query("counter", "count"), self.now - began, await self.find("add")]


async def side_by_side(self):
    order = []

    async def after(seconds):
        order.append([seconds, await self.call("counter", Counter.add_after, seconds)])
        await self.step(self.note, seconds)
        return seconds

    gathered = await asyncio.gather(after(2), after(1))
    async with asyncio.TaskGroup() as group:
        group.create_task(after(1.5))
        group.create_task(after(0.5))
    tasks = [asyncio.create_task(after(n)) for n in (3, 1, 2)]
    completed = [await next_one for next_one in asyncio.as_completed(tasks)]
    done, _ = await asyncio.wait([asyncio.create_task(self.sleep(1), name=name) for name in "abc"])
    for task in done:
        await self.step(self.note, task.get_name())
    await self.sleep(1)
    return [gathered, completed, order]


async def with_time_outs(self):
    seen = []
    try:
        async with asyncio.timeout(2):
            await self.call("counter", Counter.add_after, 5)
    except TimeoutError:
        seen.append(self.now)
    try:
        await self.call(self.peer("counter", timeout=1), Counter.add_after, 5)
    except TimeoutError as error:
        seen += [self.now, str(error)]
    await self.sleep(6)
    return seen


async def with_errors(self):
    def fail(error):
        self.note(type(error).__name__)
        raise error

    seen = []
    for error in (OutOfStock("Dune", 2), Failed("no", code="kept"), FileNotFoundError(2, "gone", "a.txt"), KeyError(1)):
        try:
            await self.step(fail, error)
        except Exception as caught:
            seen.append([type(caught) is type(error), str(caught) == str(error), vars(caught) == vars(error)])
        await self.sleep(1)
    try:
        await self.request("nobody", "add")
    except Failed as caught:
        seen.append(caught.code)
    await self.sleep(1)
    return seen


async def with_values(self):
    value = {"a": (1, date(2027, 1, 1)), 2: {Decimal("1.10")}, "far": float("inf"), "parcel": Parcel(weight="1.50")}
    got = await self.step(lambda: value)
    await self.step(list.append, given := [], 1)
    await self.sleep(2)
    return [got == value, given]


async def with_a_timer(self):
    key = self.schedule("do_alone", {"word": "never"}, after=3)
    await self.sleep(2)
    return self.unschedule(key)


async def with_a_task_that_outlasts_it(self):
    async def later():
        await self.sleep(3)
        await self.step(self.note, "later")

    self._task = asyncio.create_task(later())
    return "early"


EXPECTED = {
    with_time_outs: (
        [2, 3, "counter agreed to, but did not finish, request add_after in time (see the `timeout` argument)"],
        [],
        (1, [], 0, 0),
    ),
    with_errors: ([[True, True, True]] * 4 + ["undeliverable"], ["Failed"], (0, [], 0, 0)),
    with_values: ([True, []], [], (0, [], 0, 0)),
    with_a_timer: (True, [], (0, [], 0, 0)),
    with_a_task_that_outlasts_it: ("early", ["later"], (0, [], 0, 0)),
    side_by_side: (
        [[2, 1], [1, 2, 3], [[1, 1], [2, 2], [0.5, 3], [1.5, 4], [1, 5], [2, 6], [3, 7]]],
        [1, 2, 0.5, 1.5, 1, 2, 3, "a", "b", "c"],
        (7, [], 0, 0),
    ),
}


@pytest.mark.parametrize("crashes", [False, True])
def test_each_operation_happens_once(crashes):
    result, notes, effects = outcome(in_order, crashes)
    assert result == [2, 4, 3, 4, ["counter"]]
    assert len(notes) == 2 and notes[0] == notes[1]
    assert effects == (3, ["hello"], 1, 1)


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("script", EXPECTED)
def test_crashes_change_nothing(script, crashes):
    result, *rest = outcome(script, crashes)
    expected, *expected_rest = EXPECTED[script]
    if script is with_time_outs:  # a later life does not know whether the peer had agreed
        assert "request add_after in time" in result.pop()
        expected = expected[:2]
    if script is side_by_side:
        rest[0][-3:] = sorted(rest[0][-3:])
    assert [result, *rest] == [expected, *expected_rest]


@pytest.mark.parametrize("how", ["crash", "stop"])
def test_caller_and_callee_go_on_after_both_were_down(start, how):
    async def script(self):
        await self.step(self.note, await self.call("counter", Counter.add_after, 0.3))

    system = start(doer=doer(script), counter=Counter())
    system.delegate("doer", "do")
    until(system, lambda: system.messages(sender="counter", performative="agree"))
    for name in ("doer", "counter"):
        getattr(system, how)(name)
    for name in ("counter", "doer"):
        system.restart(name)
    assert until(system, lambda: system["doer"].notes) == [1]
    assert system.query("counter", "count") == 1


def test_a_call_waits_for_as_long_as_it_takes():
    async def script(self):
        return await self.call("counter", Counter.add)

    with Simulation({"doer": doer(script), "counter": Counter()}) as system:
        system.crash("counter")
        result = asked(system)
        system.advance("7d")
        system.restart("counter")
        assert result.result() == 1


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (lambda self: self.notes, r"cannot touch self\.notes itself.*await self\.step\("),
        (lambda self: setattr(self, "notes", []), r"cannot touch self\.notes"),
        (lambda self: self.subscribe("counter", "count"), r"could not be replayed.*await self\.step\("),
        (lambda self: asyncio.open_connection("127.0.0.1", 9), "does no I/O itself"),
        (lambda self: self.step(object), "the result of object cannot be journalled"),
        (lambda self: self.step(self.sleep(1)), "without calling it"),
    ],
)
def test_what_could_not_be_replayed_raises_and_shows_the_way(script, complaint):
    with Simulation({"doer": doer(script)}) as system, pytest.raises(Failed, match=complaint):
        system.request("doer", "do")


def test_it_is_refused_only_while_it_has_done_nothing():
    def refuse():
        raise Refused("not now")

    async def at_once(self):
        await self.step(refuse)

    async def too_late(self):
        await self.step(self.note, 1)
        await self.step(refuse)

    with Simulation({"a": doer(at_once), "b": doer(too_late)}) as system:
        for ask in (system.request, system.delegate):
            with pytest.raises(Refused, match="do requires allowed"):
                ask("a", "do", {"allowed": False})
            with pytest.raises(Refused, match="not now"):
                ask("a", "do")
        with pytest.raises(Failed, match="not now"):
            system.request("b", "do")
        assert journals(system) == []


async def first_version(self):
    await self.step(self.note, "first")
    await self.step(self.note, await self.call("counter", Counter.add_after, 5))
    return "done"


async def other_arguments(self):
    try:
        await self.step(self.note, "other")
    finally:
        await self.call("counter", Counter.add, 100)


async def other_call(self):
    await self.step(self.note, "first")
    await self.call("counter", Counter.add, 100)


async def ends_early(self):
    await self.step(self.note, "first")


async def only_waits(self):
    await asyncio.Event().wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (other_arguments, "gives other arguments than it did to the step note"),
        (
            other_call,
            "goes on with a call to counter (request add), and the journal with a call to counter (request add_",
        ),
        (ends_early, "goes on with its answer"),
        (only_waits, "no longer does what came next: the step note"),
    ],
)
def test_changed_code_does_nothing_and_the_old_code_goes_on(changed, cause):
    with Simulation({"doer": doer(first_version), "counter": Counter()}) as system:
        result = asked(system)
        type(system["doer"]).script = changed
        bounce(system)
        system.advance(10)
        gc.collect()
        [error] = system.events("error")
        assert "do cannot go on from its journal, which is kept" in error["detail"]["reason"]
        assert cause in error["detail"]["reason"]
        assert (result.done(), system["doer"].notes, system["counter"].count) == (False, ["first"], 1)
        type(system["doer"]).script = first_version
        bounce(system)
        assert (result.result(), system["doer"].notes, journals(system)) == ("done", ["first", 1], [])


def test_a_cancel_reaches_the_code_which_may_clean_up_through_a_crash():
    async def script(self):
        try:
            await self.call("counter", Counter.add_after, 5)
        except asyncio.CancelledError:
            await self.sleep(2)
            await self.step(self.note, "cleaned up")
            raise

    with Simulation({"doer": doer(script), "counter": Counter()}) as system:
        asked(system).cancel()
        system.advance(1)
        bounce(system)
        system.advance(10)
        assert (system["doer"].notes, system["counter"].count, journals(system)) == (["cleaned up"], 0, [])
        assert [it.sender for it in system.messages(performative="confirm")] == ["counter", "doer"]


def test_it_goes_on_when_its_caller_stops():
    class Caller(Agent):
        async def run(self):
            await self.call("counter", Counter.add_after, 5)

    with Simulation({"caller": Caller(), "counter": Counter()}) as system:
        system.advance(1)
        system.stop("caller")
        system.advance(10)
        assert system["counter"].count == 1


def test_a_step_that_awaits_is_never_begun_twice():
    async def script(self):
        async def slowly():
            self.note("begun")
            await self.sleep(2)
            return "whole"

        try:
            return await self.step(slowly)
        except Failed as failure:
            return failure.code

    assert outcome(script, crashes=False, seconds=3)[:2] == ("whole", ["begun"])
    assert outcome(script, crashes=True, seconds=3)[:2] == ("interrupted", ["begun"])


def test_exclusive_ones_keep_their_order_through_a_crash():
    with Simulation({"doer": Doer()}) as system:
        results = [asked(system, "do_alone", {"word": word}) for word in "abc"]
        results[1].cancel()
        for _ in range(8):
            system.advance(3)
            bounce(system)
        assert system["doer"].notes == ["a begins", "a ends", "c begins", "c ends"]
        assert journals(system) == []


class Ticket(BaseModel):
    id: UUID = Field(default_factory=uuid4)


def test_a_replay_gets_the_defaults_that_the_first_run_drew():
    class Desk(Doer):
        @action(durable=True)
        async def serve(self, ticket: Ticket) -> None:
            await self.step(self.note, ticket.id)
            await self.sleep(1)
            await self.step(self.note, ticket.id)

    with Simulation({"doer": Desk()}) as system:
        system.delegate("doer", "serve", {"ticket": {}})
        bounce(system, down_for=2)
        first, second = system["doer"].notes
        assert first == second


def test_a_journal_has_a_limit(monkeypatch):
    monkeypatch.setattr("parlons.actor.durable.replay.MOST_OPERATIONS", 10)

    async def for_ever(self):
        while True:
            try:
                await self.step(self.note, 1)
            except Exception:
                continue

    with Simulation({"doer": doer(for_ever)}) as system:
        with pytest.raises(Failed, match="its journal is full: a durable action has at most 10 operations"):
            system.request("doer", "do")
        assert (len(system["doer"].notes), journals(system)) == (10, [])


def test_a_durable_action_must_be_async():
    with pytest.raises(TypeError, match="a durable action is an `async def`"):

        class Wrong(Agent):
            @action(durable=True)
            def do(self) -> None: ...
