"""One agent's mailbox on a broker: its state file and outbox, and the checks on what arrives."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from parlons.declaring.variables import Changes
from parlons.errors import explain_invalid
from parlons.runtime.endpoint import Endpoint
from parlons.runtime.seam import MAX_RECORD_BYTES, Mail, full_mailbox, no_mailbox
from parlons_protocols import VISITOR_PREFIX, Message
from parlons_protocols.wire import (
    MAX_MESSAGE_BYTES,
    NUMBERS_PER_START,
    VERSION,
    Body,
    Lease,
    WireError,
    decode_body,
    encode,
    encode_message,
)

from .link import PREFETCH, Verdict
from .outbox import Outbox
from .state import StateFile

if TYPE_CHECKING:
    from .office import PostOffice

MOST_VISITORS = 1000
"""Each `parlons ask` is a new sender. Only the latest are remembered, or a polled agent would grow for ever."""


class BrokerMailbox:
    endpoint: Endpoint

    def __init__(self, name: str, state: StateFile, office: "PostOffice", known: Collection[str]) -> None:
        self.name, self.state, self._office, self._known = name, state, office, known
        self.outbox = Outbox(name, state, self._bounce)
        self.outbox.on_verdict = self._after_verdict
        self.full = self._unlimited = False
        self.on_lease: Callable[[str, Lease], None] | None = None
        self._room = asyncio.Event()
        self._aside: list[bytes] = []
        self._last_accepted: dict[str, int] = {}
        self._visitors: dict[str, None] = {}
        """Their streams, the latest to have written last."""
        self._delivered = self._taken = 0
        self._unacknowledged: deque[tuple[int, int]] = deque()
        """For each body: how many deliveries must be taken before it is dealt with, and its tag."""

    def load(self) -> Mapping[str, Any]:
        saved = self.state.load()
        self._visitors = {key: None for key in saved if key.startswith(f"h:{VISITOR_PREFIX}")}
        return saved

    def commit(self, changes: Changes, mail: Mail, events: list[bytes], taken: int) -> None:
        outbox = self.outbox
        if events and max(map(len, events)) > MAX_RECORD_BYTES + 1000:
            self.endpoint.log.error("a trace record is left out: it has over %s bytes", f"{MAX_RECORD_BYTES:,}")
            events = [event for event in events if len(event) <= MAX_RECORD_BYTES + 1000]
        rows = outbox.pack(mail, events, self._aside)
        self.state.commit(changes, rows, ())
        self._aside = []
        outbox.add(rows)
        self.full = outbox.full
        self._taken += taken
        while self._unacknowledged and self._unacknowledged[0][0] <= self._taken:
            self._office.dealt_with(self._unacknowledged.popleft()[1])
        self._office.send(self)
        self.endpoint.host.active(self.endpoint)

    def trim(self) -> None:
        if self.outbox.done:
            self.state.commit({}, [], self.outbox.done)
            self.outbox.done = []
        while len(self._visitors) > MOST_VISITORS and self._forget_visitor(next(iter(self._visitors))):
            pass

    def _forget_visitor(self, stream: str) -> bool:
        has_mail = self._last_accepted.get(stream, 0) > (self.endpoint.last_handled(stream) or 0)
        if has_mail or not self.outbox.forget_visitor(stream.split(":")[1]):
            return False
        del self._visitors[stream]
        self._last_accepted.pop(stream, None)
        self.endpoint.forget_stream(stream)
        return True

    async def room(self) -> None:
        self._room.clear()
        await self._room.wait()

    def _after_verdict(self) -> None:
        if self.full and not self.outbox.full:
            self.full = False
            self._room.set()
        self._office.send(self)

    def _bounce(self, data: bytes, receiver: str, verdict: Verdict, may_have_arrived: bool) -> None:
        sent = Message.model_validate_json(data)
        reason = full_mailbox(receiver) if verdict == "full" else no_mailbox(sent.receiver, self._known)
        doubt = "; a copy sent earlier may have arrived" if may_have_arrived and verdict == "full" else ""
        self.endpoint.bounce(sent, reason + doubt, verdict == "unroutable")

    def prefetch_to_ask_for(self) -> int | None:
        """Mail that waits for `on_start` stays unacknowledged, and must not keep out the answers to its calls."""
        if self._unlimited and self.endpoint.open:
            self._unlimited = False
            return PREFETCH
        choked = not (self._unlimited or self.endpoint.open) and len(self._unacknowledged) >= PREFETCH
        if choked and any(talk.awaited for talk in self.endpoint.conversations.open.values()):
            self._unlimited = True
            return 0
        return None

    def reconnected(self) -> None:
        self._unlimited = False
        self._unacknowledged.clear()
        self.outbox.reconnected()

    def receive(self, tag: int, key: str, again: bool, data: bytes) -> None:
        sender = key.partition(".")[0]
        try:
            body = decode_body(data)
            messages = self._checked(body, sender, len(data))
        except (WireError, ValidationError) as error:
            cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
            self._refuse(sender, data, f"a bad message from {sender}: {cause[:500]}")
            self._unacknowledged.append((self._delivered, tag))
            return
        if body.lease and self.on_lease:
            self.on_lease(sender, body.lease)
        stream = f"h:{sender}:{body.stream}" if body.stream else None
        if not messages or (stream and not self._follows(stream, body)):
            self._office.dealt_with(tag)
            return
        if stream and sender.startswith(VISITOR_PREFIX):
            self._visitors[stream] = self._visitors.pop(stream, None)
        self._delivered += len(messages)
        self._unacknowledged.append((self._delivered, tag))
        for number, message in enumerate(messages, body.first):
            self.endpoint.deliver((message, stream, number, again))
        if not self.endpoint.open:
            self._office.send(self)

    def _checked(self, body: Body, sender: str, size: int) -> list[Message]:
        for message in body.messages:
            if message.sender != sender:
                raise WireError(f"it claims to be from {message.sender[:100]!r}")
            if message.receiver != self.name:
                raise WireError(f"it is addressed to {message.receiver[:100]!r}")
            if not message.id:
                raise WireError("it has no id")
            if not body.stream or size > MAX_MESSAGE_BYTES:
                encode_message(message.model_dump(exclude_none=True))  # a Parlons sender has checked the limits
        if body.stream:
            if body.first < 1:
                raise WireError("it has a stream, so its numbers must start with a `first` of 1 or more")
            return body.messages
        return [
            message.model_copy(
                update={
                    "at": message.at or time.time(),
                    "conversation_id": message.conversation_id or message.in_reply_to or message.id,
                }
            )
            for message in body.messages
        ]

    def _follows(self, stream: str, body: Body) -> bool:
        """Whether the numbers before this body are accounted for. If not, its sender will send it again."""
        last = self._last_accepted.get(stream)
        if last is None:
            last = self.endpoint.last_handled(stream)
            # If our own state was lost or set back, we took the missing numbers ourselves, and they will not come.
            if (last is None and body.settled % NUMBERS_PER_START) or self.state.may_be_behind:
                last = max(last or 0, body.first - 1)
        if body.first - 1 > max(last or 0, body.settled):
            return False
        self._last_accepted[stream] = max(last or 0, body.first + len(body.messages) - 1)
        return True

    def _refuse(self, sender: str, data: bytes, reason: str) -> None:
        self._keep(sender, data, reason)
        self.endpoint.event("set-aside", reason=reason, sender=sender, start=data[:200].decode(errors="replace"))
        self.endpoint.log.warning("set aside %s", reason)

    def set_aside(self, message: Message, reason: str) -> None:
        # Sent again, it must not have expired, nor be taken for a duplicate.
        again = message.model_dump(exclude_none=True, exclude={"reply_by", "at"})
        self._keep(message.sender, encode({"version": VERSION, "messages": [again]}), reason)
        self.endpoint.log.error("%s", reason)

    def _keep(self, sender: str, data: bytes, reason: str) -> None:
        label = {"version": VERSION, "at": time.time(), "sender": sender, "reason": reason, "bytes": len(data)}
        self._aside.append(json.dumps(label).encode() + b"\n" + data[:MAX_RECORD_BYTES])
