import asyncio
import time

import pytest

from parlons import Agent, AgentFailed, Failed, Message, action, every, on, variable
from parlons.testing import Simulation
from support.agents import Kettle, Ledger


class Writer(Agent):
    async def run(self):
        notes = (self.request("ledger", "note", {"entry": n}, timeout=5) for n in range(200))
        return sum(isinstance(it, TimeoutError) for it in await asyncio.gather(*notes, return_exceptions=True))


def written(seed=0, **noise):
    with Simulation({"ledger": Ledger(), "writer": Writer()}, seed=seed, **noise) as system:
        return system.finish()["writer"], list(system["ledger"].entries), system.messages(), system.events()


def test_delay_and_duplication_keep_the_order_and_each_message_is_handled_once():
    timeouts, entries, messages, events = written(delay=(0.1, 2), duplicate=0.5)
    assert (timeouts, entries) == (0, list(range(200)))
    assert all(0.1 <= message.at <= 2 for message in messages if message.sender == "ledger")
    assert sum(event["kind"] == "duplicate" for event in events) > 100


def test_loss_really_loses_messages_and_the_trace_says_which():
    timeouts, entries, _, events = written(loss=0.2)
    assert timeouts == sum(event["kind"] == "lost" for event in events) > 40
    assert entries == sorted(entries)


def test_one_seed_gives_one_trace():
    noise = {"loss": 0.1, "duplicate": 0.1, "delay": (0, 1)}
    assert written(1, **noise) == written(1, **noise) != written(2, **noise)


def test_ordinary_asyncio_works_on_the_virtual_clock():
    async def a_year():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(365 * 86400))
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(10):
                    await asyncio.sleep(11)

    with Simulation({}) as system:
        system.call(a_year())
        assert system.now == 365 * 86400


def test_the_clock_stands_still_for_offloaded_work_whose_results_come_in_the_order_of_the_calls():
    order = []

    async def work(seconds):
        await system.visitor.offload(time.sleep, seconds)
        order.append((seconds, system.now))

    async def all_at_once():
        await asyncio.gather(asyncio.sleep(0.001), work(0.05), work(0))

    with Simulation({}) as system:
        system.call(all_at_once())
    assert order == [(0.05, 0), (0, 0)]


class Waiter(Agent):
    async def run(self):
        async for update in self.subscribe("kettle", "hot"):
            if update["hot"]:
                return


def test_a_run_in_which_nothing_can_happen_says_who_waits_for_whom():
    with pytest.raises(AgentFailed, match=r"nothing can happen any more:\n  cook waits for kettle \(subscribe.*hot"):  # noqa: SIM117
        with Simulation({"kettle": Kettle(), "cook": Waiter()}) as system:
            system.finish()


class Ticker(Agent):
    ticks: list[float] = variable([])
    story: list[str] = variable([])

    async def on_start(self):
        self.story.append("restarted" if self.restarted else "started")
        self._own_task = asyncio.create_task(self.sleep(1e9))

    @every(10)
    async def tick(self):
        self.ticks.append(self.now)
        await self.sleep(25 if len(self.ticks) == 2 else 1)

    async def on_stop(self):
        self.story.append(f"stopped, having asked for {await self.query('kettle', 'litres')}")


def test_periodic_work_keeps_its_beat_and_hooks_run_except_after_a_crash():
    with Simulation({"ticker": Ticker(), "kettle": Kettle()}) as system:
        system.advance(65)
        first_life = system["ticker"]
        system.crash("ticker")
        system.restart("ticker")
        second_life = system["ticker"]
    assert (first_life.ticks, first_life._own_task.cancelled()) == ([10, 20, 50, 60], True)
    assert second_life.story == ["started", "restarted", "stopped, having asked for 0.0"]


class Watcher(Agent):
    seen: list[float] = variable([])

    async def run(self):
        async for update in self.subscribe("kettle", "litres"):
            self.seen.append(update["litres"])


def test_a_subscription_and_a_registration_resume_after_a_long_partition():
    with Simulation({"kettle": Kettle(), "watcher": Watcher()}) as system:
        system.partition(["watcher"])
        system.advance(60)
        system.request("kettle", "fill")
        assert system.query("directory", "alive") == ["kettle"]
        system.heal()
        system.request("kettle", "fill")
        assert (system["watcher"].seen, system.query("directory", "alive")) == ([0, 1, 2], ["kettle", "watcher"])


