"""The same gossip in mango's simulation, over the same graph."""

import asyncio
import json
from random import Random
from statistics import fmean

import mango
import networkx as nx


class Node(mango.Agent):
    def __init__(self, value: float) -> None:
        super().__init__()
        self.value, self.heard = value, []

    def handle_message(self, content: float, meta: dict) -> None:
        self.heard.append(content)

    async def tell(self) -> None:
        for neighbour in self.neighbors():
            await self.send_message(self.value, neighbour)


async def main() -> None:
    world = mango.create_world(record_messages=False)
    nodes = [world.register(Node(number), f"node_{number}") for number in range(1, 1001)]
    mango.auto_assign(mango.graph_topology(nx.watts_strogatz_graph(1000, 4, 0.1, Random("0/networks/world"))), nodes)
    async with world:
        for _ in range(50):
            for node in nodes:
                node.schedule_instant_task(node.tell())
            await world.step(1)
            for node in nodes:
                node.value, node.heard = fmean([node.value, *node.heard]), []
    print(json.dumps({"results": {node.aid: node.value for node in nodes}}))


asyncio.run(main())
