"""The one process of a system that writes its trace and hosts its directory."""

import logging
import sqlite3
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from parlons.host.directory import Directory
from parlons.trace.writer import CannotWrite, TraceWriter
from parlons_protocols import DIRECTORY
from parlons_protocols.wire import Lease

from .address import Broker
from .outbox import read_trace_body
from .station import Station

log = logging.getLogger("parlons.recorder")


class Recorder:
    def __init__(self, broker: Broker, system: str, folder: Path) -> None:
        self._folder, self._system = folder, system
        self.station = Station(broker, system, folder / "agents")
        self.directory = Directory()
        self.bodies = 0

    @asynccontextmanager
    async def recording(self, run: Mapping[str, Any]) -> AsyncIterator[None]:
        about = {**run, "system": self._system, "clock": "real"}
        with closing(TraceWriter(self._folder, about, durable=True)) as self._writer:
            async with self.station.hosting({DIRECTORY: self.directory}, self):
                yield

    def add(self, author: str, body: bytes) -> None:
        self.bodies += 1
        try:
            self._writer.add(*read_trace_body(body), author)
        except CannotWrite:
            raise  # the records are sound, and stay with the broker
        except (ValueError, KeyError, TypeError, AttributeError, sqlite3.Error) as error:
            log.warning("left out bad trace records from %s: %s", author, error)

    def commit(self) -> None:
        self._writer.commit()

    def heard_lease(self, sender: str, lease: Lease) -> None:
        if lease.leaving:
            self.directory.leave(sender)
        elif sender == DIRECTORY:
            self.directory.count_a_renewal_period()
        else:
            self.directory.renew(sender, lease.description)
            if lease.memory:
                self.directory.note_memory(sender, lease.memory)
