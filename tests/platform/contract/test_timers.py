from datetime import timedelta

import pytest

from parlons import Agent, Failed, Message, action, on, variable
from parlons.testing import Simulation
from support.systems import until


class Clock(Agent):
    rung: list[tuple[str, float]] = variable([])
    failures: list[str] = variable([])
    is_on: bool = variable(True)

    @action(requires=["is_on", "sender == 'clock'"])
    def ring(self, word: str) -> None:
        self.rung.append((word, self.now))

    @action
    async def ring_slowly(self, word: str) -> None:
        await self.sleep(1)
        self.ring(word)

    @action
    def set(self, word: str, after: float, key: str | None = None, name: str = "ring") -> str:
        return self.schedule(name, {"word": word}, after=after, key=key)

    @action
    def clear(self, key: str, then_raise: bool = False) -> bool:
        was_set = self.unschedule(key)
        if then_raise:
            self.schedule(self.ring, {"word": "undone"}, after=timedelta(seconds=1))
            raise KeyError(key)
        return was_set

    @action
    def switch_off(self) -> None:
        self.is_on = False

    @on("failure")
    def note(self, message: Message) -> None:
        self.failures.append(message.content["reason"])


def test_a_timer_fires_once_and_late_if_its_agent_was_down(start):
    system = start(clock=Clock())
    system.request("clock", "set", {"word": "a", "after": 0.3})
    system.crash("clock")
    system.advance(0.4)
    for _ in range(2):
        system.restart("clock")
        until(system, lambda: system["clock"].rung)
        system.advance(0.1)
        assert [word for word, _ in system.query("clock", "rung")] == ["a"]
        system.crash("clock")


def test_timers_fire_in_the_order_of_their_times_and_then_of_their_setting():
    with Simulation({"clock": Clock()}) as system:
        for word, after in [("c", 3600), ("b", 5), ("a", 5), ("d", -1)]:
            system.request("clock", "set", {"word": word, "after": after})
        system.crash("clock")
        system.restart("clock")
        system.advance("1d")
        assert system["clock"].rung == [("d", 0), ("b", 5), ("a", 5), ("c", 3600)]


def test_the_same_key_replaces_a_timer_and_unschedule_removes_it():
    with Simulation({"clock": Clock()}) as system:
        for after in (5, 1, 9):
            system.request("clock", "set", {"word": str(after), "after": after, "key": "k"})
        other = system.request("clock", "set", {"word": "other", "after": 2})
        assert [system.request("clock", "clear", {"key": other}) for _ in range(2)] == [True, False]
        system.advance(20)
        assert system["clock"].rung == [("9", 9)]
        assert system.request("clock", "clear", {"key": "k"}) is False


def test_a_timer_that_is_removed_while_its_request_waits_does_not_fire():
    class Hesitant(Clock):
        async def on_start(self):
            self.set("a", 1, "k")
            await self.sleep(2)
            assert self.unschedule("k")

    with Simulation({"clock": Hesitant()}) as system:
        system.advance(5)
        assert system["clock"].rung == []


def test_an_undone_turn_takes_back_what_it_did_to_timers():
    with Simulation({"clock": Clock()}) as system:
        system.request("clock", "set", {"word": "kept", "after": 5, "key": "k"})
        with pytest.raises(Failed):
            system.request("clock", "clear", {"key": "k", "then_raise": True})
        system.crash("clock")
        system.restart("clock")
        system.advance(9)
        assert system["clock"].rung == [("kept", 5)]


def test_an_agent_hears_that_its_timer_was_refused():
    with Simulation({"clock": Clock()}) as system:
        system.request("clock", "set", {"word": "a", "after": 1})
        system.request("clock", "switch_off")
        system.advance(2)
        assert system["clock"].failures == ["ring requires is_on"]


def test_timers_wait_their_turn_when_too_many_actions_run(monkeypatch):
    monkeypatch.setattr("parlons.actor.running.MAX_RUNNING", 3)
    with Simulation({"clock": Clock()}, mailbox_limit=2) as system:
        for number in range(10):
            system.request("clock", "set", {"word": str(number), "after": 1, "name": "ring_slowly"})
        system.advance(10)
        assert [word for word, _ in system["clock"].rung] == list("0123456789")


@pytest.mark.parametrize(
    ("given", "options", "complaint"),
    [
        (["rign", {"word": "a"}], {"after": 1}, "no action 'rign'. Did you mean 'ring'"),
        (["ring", {"wrod": "a"}], {"after": 1}, "no argument 'wrod'"),
        (["ring", {"word": "a"}], {}, "either after= or at="),
        (["ring", {"word": "a"}], {"at": float("nan")}, "a finite number"),
    ],
)
def test_a_timer_that_could_not_fire_is_refused_when_it_is_set(given, options, complaint):
    with Simulation({"clock": Clock()}) as system, pytest.raises((TypeError, ValueError), match=complaint):
        system["clock"].schedule(*given, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_each_timer_fires_once_under_faults(seed):
    class Many(Clock):
        is_set: bool = variable(False)

        async def on_start(self):
            for number in range(0 if self.is_set else 50):
                self.set(str(number), number)
            self.is_set = True

    with Simulation({"clock": Many()}, seed=seed, chaos=0.1, loss=0.2, duplicate=0.2, delay=(0, 1)) as system:
        system.advance(60)
        system.calm()
        system.advance(120)
        assert [word for word, _ in system["clock"].rung] == [str(number) for number in range(50)]


class BusyClock(Clock):
    @action(exclusive=True)
    async def be_busy(self) -> None:
        await self.sleep(100)

    @action(exclusive=True)
    def ring_alone(self, word: str) -> None:
        self.ring(word)


@pytest.mark.parametrize("how", ["crash", "stop", None])
def test_a_timer_lasts_while_its_exclusive_action_waits(how):
    with Simulation({"clock": BusyClock()}) as system:
        system.delegate("clock", "be_busy")
        for word in ("kept", "cleared"):
            system.request("clock", "set", {"word": word, "after": 1, "key": word, "name": "ring_alone"})
        system.advance(5)
        assert system.request("clock", "clear", {"key": "cleared"})
        for _ in range(2):
            if how:
                getattr(system, how)("clock")
                system.restart("clock")
            system.advance(200)
        assert ([word for word, _ in system["clock"].rung], system["clock"].failures) == (["kept"], [])
