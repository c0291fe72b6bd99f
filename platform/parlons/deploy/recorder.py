"""The one process of a system that writes its trace and hosts its directory."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from parlons.host.directory import Directory
from parlons.host.host import TICK
from parlons.host.peers import receipts_alone
from parlons.ports import PREFETCH, Arrival
from parlons.trace.writer import CannotWrite, TraceWriter
from parlons.transports.rabbit.address import Broker
from parlons_protocols import DIRECTORY, home
from parlons_protocols.wire import Lease

from .pacing.keeper import Keeper
from .service import Service, Site


class Recorder:
    writer: TraceWriter

    def __init__(
        self, broker: Broker, system: str, folder: Path, is_throwaway: bool = False, health: Path | None = None
    ) -> None:
        self._folder = folder
        self.service = Service(Site(broker, system, folder / "agents", is_throwaway=is_throwaway, health=health))
        self.service.transport.on_trace = self._add
        self.service.pacing = self.keeper = Keeper(self.service.transport, lambda: self.service.clock.now())
        self.directory = Directory()
        self.bodies = 0
        self._uncommitted: list[int] = []
        self._recorded_loads: dict[str, dict[str, float]] | None = None

    @asynccontextmanager
    async def recording(self, run: Mapping[str, Any], light: bool = False) -> AsyncIterator[None]:
        about = {**run, "system": self.service.site.system, "clock": "real"}
        with closing(TraceWriter(self._folder, about, durable=True, light=light)) as self.writer:
            async with self.service.hosting({DIRECTORY: self.directory}):
                self.service.host.intake.on_lease = self._heard_lease
                self.service.host.intake.on_load = self.directory.note_load
                try:
                    yield
                finally:
                    self.commit()

    def _add(self, arrival: Arrival) -> None:
        self.bodies += 1
        try:
            self.writer.add_body(arrival.sender, arrival.body, self.keeper.now() if self.keeper.calendar else None)
        except CannotWrite as error:  # the records are sound, and stay with the broker
            return self.service.give_up(error)
        self._uncommitted.append(arrival.tag)
        if len(self._uncommitted) == 1:
            asyncio.get_running_loop().call_later(TICK, self.commit)
        return self.commit() if len(self._uncommitted) >= PREFETCH // 2 else None

    def commit(self) -> None:
        tags, self._uncommitted = self._uncommitted, []
        try:
            if tags and self.service.host.is_alive:
                self.writer.commit()
                for to, receipts in self.writer.take_receipts().items():
                    self.service.transport.publish(receipts_alone(DIRECTORY, to, receipts))
                self.service.transport.acknowledge(tags)
        except CannotWrite as error:
            self.service.give_up(error)

    def _heard_lease(self, sender: str, lease: Lease) -> None:
        # In lockstep no time passes while an agent is down, so no one can miss it.
        spared = self.keeper.cast if self.keeper.in_lockstep else ()
        if sender != DIRECTORY:
            if not (lease.leaving and home(sender) in spared):
                self.directory.renew(sender, lease)
        elif not lease.leaving:
            self.directory.count_a_renewal_period(spared)
            self._record_loads()

    def _record_loads(self) -> None:
        loads = self.directory.loads()
        try:
            if loads != self._recorded_loads:
                self._recorded_loads = loads
                self.writer.replace_loads(loads)
        except CannotWrite as error:
            self.service.give_up(error)
