import asyncio
import gc
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ValidationError

from parlons import Agent, Failed, Refused, action, variable
from parlons.connection.calls import cancel
from parlons.testing import Simulation


class Shop(Agent):
    notes: list = variable([])

    def note(self, what):
        self.notes.append(what)

    @action(durable=True)
    async def do(self):
        return await self.script()


def begun(script, base=Shop, **options):
    system = Simulation({"shop": type("Scripted", (base,), {"script": script})()}, **options)
    system.delegate("shop", "do", key="k")
    return system


def result_after(system, how="crash"):
    getattr(system, how)("shop")
    system.advance(60)
    system.restart("shop")
    return system.request("shop", "do", key="k")


def test_sleeps_that_ended_while_it_was_down_end_in_their_order():
    async def script(self):
        async with asyncio.timeout(10):
            await self.sleep(1)
        return "in time"

    with begun(script) as system:
        assert result_after(system) == "in time"


class WithTill(Shop):
    async def on_start(self):
        self.till = []

    async def on_stop(self):
        self.till = None
        await self.sleep(2)


async def steps_later(self):
    await self.sleep(1)
    await self.step(lambda: self.till.append(1))
    return "paid"


async def is_in_a_step(self):
    async def pay():
        await self.sleep(1)
        self.till.append(1)

    try:
        await self.step(pay)
    except Failed as failure:
        return failure.code


@pytest.mark.parametrize(("script", "expected"), [(steps_later, "paid"), (is_in_a_step, "interrupted")])
def test_it_does_not_fail_on_what_on_stop_has_closed(script, expected):
    with begun(script, WithTill) as system:
        assert result_after(system, "stop") == expected


def test_a_request_that_expired_during_a_stop_is_not_begun():
    async def script(self):
        await self.step(self.note, "begun")

    class Asker(Agent):
        async def run(self):
            await self.sleep(1)
            with pytest.raises(TimeoutError):
                await self.request("shop", "do", timeout=5)

    with Simulation({"shop": type("Scripted", (WithTill,), {"script": script})(), "asker": Asker()}) as system:
        system.stop("shop")
        system.advance(60)
        system.restart("shop")
        assert (system["shop"].notes, len(system.events("expired"))) == ([], 1)


class Parcel(BaseModel):
    weight: int


class BadResponse(Exception):
    def __init__(self, response):
        self.response = response
        self.status = 503

    def __str__(self):
        return f"{self.status} from a {type(self.response).__name__}"


def test_what_a_step_raises_is_caught_by_its_class():
    async def script(self):
        async def in_a_group():
            async with asyncio.TaskGroup() as group:
                group.create_task(self.request("shop", "nothing"))

        def fetch():
            raise BadResponse(object())

        caught = []
        try:
            await self.step(in_a_group)
        except* Refused as group:
            caught.append(group.exceptions[0].peer)
        try:
            await self.step(Parcel.model_validate, {"weight": "{heavy}"})
        except ValidationError as error:
            caught += [[it["type"], *it["loc"]] for it in error.errors()]
        try:
            await self.offload(fetch)
        except BadResponse as error:
            caught += [error.status, str(error)]
        await self.sleep(5)
        return caught

    with begun(script) as system:
        system.advance(1)
        assert result_after(system) == ["shop", ["int_parsing", "weight"], 503, "503 from a object"]


def test_a_generator_that_is_left_early_cleans_up_once():
    async def script(self):
        async def pages():
            try:
                yield 1
                yield 2
            finally:
                await self.step(self.note, "closed")

        async for _ in pages():
            break
        await self.sleep(5)

    with begun(script) as system:
        result_after(system)
        gc.collect()
        assert system["shop"].notes == ["closed"]


def test_a_plain_step_that_gives_a_coroutine_shows_the_way():
    async def script(self):
        await self.step(lambda: self.query("shop", "notes"))

    with Simulation({"shop": type("Scripted", (Shop,), {"script": script})()}) as system:
        with pytest.raises(Failed, match="Put that in an `async def`"):
            system.request("shop", "do")
        gc.collect()
        assert system.query("shop", "notes") == []


def test_waiting_for_an_event_of_other_code_halts_it_and_says_so():
    class WithEvent(Shop):
        async def on_start(self):
            self.approved = asyncio.Event()

        @action
        def approve(self):
            self.approved.set()

    async def script(self):
        try:
            await self.approved.wait()
        finally:
            await self.step(self.note, "went on")

    with begun(script, WithEvent) as system:
        system.request("shop", "approve")
        gc.collect()
        [error] = system.events("error")
        assert "it waited for an Event" in error["detail"]["reason"]
        assert system["shop"].notes == []


def test_a_task_that_it_left_running_can_be_cancelled():
    async def script(self):
        async def later():
            await self.sleep("1d")
            await self.step(self.note, "later")

        self.task = asyncio.create_task(later())

    with begun(script) as system:
        system.call(cancel(system.visitor, "shop", key="k"))
        system.advance("2d")
        assert system["shop"].notes == []


def test_a_step_that_awaits_begins_only_once_that_is_saved():
    saved_at_its_start = []

    async def script(self):
        async def pay():
            saved_at_its_start.extend(system._hosts.disk["shop"])

        await self.step(pay)

    with Simulation({"shop": type("Scripted", (Shop,), {"script": script})()}) as system:
        system.request("shop", "do")
    assert "work:1:0" in saved_at_its_start


@pytest.mark.parametrize("sent", [5, 5.0])
def test_a_replay_gets_the_arguments_that_were_valid_then(sent):
    checked = []

    def only_once(value):
        assert not checked
        checked.append(value)
        return value

    class Strict(Agent):
        @action(durable=True)
        async def do(self, seconds: Annotated[float, AfterValidator(only_once)]) -> None:
            await self.sleep(seconds)
            self.log.info("%r", seconds)

    with Simulation({"shop": Strict()}) as system:
        system.delegate("shop", "do", {"seconds": sent})
        system.crash("shop")
        system.restart("shop")
        system.advance(10)
        assert [it["detail"]["text"] for it in system.events("log")] == ["5.0"]


def test_as_completed_keeps_each_task_to_its_own_outcomes_and_refuses_bare_coroutines():
    async def script(self):
        async def nap(seconds):
            await self.sleep(seconds)
            return [seconds, self.now]

        with pytest.raises(RuntimeError, match="give it tasks"):
            await asyncio.gather(*asyncio.as_completed([nap(1), nap(2)]))
        return [await it for it in asyncio.as_completed(map(asyncio.create_task, map(nap, range(61, 67))))]

    with begun(script) as system:
        assert result_after(system) == [[seconds, seconds] for seconds in range(61, 67)]
