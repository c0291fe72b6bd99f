"""Gossip in Parlons: in each round, every node tells its neighbours its value, and takes the mean of what it heard."""

from statistics import fmean

from parlons import Agent, Message, on


class Node(Agent):
    heard: list[float] = []

    @on("inform")
    def hear(self, value: float) -> None:
        self.heard.append(value)

    async def run(self) -> float:
        value = float(self.name.removeprefix("node_"))
        for _ in range(50):
            for neighbour in self.neighbours("world"):
                await self.send(Message(performative="inform", receiver=neighbour, content=value))
            await self.sleep(1)
            value, self.heard = fmean([value, *self.heard]), []
        return value
