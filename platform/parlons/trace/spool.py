"""A simulation's observer. It gathers records, and a thread of its own writes them."""

import threading
from collections.abc import Callable, Sequence

from parlons.ports import Event
from parlons_protocols.envelope import Envelope

from .writer import TraceWriter

_SECONDS, _BATCH_BYTES, _RECORD_BYTES = 0.2, 2**23, 300


class Spool:
    def __init__(self, writer: TraceWriter) -> None:
        self.on_failure: Callable[[], None] = lambda: None
        """Called from `record` once the trace cannot be written. Raising would blame the agent that had the turn."""
        self._writer = writer
        self._batches: list[tuple[Sequence[Envelope], Sequence[Event]]] = []
        self._since_last_event: list[Envelope] = []
        self._bytes = 0
        self._error: Exception | None = None
        self._is_open = True
        self._gathering, self._writing = threading.Lock(), threading.Lock()
        self._due, self._taken = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="trace", daemon=True)
        self._thread.start()

    def record(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        """It waits while the writer is a whole batch behind, which bounds memory."""
        size = 0
        for message in messages:
            size += len(message.content) + len(message.tags) + _RECORD_BYTES
        with self._gathering:
            if events:
                size += sum(len(event.detail) + _RECORD_BYTES for event in events)
                self._batches += (self._since_last_event, ()), (tuple(messages), tuple(events))
                self._since_last_event = []
            else:
                self._since_last_event += messages
            self._bytes += size
        while self._bytes > _BATCH_BYTES:
            self._due.set()
            self._taken.wait(_SECONDS)
            self._taken.clear()
        if self._error:
            self.on_failure()

    def flush(self) -> None:
        """Returns when all is in the file. Raises CannotWrite."""
        self._write()
        if self._error:
            raise self._error

    def _keep_writing(self) -> None:
        while self._is_open:
            self._due.wait(_SECONDS)
            self._write()

    def _write(self) -> None:
        with self._writing:
            with self._gathering:
                batches = [*self._batches, (self._since_last_event, ())]
                self._batches, self._since_last_event, self._bytes = [], [], 0
                self._due.clear()
            self._taken.set()
            if self._error:
                return
            try:
                for messages, events in batches:
                    self._writer.add(messages, events)
                self._writer.commit()
            except Exception as error:
                self._error = error

    def close(self) -> None:
        self._is_open = False
        self._due.set()
        try:
            self._thread.join()
            self.flush()
        finally:
            self._writer.close()
