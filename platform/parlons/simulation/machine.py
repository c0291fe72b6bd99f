"""A machine that can fail at any point: before and after each write, and at each word to or from the broker."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random

from parlons.ports import TRACE, Changes, Event, Observer, Publication, Saved
from parlons.stores.memory import MemoryStore
from parlons.transports.memory import Link, Wire
from parlons_protocols.envelope import Envelope

_LATENCY = 0.005


class Machine(Link):
    """One host's store, transport and observer."""

    def __init__(self, wire: Wire, disk: dict[str, Saved], observer: Observer, chance: Random) -> None:
        super().__init__(wire, chance.choice([1, 2, 50]))
        self._store = MemoryStore(disk)
        self._observer = observer
        self._chance = chance
        self.at_each_point: Callable[[], None] = lambda: None
        self.meets_full_mailboxes = 0.0
        """How often others happen to have filled a mailbox just when it publishes."""
        self.is_on = self.is_connected = True
        self._on_the_line: deque[Callable[[], None]] = deque()
        self._keeps_records = self._is_synced = True
        self._unsynced_records: list[tuple[Sequence[Envelope], Sequence[Event]]] = []

    def _gets_past_a_point(self) -> bool:
        if self.is_on:
            self.at_each_point()
        return self.is_on

    def turn_off(self, loses_power: bool) -> None:
        self.is_on = False
        self.disconnect()
        if loses_power:
            self._store.cut_power()
            self._keeps_records = False
        else:
            self._pass_records_on()

    def disconnect(self) -> None:
        """What is on the line, in either direction, is lost."""
        self.is_connected = False
        self._on_the_line = deque()

    def load(self, agent: str) -> Saved:
        return self._store.load(agent)

    def read(self, agent: str, key: str) -> bytes:
        return self._store.read(agent, key)

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        if not self._gets_past_a_point():
            self._keeps_records = False
            return
        self._store.commit(changes, sync=False)
        self._is_synced = False
        if self._gets_past_a_point() and sync:
            self._store.commit({}, sync=True)
            self._is_synced = True
            self._pass_records_on()

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        """A commit's records share its fate."""
        if self._keeps_records:
            self._unsynced_records.append((messages, events))
            if self._is_synced or not self.is_on:
                self._pass_records_on()

    def _pass_records_on(self) -> None:
        records, self._unsynced_records = self._unsynced_records, []
        for messages, events in records:
            self._observer.record(messages, events)

    def publish(self, publications: Sequence[Publication]) -> None:
        for publication in publications:
            self._over_the_line(partial(self._hand_over, publication))

    def _hand_over(self, publication: Publication) -> None:
        is_refused = publication.receiver in self._wire.readers and self._chance.random() < self.meets_full_mailboxes
        verdict = "full" if is_refused and publication.receiver != TRACE else self._wire.accept(publication)
        if publication.on_verdict:
            self._over_the_line(partial(publication.on_verdict, verdict))

    def acknowledge(self, tags: Sequence[int]) -> None:
        for tag in tags:
            self._over_the_line(partial(self._wire.acknowledge, tag))

    def _over_the_line(self, word: Callable[[], None]) -> None:
        if self.is_connected:
            self._on_the_line.append(word)
            asyncio.get_running_loop().call_later(self._chance.uniform(0, _LATENCY), self._arrive, self._on_the_line)

    def _arrive(self, line: deque[Callable[[], None]]) -> None:
        if line is self._on_the_line and self._gets_past_a_point() and line is self._on_the_line:
            line.popleft()()
