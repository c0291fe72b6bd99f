"""Looking at running work and timers, and cancelling work."""

import asyncio

import pytest

from parlons import Agent, Failed, Refused, action, variable
from parlons.connection.calls import activity, cancel
from support.systems import until


class Oven(Agent):
    cleaned: list[str] = variable([])

    @action(exclusive=True)
    async def bake(self) -> None:
        self.report_progress(1, 4, "rising")
        try:
            await self.sleep(600)
        finally:
            self.cleaned.append("bake")

    @action(durable=True)
    async def roast(self) -> None:
        try:
            await self.sleep(600)
        finally:
            await self.step(self._clean)

    def _clean(self):
        self.cleaned.append("roast")

    @action
    async def insist(self) -> str:
        try:
            await self.sleep(600)
        except asyncio.CancelledError:
            return "done after all"

    @action
    def remind(self, times: int) -> None:
        for number in range(times):
            self.schedule("bake", after=1000 - number, key=f"loaf{number}")
        self.unschedule(f"loaf{times - 1}")


class Cook(Agent):
    @action
    async def cook(self) -> None:
        await self.request("oven", "bake", timeout=600)

    @action
    async def peek(self) -> list:
        return [it.name for it in (await activity(self, "oven")).work]

    @action
    async def meddle(self, id: str) -> None:
        await cancel(self, "oven", id)


def ask(system, *call, **options):
    async def begin():
        return asyncio.ensure_future(system.visitor.request(*call, timeout=600, **options))

    return system.call(begin())


def look(system, name, count):
    until(system, lambda: len(system.call(activity(system.visitor, name)).work) == count)
    return system.call(activity(system.visitor, name))


def outcome(system, task):
    until(system, task.done)
    return task.exception() or task.result()


def test_work_and_timers_are_shown_with_what_they_wait_for(start):
    system = start(oven=Oven(), cook=Cook())
    ask(system, "cook", "cook")
    look(system, "oven", 1)
    for name in ("bake", "roast"):
        ask(system, "oven", name)
    system.request("oven", "remind", {"times": 150})
    oven, me = look(system, "oven", 3), system.visitor.name
    assert [(it.name, it.sender, it.waits_for) for it in oven.work] == [
        ("bake", "cook", "sleep"),
        ("bake", me, "the exclusive action before it"),
        ("roast", me, "sleep"),
    ]
    assert oven.work[0].where == f"test_activity.py:{Oven.bake.__code__.co_firstlineno + 4}"
    assert oven.work[2].until - oven.work[2].since == pytest.approx(600, abs=30)
    assert oven.progress == {"done": 1, "total": 4, "note": "rising"}
    assert [it.key for it in oven.timers] == [f"loaf{number}" for number in range(148, 48, -1)]
    assert (oven.more_timers, oven.more_work) == (49, 0)
    assert [it.waits_for for it in look(system, "cook", 1).work] == ["oven (request bake)"]
    assert system.request("cook", "peek") == ["bake"]
    with pytest.raises(Failed, match="cook may cancel only the work that it asked for"):
        system.request("cook", "meddle", {"id": oven.work[2].id})


@pytest.mark.parametrize("name", ["bake", "roast"])
@pytest.mark.parametrize("how", ["id", "key"])
def test_cancelled_work_cleans_up_and_its_asker_hears(start, name, how):
    system = start(oven=Oven())
    asking = ask(system, "oven", name, key="k")
    [work] = look(system, "oven", 1).work
    which = {"id": work.id} if how == "id" else {"key": "k"}
    assert system.call(cancel(system.visitor, "oven", **which)) is True
    assert system.query("oven", "cleaned") == [name]
    assert outcome(system, asking).code == "cancelled"
    with pytest.raises(Refused, match="no such work"):
        system.call(cancel(system.visitor, "oven", **which))


@pytest.mark.slow
def test_work_that_ends_in_its_own_way_is_not_said_to_be_cancelled(start):
    system = start(oven=Oven())
    asking = ask(system, "oven", "insist")
    assert system.call(cancel(system.visitor, "oven", look(system, "oven", 1).work[0].id)) is False
    assert outcome(system, asking) == "done after all"
