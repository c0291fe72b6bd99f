"""Gathers a simulation's records, and writes them in another thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from pydantic_core import from_json

from parlons.values.masking import join_masked
from parlons_protocols.encoding import encode

from .writer import CannotWrite, TraceWriter


class Spool:
    BATCH_BYTES = 2**20
    BATCH_EVENTS = 5000

    def __init__(self, writer: TraceWriter) -> None:
        self.messages: list[bytes] = []
        self.events: list[bytes] = []
        self.size = 0
        self.on_failure: Callable[[], None] = lambda: None
        """Called when the trace cannot be written. Raising there would blame the agent that happened to speak."""
        self._writer = writer
        self._thread = ThreadPoolExecutor(1, "trace")
        self._writing: deque[Future[None]] = deque()

    def add_events(self, events: list[bytes]) -> None:
        """A message that an agent heard from the platform takes its place among the messages now.

        At the next flush, which goes by the wall clock, its place would differ between two runs of one seed.
        """
        for event in events:
            if event.startswith(b'{"kind":"heard"'):
                self.messages.append(encode(from_json(event)["detail"]))
            else:
                self.events.append(event)

    def flush(self, wait: bool = False) -> None:
        """Hand over what was gathered. It also waits when the writer falls behind, which bounds memory.

        Only with `wait` does it raise CannotWrite.
        """
        if self.messages or self.events:
            self._writing.append(self._thread.submit(self._write, join_masked(self.messages), join_masked(self.events)))
            self.messages, self.events, self.size = [], [], 0
        while len(self._writing) > (0 if wait else 2):
            try:
                self._writing.popleft().result()
            except CannotWrite:
                self.on_failure()
                if wait:
                    raise

    def _write(self, messages: bytes, events: bytes) -> None:
        self._writer.add(messages, events)
        self._writer.commit()

    def close(self) -> None:
        try:
            self.flush(wait=True)
        finally:
            self._thread.shutdown()
            self._writer.close()
