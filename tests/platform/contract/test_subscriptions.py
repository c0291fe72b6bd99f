import asyncio

import pytest

from parlons import Agent, Failed, Refused, action, variable
from support.agents import Kettle, Ledger
from support.systems import until


class Watcher(Agent):
    seen: list[float] = variable([], persist=False)
    ending: str = variable("")

    async def run(self):
        try:
            async for update in self.subscribe("kettle", "litres"):
                self.seen.append(update["litres"])
        except Failed as failure:
            self.ending = failure.code


def informs(system, receiver):
    return system.messages(sender="kettle", receiver=receiver, protocol="subscribe", performative="inform")


def test_a_subscriber_gets_the_current_values_then_a_change_made_right_after(start):
    system = start(kettle=Kettle())

    async def watch():
        async with system.visitor.subscribe("kettle", "litres", "hot") as updates:
            await system.visitor.request("kettle", "fill")
            return [await anext(updates) for _ in range(2)]

    first, second = system.call(watch())
    assert (first, second) == ({"litres": 0, "hot": False}, {"litres": 1, "hot": False})
    assert second.version == first.version + 1


def test_changes_between_two_awaits_come_as_one_inform_and_each_action_is_its_own(start):
    system = start(kettle=Kettle(litres=1, hot=True))

    async def watch():
        updates = system.visitor.subscribe("kettle", "litres", "hot")
        calls = [("pour", {"into": "cup"}), ("fill", {}), ("fill", {})]
        await asyncio.gather(*(system.visitor.request("kettle", *call) for call in calls))
        return [tuple((await anext(updates)).values()) for _ in range(4)]

    assert system.call(watch()) == [(1, True), (0, False), (1, False), (2, False)]


def test_a_change_in_place_reaches_subscribers(start):
    system = start(ledger=Ledger())

    async def watch():
        async for update in system.visitor.subscribe("ledger", "entries"):
            if update["entries"]:
                break
            await system.visitor.request("ledger", "note", {"entry": "a"})
        return update["entries"]

    assert system.call(watch()) == ["a"]


class Announcer(Kettle):
    @action
    async def announce(self) -> list[float]:
        self.litres = 1.5
        return await self.request("watcher", "recall")


class Recalling(Watcher):
    @action
    def recall(self) -> list[float]:
        return self.seen


def test_news_of_a_change_is_handled_before_what_was_sent_after_it(start):
    system = start(kettle=Announcer(), watcher=Recalling())
    until(system, lambda: system["watcher"].seen)
    assert system.request("kettle", "announce") == [0, 1.5]


def test_leaving_the_loop_cancels(start):
    system = start(kettle=Kettle())

    async def glance():
        async for _ in system.visitor.subscribe("kettle", "litres"):
            break

    system.call(glance())
    until(system, lambda: system.messages(performative="confirm"))
    system.request("kettle", "fill")
    until(system, lambda: system.messages(protocol="request", performative="inform"))
    assert len(informs(system, system.visitor.name)) == 1


def test_an_unknown_variable_is_refused(start):
    system = start(kettle=Kettle())

    async def watch():
        await anext(system.visitor.subscribe("kettle", "liters"))

    with pytest.raises(Refused, match="Did you mean 'litres'"):
        system.call(watch())


def test_a_subscription_outlives_a_restart_of_the_publisher(start):
    system = start(kettle=Kettle(), watcher=Watcher())
    until(system, lambda: system["watcher"].seen)
    system.crash("kettle")
    system.restart("kettle")
    system.request("kettle", "fill")
    until(system, lambda: system["watcher"].seen == [0, 1])


def test_a_restarted_subscriber_cancels_the_subscription_of_its_earlier_life(start):
    system = start(kettle=Kettle(), watcher=Watcher())
    until(system, lambda: system["watcher"].seen)
    system.crash("watcher")
    system.restart("watcher")
    until(system, lambda: system["watcher"].seen)
    system.request("kettle", "fill")
    until(system, lambda: system.messages(performative="confirm", receiver="watcher"))
    system.request("kettle", "fill")
    until(system, lambda: system["watcher"].seen == [0, 1, 2])


@pytest.mark.slow
def test_a_subscriber_that_died_is_dropped(short_leases, start):
    system = start(kettle=Kettle(), watcher=Watcher())
    until(system, lambda: system["watcher"].seen and "watcher" in system.query("directory", "alive"))
    system.crash("watcher")
    until(system, lambda: system.messages(sender="directory", receiver="kettle"))
    system.request("kettle", "fill")
    until(system, lambda: system.messages(protocol="request", sender="kettle"))
    assert len(informs(system, "watcher")) == 1


def test_subscribers_are_told_when_the_publisher_is_gone(short_leases, start):
    system = start(kettle=Kettle(), watcher=Watcher())
    until(system, lambda: system["watcher"].seen and "kettle" in system.query("directory", "alive"))
    system.crash("kettle")
    assert until(system, lambda: system["watcher"].ending) == "gone"
