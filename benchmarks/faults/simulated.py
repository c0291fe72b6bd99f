"""The fault simulator: seeded runs with every fault on, after each of which the delivery promises are checked.

python -m faults.simulated [FIRST_SEED [HOW_MANY]]
"""

import logging
import math
import sys
from collections import Counter, defaultdict
from random import Random

from parlons import Message
from parlons.testing import Simulation

from .lives import simulate_lives
from .talkers import PERIOD, Talker

NAMES = ["ann", "bob", "cy"]
EXCUSES = ("lost", "expired", "undeliverable", "set-aside", "interrupted")
"""The events that say why a message was not handled."""


def simulate(seed: int) -> Counter[str]:
    """Returns how many events of each kind there were. Raises if a promise is broken, with a note of the seed."""
    chance = Random(seed)
    faults = {"chaos": chance.choice([0.005, 0.02, 0.05]), "mailbox_limit": chance.choice([1, 2, 5, 100_000])}
    if chance.random() < 0.3:  # then no mail stays in its host
        faults |= {"loss": 0.03, "duplicate": 0.1, "delay": (0, 0.05)}
    agents = {name: Talker(peers=NAMES, words=25) for name in NAMES}
    with Simulation(agents, seed=seed, **faults) as system:
        recorded: list[str] = []
        system._world.chaos.recorder.on_message = lambda message: recorded.append(message.id)
        system.finish(within=5)
        system.calm()
        assert system.finish(within=100).keys() == set(NAMES), "every run ends"
        system.advance(5)
        messages, events = system.messages(), system.events()
        _check_mail({name: system[name] for name in NAMES}, messages, events)
        _check_turns([system[name] for name in NAMES], events)
        own = sorted(message.id for message in messages if message.sender != "directory")
        assert sorted(recorded) == own, "7: a recorder gets each message once"
        left = [key for name in NAMES for key in system._hosts.disk[name] if key[:2] in ("o:", "k:", "m:", "r:")]
        assert not left, "nothing stays in an outbox or an inbox"
    return Counter(event["kind"] for event in events)


def _check_mail(agents: dict[str, Talker], messages: list[Message], events: list[dict]) -> None:
    assert len({message.id for message in messages}) == len(messages), "7: the trace has each message once"
    carriers = {}
    for message in messages:
        args = message.content.get("args", message.content) if isinstance(message.content, dict) else {}
        if "token" in args:
            carriers[message.sender, (message.receiver, args["serial"], args["token"])] = message
    said = {(name, word) for name, agent in agents.items() for word in agent.said}
    assert carriers.keys() == said, "7: the trace has all that was said, and nothing that was undone"

    heard = [(sender, (name, *rest)) for name, agent in agents.items() for sender, *rest in agent.heard]
    finished = {(sender, (name, *rest)) for name, agent in agents.items() for sender, *rest in agent.finished}
    assert said >= set(heard), "3: no one hears what a crash undoes"
    serials = defaultdict(list)
    for sender, (receiver, serial, _) in heard:
        serials[sender, receiver].append(serial)
    assert all(it == sorted(set(it)) for it in serials.values()), "2: one sender's messages come in order, once each"

    fates = defaultdict(set)
    for event in events:
        fates[event["message_id"]].add(event["kind"])
    answers = defaultdict(list)
    for message in messages:
        answers[message.in_reply_to].append(message)
    for (sender, word), message in carriers.items():
        fate, replies = fates[message.id], answers[message.id]
        action, was_heard = message.content.get("action"), (sender, word) in heard
        failures = [reply for reply in replies if reply.performative == "failure"]
        if action == "fumble":
            assert not was_heard and all(it.performative != "inform" for it in replies), "10: it is undone"
            assert replies or not fate.isdisjoint(EXCUSES), "12: a failure is told"
        elif not was_heard:
            assert not fate.isdisjoint(EXCUSES), f"1: {message.id} is handled, or the trace says why not"
        is_cancelled = any(reply.performative == "confirm" for reply in replies)
        if action == "toil" and was_heard and (sender, word) not in finished and not is_cancelled:
            assert "interrupted" in fate and failures, f"12: {message.id} was cut short, and is traced and answered"
        if word[0] == "nobody" and "lost" not in fate:
            assert "undeliverable" in fate, "4: a message to no one fails"
        if action is None and any(it.sender == "platform" for it in failures):
            doubted = any("may have arrived" in it.content["reason"] for it in failures)
            assert doubted or not was_heard, "4: a message that failed was not handled"
            assert message.id in agents[sender].failures, "4: its sender hears of it"

    for name, agent in agents.items():
        for (peer, *rest), place in agent.answers:
            assert agents[peer].heard[place : place + 1] == [(name, *rest)], "5: each answer is its question's"


def _check_turns(agents: list[Talker], events: list[dict]) -> None:
    for agent in agents:
        assert agent.totals_seen | {sum(agent.purses.values())} == {100}, "10: no half turn is kept or told"
        assert agent.purses["right"] == 50 + len(agent.heard), "10: a turn's changes are saved together"
        starts = {event["at"] for event in events if (event["kind"], event["agent"]) == ("start", agent.name)}
        periods = [round((at - agent.beats[-1]) / PERIOD, 6) for at in agent.beats]
        assert len(set(map(math.floor, periods))) == len(periods), "no beat comes twice"
        late = {at for at, period in zip(agent.beats, periods, strict=True) if period % 1}
        assert late <= starts, "a beat keeps its time, unless its agent was down"


def main(first: int = 0, how_many: int = 10_000) -> None:
    logging.disable()
    events: Counter[str] = Counter()
    for seed in range(first, first + how_many):
        events += simulate(seed) + simulate_lives(seed)
    print(f"The promises held in {how_many:,} runs, with these events: {dict(events.most_common())}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
