"""Seeded runs with twins, states that are put back or lost, and clocks that are days apart and jump.

These faults undo what agents have done, so the promises are checked against a log that lies outside their state.
"""

import asyncio
import copy
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import ClassVar

from parlons import Agent, Failed, UsageError, action, variable
from parlons.actor.actor import Surroundings
from parlons.clocks.shared import SharedClock
from parlons.clocks.virtual import VirtualLoop
from parlons.host.host import Host, Options
from parlons.ports import Arrival, Event, Listener, Saved
from parlons.stores.memory import MemoryStore
from parlons.transports.memory import Link, Wire
from parlons_protocols import DIRECTORY
from parlons_protocols.envelope import Envelope

DAY, TIMEOUT = 86_400, 20
NAMES = ["asker", "tally"]


class Tally(Agent):
    handled: ClassVar[set[int]] = set()
    count: int = variable(0)

    @action
    def add(self, token: int) -> None:
        self.count += 1
        Tally.handled.add(token)


class Asker(Agent):
    tokens: ClassVar = itertools.count()
    goes_on: ClassVar[bool] = True
    believes: int | None = None

    async def run(self) -> None:
        self.spawn(self._watch())
        while Asker.goes_on:
            self.spawn(self._ask())
            await self.sleep(self.random.uniform(0, 0.3))

    async def _ask(self) -> None:
        with suppress(Failed, TimeoutError):
            await self.request("tally", "add", {"token": next(Asker.tokens)}, timeout=TIMEOUT)

    async def _watch(self) -> None:
        async for update in self.subscribe("tally", "count", timeout=100):
            self.believes = update["count"]


class Process(Link):
    """One life of an agent, on a machine with a clock of its own. The directory's only tells the time."""

    def __init__(self, story: "Story", name: str, disk: dict[str, Saved]) -> None:
        super().__init__(story.wire)
        self.story, self.name, self.disk = story, name, disk
        self.clock = SharedClock(self.publish, wall=lambda: story.time() + story.errors[name], steady=story.time)
        self.is_connected = True
        self.error: Exception | None = None
        self._held: list[Arrival] = []
        self.listener = self
        self.host: Host | None = None
        story.wire.attach([name], self)
        self.clock.start(name)

    def begin(self) -> None:
        surroundings = Surroundings(self.clock, 0, True, None, f"life{next(self.story.lives)}")
        options = Options(
            self._fail, NAMES, mailboxes={self.name: [self.name]}, wants_receipts=True, shows_status=False
        )
        self.host = Host(surroundings, MemoryStore(self.disk), self, self.story, options)
        self.clock.on_jump = lambda seconds: setattr(self.host.intake, "jump", seconds)
        self.agent = Asker() if self.name == "asker" else Tally()
        self.host.add({self.name: self.agent})
        for arrival in self._held:
            self.arrived(arrival)

    def _fail(self, error: Exception) -> None:
        self.error = error

    def listen(self, listener: Listener) -> None:
        """It hears each body first itself."""

    def arrived(self, arrival: Arrival) -> None:
        if self.clock.takes(arrival):
            self.acknowledge([arrival.tag])
        elif self.host:
            self.host.listener.arrived(arrival)
        else:
            self._held.append(arrival)

    def publish(self, publications: Sequence) -> None:
        if self.is_connected:
            self.story.asked.update(int(it) for each in publications for it in re.findall(rb'"token":(\d+)', each.body))
            super().publish(publications)

    def cut_off(self) -> None:
        self.is_connected = False
        self.story.wire.detach([self.name])

    def end(self) -> None:
        self.cut_off()
        self.clock.close()
        if self.host:
            self.host.crash()


class Story:
    def __init__(self, seed: int) -> None:
        self.chance, self.time = Random(seed), asyncio.get_running_loop().time
        self.wire = Wire(self.chance, 0, (0, 0.02), 100_000)
        self.errors = {name: self.chance.choice([0, DAY, -DAY, 30]) for name in (*NAMES, DIRECTORY)}
        self.lives = itertools.count()
        self.running: dict[str, Process] = {}
        self.asked: set[int] = set()
        """The tokens that have left the asker."""
        self.events: Counter[str] = Counter()

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        self.events.update(event.kind for event in events)

    async def start(self, name: str, disk: dict[str, Saved]) -> Process:
        process = Process(self, name, disk)
        await process.clock.is_set.wait()
        try:
            process.begin()
        except UsageError:
            process.end()
            raise
        self.running[name] = process
        return process

    async def refuses(self, name: str, disk: dict[str, Saved], words: str) -> bool:
        try:
            await self.start(name, disk)
        except UsageError as error:
            return words in str(error)
        return False

    async def pause(self) -> None:
        await asyncio.sleep(self.chance.uniform(0.5, 3))

    async def tell(self) -> None:
        directory = Process(self, DIRECTORY, {})
        for name in NAMES:
            await self.start(name, {})
        for fault in self.chance.sample([self._put_back, self._lose, self._replace, self._crash, self._jump], 4):
            await self.pause()
            await fault(self.running[self.chance.choice(NAMES)])
        await self.pause()
        Asker.goes_on = False
        await asyncio.sleep(2 * TIMEOUT)
        asker, tally = (self.running[name].agent for name in NAMES)
        assert not self.events["expired"], "14: no request expires early"
        assert self.asked and self.asked <= Tally.handled, "13: mail flows both ways, and all that waited is handled"
        assert asker.believes == tally.count, "13: a subscriber learns of a state that was put back"
        for process in self.running.values():
            assert abs(process.clock.now() - directory.clock.now()) < 0.1, "14: all go by one time"
            process.end()

    async def _crash(self, process: Process) -> None:
        process.end()
        await self.pause()
        await self.start(process.name, process.disk)

    async def _put_back(self, process: Process) -> None:
        snapshot, told = copy.deepcopy(process.disk), self.events["restored"]
        await self.pause()
        await asyncio.sleep(0.5)
        process.end()
        await self.pause()
        await self.start(process.name, snapshot)
        await asyncio.sleep(0.1)
        assert self.events["restored"] == told + 1, "13: the trace is told of a state that was put back"

    async def _lose(self, process: Process) -> None:
        process.end()
        assert await self.refuses(process.name, {}, "is missing"), "13: no state is not a first start"
        await self.start(process.name, process.disk)

    async def _replace(self, first: Process) -> None:
        first.cut_off()
        disk = copy.deepcopy(first.disk)
        second = await self.start(first.name, disk)
        await self.pause()
        second.end()
        first.host.listener.reconnected(mail_was_lost=False)
        assert "was replaced" in str(first.error) and not first.host.is_alive, "13: a replaced process stops"
        assert await self.refuses(first.name, first.disk, "was replaced"), "13: and it does not come back"
        first.clock.close()
        await self.start(first.name, disk)

    async def _jump(self, process: Process) -> None:
        self.errors[self.chance.choice([process.name, DIRECTORY])] += self.chance.choice([DAY, -DAY, 60, -60])
        await asyncio.sleep(10)


def simulate_lives(seed: int) -> Counter[str]:
    """Returns how many events of each kind there were. Raises if a promise is broken, with a note of the seed."""

    async def tell() -> Counter[str]:
        story = Story(seed)
        await story.tell()
        return story.events

    Tally.handled, Asker.goes_on = set(), True
    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(tell())
    except Exception as error:
        error.add_note(f"The seed {seed} repeats this run")
        raise