def test_a_subscriber_that_was_cut_off_learns_that_its_publisher_died_meanwhile():
    with Simulation({"kettle": Kettle(), "watcher": Watcher()}) as system:
        system.partition(["watcher"])
        system.advance(60)
        system.crash("kettle")
        system.advance(60)
        with pytest.raises(AgentFailed, match="kettle failed: it is gone"):
            system.heal()
            system.advance(60)


def test_a_request_does_not_start_at_the_instant_of_its_time_out():
    with Simulation({"kettle": Kettle(litres=1, boil_time=5)}) as system:
        system.delegate("kettle", "boil")
        with pytest.raises(TimeoutError):
            system.request("kettle", "boil", timeout=5)
        assert (len(system.events("expired")), system.messages(performative="impossible")) == (1, [])


def test_a_delegated_action_that_the_stop_cuts_short_is_named(caplog):
    with Simulation({"kettle": Kettle(litres=1)}) as system:
        system.delegate("kettle", "boil")
    assert "boil, which visitor delegated, is cut short" in caplog.text


class Eager(Agent):
    seed: int

    async def on_start(self):
        await self.request("kettle", "boil")

    async def run(self):
        await self.offload(self.record, steps=1)
        return self.seed


def test_on_start_drops_duplicates_a_setting_may_be_named_seed_and_offloaded_code_may_record():
    with Simulation({"kettle": Kettle(litres=1), "eager": Eager(seed=42)}, duplicate=1) as system:
        assert system.finish() == {"eager": 42}
        assert [row["metric"] for row in system.metrics()] == ["steps"]


class Flood(Agent):
    heard: int = variable(0)
    most_ahead = 0

    @action
    async def flood(self, times: int):
        for sent in range(times):
            await self.send(Message(performative="inform", receiver=self.name))
            self.most_ahead = max(self.most_ahead, sent - self.heard)

    @on("inform")
    async def hear(self):
        self.heard += 1


def test_a_fast_sender_waits():
    with Simulation({"flood": Flood()}) as system:
        system.request("flood", "flood", {"times": 6000})
        assert system["flood"].heard == 6000
        assert system["flood"].most_ahead < 2500


def test_a_full_mailbox_fails_the_message():
    async def pile_up():
        for _ in range(1100):
            await system.visitor.send(Message(performative="inform", receiver="flood"))
        await system.visitor.query("flood", "heard")

    with Simulation({"flood": Flood()}, mailbox_limit=1100) as system:
        system.crash("flood")
        with pytest.raises(Failed, match="the mailbox of flood is full"):
            system.call(pile_up())
        system.restart("flood")
        assert system.query("flood", "heard") == 1100


class Swamped(Agent):
    versions: list[int] = variable([])

    @on("inform")
    async def dawdle(self):
        await self.sleep(0.3)

    async def run(self):
        async for update in self.subscribe("ledger", "entries"):
            self.versions.append(update.version)


def test_a_repeat_that_arrives_while_mail_waits_for_handlers_is_not_heard_twice(monkeypatch):
    monkeypatch.setattr("parlons.actor.running.MAX_RUNNING", 1)
    with Simulation({"ledger": Ledger(), "swamped": Swamped()}, duplicate=1, delay=(0, 1)) as system:
        system.advance(5)
        for entry in range(100):
            system.send(Message(performative="inform", receiver="swamped"))
            system.request("ledger", "note", {"entry": entry})
        system.advance(60)
        first, *_ = versions = system["swamped"].versions
        assert versions == list(range(first, first + 101))


class Unsteady(Agent):
    """Fails in its first two lives."""

    lives: int = variable(0)

    async def run(self):
        self.lives += 1
        await asyncio.sleep(1)
        if self.lives < 3:
            raise RuntimeError(f"life {self.lives}")
        return "done"


def test_each_failure_is_raised_and_the_test_may_go_on():
    with Simulation({"unsteady": Unsteady()}) as system:
        for life in (1, 2):
            with pytest.raises(AgentFailed, match=f"life {life}"):
                system.finish()
            system.crash("unsteady")
            system.restart("unsteady")
        assert system.finish() == {"unsteady": "done"}


def test_a_periodic_call_that_a_refusal_cuts_short_says_so(caplog):
    class Impatient(Agent):
        @every(60)
        async def poke(self):
            await self.request("kettle", "boil")

    with Simulation({"kettle": Kettle(), "impatient": Impatient()}) as system:
        system.advance(120)
    assert caplog.text.count("poke ended early: kettle refused") == 2
