"""The agents of the fault run on real processes, and what must hold of them afterwards."""

import asyncio
from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from typing import Any

from parlons import Agent, action, variable


class Counter(Agent):
    total: int = variable(0)
    count: int = variable(0)

    @action
    def add(self, amount: int, serial: int) -> int:
        self.total += amount
        self.count += 1
        return self.count


class Sender(Agent):
    counters: list[str]
    requests: int
    burst: int = 50
    pause: float = 0.05
    timeout: float = 600.0
    issued: int = variable(0)
    added: int = variable(0)
    timed_out: int = variable(0)
    answers: list[tuple[int, int]] = variable([])

    async def run(self) -> None:
        while self.issued < self.requests:
            await asyncio.gather(*(self._add() for _ in range(min(self.burst, self.requests - self.issued))))
            await self.sleep(self.pause)

    @action
    def answers_from(self, start: int) -> list[tuple[int, int]]:
        """All of them would not fit in a message."""
        return self.answers[start : start + 100_000]

    async def _add(self) -> None:
        amount = self.random.randint(1, 9)
        self.issued = serial = self.issued + 1
        self.added += amount
        counter, args = self.random.choice(self.counters), {"amount": amount, "serial": serial}
        try:
            self.answers.append((serial, await self.request(counter, "add", args, timeout=self.timeout)))
        except TimeoutError:
            self.timed_out += 1


def check(
    counters: Mapping[str, Mapping[str, Any]],
    senders: Mapping[str, Mapping[str, Any]],
    messages: Iterable[Mapping[str, Any]],
) -> None:
    """Compare the agents' own variables with each other and with the trace."""
    requests, answers = {}, []
    for message in messages:
        if message["receiver"] in counters and message["performative"] == "request":
            requests[message["id"]] = (message["sender"], message["receiver"], message["content"]["args"])
        elif message["sender"] in counters and message["receiver"] in senders:
            answers.append((message["in_reply_to"], message["content"]["result"]))
    count_of = dict(answers)
    assert Tally(key for key, _ in answers) == Tally(requests.keys()), (
        "each request that arrived has exactly one answer"
    )

    for name, counter in counters.items():
        mine = sorted((count_of[key], sender, args) for key, (sender, to, args) in requests.items() if to == name)
        assert counter["total"] == sum(args["amount"] for *_, args in mine), f"the total of {name} is exact"
        assert [count for count, *_ in mine] == list(range(1, counter["count"] + 1)), "each count is claimed once"
        for sender in senders:
            serials = [args["serial"] for _, who, args in mine if who == sender]
            assert serials == sorted(serials), f"{name} kept the order of {sender}"

    for name, sender in senders.items():
        sent = {args["serial"]: key for key, (who, _, args) in requests.items() if who == name}
        amounts = [args["amount"] for who, _, args in requests.values() if who == name]
        assert (len(amounts), sum(amounts)) == (sender["issued"], sender["added"]), "the trace holds every request"
        assert sorted(sent) == list(range(1, sender["issued"] + 1)), "no request was made twice"
        assert all(count_of[sent[serial]] == count for serial, count in sender["answers"]), "each answer matches"
