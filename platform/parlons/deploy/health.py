"""A service's watch on itself. It has a thread of its own, so that it still reports while a handler blocks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from parlons.errors import UsageError
from parlons.host.host import TICK, Host
from parlons.ports import RENEWAL, TRACE
from parlons.transports.rabbit.transport import RabbitTransport
from parlons_protocols.bundles import Load

LONGEST_TURN = 60
_PERIOD = RENEWAL / 2
_REMEMBERED = 60
"""For so many periods a long turn is reported."""


class Watch:
    def __init__(self, transport: RabbitTransport, file: Path | None) -> None:
        """`file` gets the verdict, for `parlons health`."""
        self._transport = transport
        self._file = file
        self._host: Host | None = None
        self._asked_at: float | None = None
        self._turns = deque([0.0], _REMEMBERED)
        self._outbox_age = 0.0
        self._in_inboxes: dict[str, int] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            self._write(self._verdict(0))
        except OSError as error:
            raise UsageError(f"cannot write the health file {self._file}: {error.strerror}") from None
        is_over = threading.Event()
        thread = threading.Thread(target=self._run, args=(is_over,), name="health", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            with suppress(OSError):
                self._write("it has stopped")

    def follow(self, host: Host, check_state: Callable[[], None]) -> None:
        """`check_state` is called in the host's loop, once in each period."""
        self._check_state = check_state
        self._host = host

    def _run(self, is_over: threading.Event) -> None:
        while not is_over.wait(_PERIOD):
            now, asked_at = time.monotonic(), self._asked_at
            held_up = now - asked_at if asked_at else 0.0
            if self._host:
                self._transport.report(self._loads(held_up))
                if not asked_at:
                    self._asked_at = now
                    self._host.turn.loop.call_soon_threadsafe(self._look_inside, self._host, now)
            with suppress(OSError):  # then the file grows stale, which says enough
                self._write(self._verdict(held_up))

    def _look_inside(self, host: Host, asked_at: float) -> None:
        now = time.monotonic()
        # The host times its rounds. A task's turn shows only in how long this call was kept waiting.
        self._turns.append(max(host.longest_round, now - asked_at if now - asked_at > TICK else 0))
        host.longest_round = 0
        self._outbox_age = round(host.outbox.oldest(), 1)
        self._in_inboxes = {name: len(it.inbox.waiting) for name, it in host.actors.items() if it.inbox.waiting}
        self._asked_at = None
        self._check_state()

    def _loads(self, held_up: float) -> dict[str, Load]:
        mailboxes, link = self._transport.mailboxes, self._transport.link
        unseen = link.unseen() if link else {}
        turn = round(max(held_up, *self._turns.copy()), 3)
        loads = {}
        for signer in mailboxes.members.keys() - {TRACE}:
            receivers = {signer, *mailboxes.members[signer]}
            here = sum(count for of in (unseen, self._in_inboxes) for name, count in of.items() if name in receivers)
            loads[signer] = Load(mailboxes.depths.get(signer, 0) + here, self._outbox_age, turn)
        return loads

    def _verdict(self, held_up: float) -> str:
        link = self._transport.link
        if not (link and link.is_connected):
            return "it is not connected to the broker"
        if not self._host:
            return "it is starting"
        if link.is_blocked:
            return "the broker takes no messages: it is short of memory or disk"
        if missing := self._transport.mailboxes.missing:
            return f"{min(missing)} has lost its mailbox"
        if held_up > LONGEST_TURN:
            return f"one turn has held it up for {held_up:.0f} s"
        return "healthy"

    def _write(self, verdict: str) -> None:
        if self._file:
            draft = self._file.with_name(f"{self._file.name}.new")
            draft.write_text(verdict, "utf-8")
            draft.replace(self._file)
