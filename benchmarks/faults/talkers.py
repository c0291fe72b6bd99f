"""The agents of the simulated fault runs. Each notes in its own variables what it says and what it hears."""

import asyncio
from contextlib import suppress

from parlons import Agent, Failed, Message, Refused, action, every, on, variable

PERIOD = 0.5
Word = tuple[str, int, int]
"""The other agent, the sender's serial number, and a token that the sender's next life would not draw again."""


class Talker(Agent):
    peers: list[str]
    words: int
    said: list[Word] = variable([])
    heard: list[Word] = variable([])
    answers: list[tuple[Word, int]] = variable([])
    """Each with its place in what the peer has heard."""
    finished: list[Word] = variable([])
    failures: list[str] = variable([])
    purses: dict[str, int] = variable({"left": 50, "right": 50})
    totals_seen: set[int] = variable(set())
    beats: list[float] = variable([])

    async def run(self) -> None:
        self.spawn(self._watch(self.random.choice(self.peers)))
        while len(self.said) < self.words:
            await asyncio.gather(*(self._say() for _ in range(self.random.randint(1, 5))))
            await self.sleep(self.random.choice([0, 0.001, 0.02, 0.2]))

    async def _say(self) -> None:
        how = self.random.choice(["tell", "tell", "tell", "note", "note", "toil", "delegate", "fumble"])
        peer = "nobody" if self.random.random() < 0.03 else self.random.choice(self.peers)
        word = (peer, len(self.said), self.random.getrandbits(32))
        self.said.append(word)
        args = {"serial": word[1], "token": word[2]}
        with suppress(ValueError):  # an invalid message stops at its sender
            await self.request(peer, "note", {"serial": float("nan")})
        with suppress(Failed, Refused, TimeoutError):
            if how == "tell":
                await self.send(Message(performative="inform", receiver=peer, content=args))
            elif how == "delegate":
                await self.delegate(peer, "toil", args, timeout=1.5)
            else:
                self.answers.append((word, await self.request(peer, how, args, timeout=1.5)))

    async def _watch(self, peer: str) -> None:
        with suppress(Failed, TimeoutError):
            async for update in self.subscribe(peer, "purses", timeout=2):
                self.totals_seen.add(sum(update["purses"].values()))

    @on("inform")
    def hear(self, args: dict[str, int]) -> None:
        self.note(**args)

    @on("failure")
    def hear_of_failure(self) -> None:
        self.failures.append(self.message.conversation_id)

    @action
    def note(self, serial: int, token: int) -> int:
        self.heard.append((self.message.sender, serial, token))
        self.purses["left"] -= 1
        self.purses["right"] += 1
        return len(self.heard) - 1

    @action
    async def toil(self, serial: int, token: int) -> int:
        place = self.note(serial, token)
        await self.sleep(self.random.uniform(0, 0.2))
        self.finished.append((self.message.sender, serial, token))
        return place

    @action
    def fumble(self, serial: int, token: int) -> None:
        self.purses["left"] -= 7
        self.reply("inform", {"result": -1})
        raise Refused("not this one") if token % 2 else ZeroDivisionError()

    @every(PERIOD)
    def beat(self) -> None:
        self.beats.append(self.now)
