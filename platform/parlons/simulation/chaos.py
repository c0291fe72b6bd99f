"""Faults at random points of the hosts' work. Agents that are down come back in other groups."""

import asyncio
from collections.abc import Callable, Collection
from contextvars import Context
from functools import partial

from parlons.host.host import Host
from parlons.ports import MAILBOX_LIMIT
from parlons_protocols import home

from .hosts import Hosts
from .machine import Machine
from .recorder import Recorder

_LONGEST = 1.0
"""Seconds for which a fault lasts."""


class Chaos:
    def __init__(self, hosts: Hosts, rate: float) -> None:
        self._hosts = hosts
        self._chance = hosts.chance
        self.rate = rate
        self._down: list[str] = []
        self._faults_on = 0
        self._put_back_the_broker = hosts.wire.copy_data()
        self.recorder = Recorder(hosts.wire)
        hosts.on_machine = self._watch

    def _watch(self, host: Host, machine: Machine) -> None:
        machine.at_each_point = partial(self._perhaps_strike, host, machine)

    def _perhaps_strike(self, host: Host, machine: Machine) -> None:
        machine.meets_full_mailboxes = 4 * self.rate if self._hosts.noise.mailbox_limit < MAILBOX_LIMIT else 0
        if not host.actors or self._chance.random() >= self.rate:
            return
        names = [name for name in host.actors if home(name) == name]
        fault = self._chance.choice(["crash", "power-cut", "disconnect", "partition", "stop", "broker"])
        if fault in ("crash", "power-cut"):
            host.crash()
            machine.turn_off(loses_power=fault == "power-cut")
            self._note(fault, names)
            self._hosts.move_out(names)
            self._bring_back_later(names)
        elif fault == "disconnect" and machine.is_connected:
            machine.disconnect()
            self._hosts.wire.detach(names)
            self._note(fault, names)
            self._later(partial(self._reconnect, host, machine))
        elif fault == "broker" and self._chance.random() < 0.5:
            self._put_back_the_broker = self._hosts.wire.copy_data()
        elif fault == "broker":
            self._hosts.wire.soon(self._put_back_the_broker)
            self._note("broker-loss", names[:1])
        elif fault == "partition":
            self._hosts.wire.soon(self._hosts.partition, names)
            self._later(partial(self._hosts.heal, names))
        elif fault == "stop" and not any(actor.output.life.is_ending for actor in host.actors.values()):
            self._faults_on += 1
            stopping = self._hosts.loop.create_task(self._hosts.stop(names), context=Context())
            stopping.add_done_callback(partial(self._stopped, names))

    def _note(self, fault: str, names: Collection[str]) -> None:
        for name in names:
            self._hosts.note(fault, name)

    def _stopped(self, names: list[str], stopping: asyncio.Task[None]) -> None:
        self._faults_on -= 1
        if not stopping.cancelled():
            stopping.result()
            self._bring_back_later(names)

    def _reconnect(self, host: Host, machine: Machine) -> None:
        if host.is_alive:
            machine.is_connected = True
            host.listener.reconnected(mail_was_lost=False)
            self._hosts.wire.attach([name for name in host.actors if home(name) == name], machine)

    def _bring_back_later(self, names: list[str]) -> None:
        self._down += [name for name in names if name not in self._down]
        self._later(self._bring_back)

    def _bring_back(self) -> None:
        down, self._down = self._down, []
        self._chance.shuffle(down)
        while down:
            size = self._chance.randint(1, len(down))
            self._hosts.restart(down[:size])
            del down[:size]

    def _later(self, mend: Callable[[], None]) -> None:
        def mend_and_count() -> None:
            self._faults_on -= 1
            mend()

        self._faults_on += 1
        self._hosts.loop.call_later(self._chance.uniform(0, _LONGEST), mend_and_count, context=Context())

    async def calm(self) -> None:
        """Strike no more, and wait for the faults that are on to pass."""
        self.rate = 0
        while self._faults_on:
            await asyncio.sleep(_LONGEST / 10)
        for host in self._hosts.links:
            host.outbox.ask_all()
