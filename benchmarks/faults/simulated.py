"""The fault run in the simulation, with every fault on."""

from random import Random

from parlons.testing import Simulation

from .counting import Counter, Sender, check

COUNTERS, SENDERS = ["counter_1", "counter_2"], ["sender_1", "sender_2"]


def simulate(seed: int) -> None:
    """Raises AssertionError if a promise is broken."""
    chance = Random(seed)
    agents = {name: Counter() for name in COUNTERS} | {
        name: Sender(counters=COUNTERS, requests=20, burst=3, pause=0.1, timeout=0.8) for name in SENDERS
    }
    with Simulation(agents, seed=seed, loss=0.05, duplicate=0.1, delay=(0, 0.1)) as system:
        for _ in range(6):
            system.advance(chance.uniform(0, 0.3))
            victim, cut_off = chance.choice(list(agents)), chance.random() < 0.3
            system.partition([victim]) if cut_off else system.crash(victim)
            system.advance(chance.uniform(0, 0.5))
            system.heal() if cut_off else system.restart(victim)
        assert system.finish(within=100).keys() == set(SENDERS), "every request of a sender that lived ended"
        system.advance(1)
        dropped = {event["message_id"] for event in system.events() if event["kind"] in ("lost", "expired")}
        counters, senders = ({name: vars(system[name]) for name in names} for names in (COUNTERS, SENDERS))
        check(counters, senders, map(vars, system.messages()), dropped)
