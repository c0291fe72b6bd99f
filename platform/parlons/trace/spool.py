"""A simulation's observer. It gathers records, and a thread of its own writes them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from parlons.ports import Event
from parlons_protocols.envelope import Envelope

from .writer import TraceWriter

_SECONDS = 0.1
_MOST_BYTES = 2**24
_RECORD_BYTES = 300


class Spool:
    def __init__(self, writer: TraceWriter) -> None:
        self.on_failure: Callable[[], None] = lambda: None
        """Called from `record` once the trace cannot be written. Raising would blame the agent that had the turn."""
        self._writer = writer
        self._waiting: list[Any] = []
        """Envelopes, and a tuple for each commit with events. Each change to it is one step, so it needs no lock."""
        self._bytes_given = self._bytes_taken = 0
        self._error: Exception | None = None
        self._writing = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="trace", daemon=True)
        self._thread.start()

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        """It waits when the writing falls behind, which bounds memory."""
        if events:
            self._waiting.append((tuple(messages), tuple(events)))
            self._bytes_given += sum(len(event.detail) + _RECORD_BYTES for event in events)
        else:
            self._waiting.extend(messages)
        self._bytes_given += sum([len(it.content) + len(it.tags) for it in messages]) + len(messages) * _RECORD_BYTES
        if self._bytes_given - self._bytes_taken > _MOST_BYTES:
            self._catch_up()
        if self._error:
            self.on_failure()

    def flush(self) -> None:
        """Returns when all is in the file. Raises CannotWrite."""
        self._catch_up()
        if self._error:
            raise self._error

    def _catch_up(self) -> None:
        """Not in the caller's thread, where Ctrl-C could leave a batch half written."""
        helper = threading.Thread(target=self._write, name="trace")
        helper.start()
        helper.join()

    def _keep_writing(self) -> None:
        while not self._closing.wait(_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        with self._writing:
            self._bytes_taken = self._bytes_given
            taken = self._waiting.copy()
            del self._waiting[: len(taken)]
            if self._error:
                return
            try:
                for kind, same in groupby(taken, type):
                    for messages, events in same if kind is tuple else [(list(same), ())]:
                        self._writer.add(messages, events)
                self._writer.commit()
            except Exception as error:
                self._error = error

    def close(self) -> None:
        with closing(self._writer):
            self._closing.set()
            self._thread.join()
            if self._error:
                raise self._error
