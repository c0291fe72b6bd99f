"""Bodies from the transport: checked, told from repeats, put into inboxes, and acknowledged once that is committed.

What an actor has taken of a stream is saved with it, under "h:SENDER:STREAM".
"""

import json
from collections.abc import Callable

from pydantic import ValidationError

from parlons.actor.actor import MAX_RECORD_BYTES, Actor
from parlons.errors import explain_invalid
from parlons.ports import ASIDE, PREFETCH, Arrival, Saved, full_mailbox
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.envelope import Envelope, for_the_wire
from parlons_protocols.numbering import Fate, Stream
from parlons_protocols.wire import VERSION, Body, Lease, read_message, split_body

from .outbox import MOST_BYTES, MOST_MESSAGES, Outbox
from .router import Router

MOST_STREAMS = 1000
"""Of one sender's lives, or of all visitors together, only the latest are remembered."""


class Intake:
    def __init__(self, outbox: Outbox, router: Router, trace: Callable[[Envelope], None]) -> None:
        """`trace` gets the messages that their senders do not trace."""
        self._outbox = outbox
        self._router = router
        self._trace = trace
        self.on_lease: Callable[[str, Lease], None] | None = None
        self._streams: dict[tuple[str, str], dict[str, Stream]] = {}
        self.unacknowledged: dict[int, Actor] = {}

    def restore(self, name: str, saved: Saved) -> None:
        for key in [key for key in saved if key.startswith("h:")]:
            self._streams_of(name, key.split(":")[1])[key] = Stream(saved[key])

    def _streams_of(self, receiver: str, sender: str) -> dict[str, Stream]:
        return self._streams.setdefault((receiver, VISITOR_PREFIX if sender.startswith(VISITOR_PREFIX) else sender), {})

    def receive(self, actor: Actor, arrival: Arrival) -> None:
        output, sender = actor.output, arrival.sender
        self.unacknowledged[arrival.tag] = actor
        output.turn.wake()
        if len(self.unacknowledged) % (PREFETCH // 2) == 0:
            output.turn.hurry()
        try:
            body, messages = split_body(arrival.body)
        except ValueError as error:
            return self._refuse(actor, sender, arrival.body, error)
        if body.lease and self.on_lease:
            self.on_lease(sender, body.lease)
        for data, fate in zip(messages, self._fates(actor, sender, body, len(messages)), strict=False):
            try:
                message = read_message(data, sender, output.name, output.turn.now())
            except ValueError as error:
                if fate != "repeat":
                    self._refuse(actor, sender, _alone(data), error)
                continue
            if not body.stream:
                self._trace(message)
            self._take(actor, message, fate)
        if arrival.is_redelivered and actor.may_have_crashed:
            actor.inbox.suspect_all()
        return None

    def _fates(self, actor: Actor, sender: str, body: Body, count: int) -> list[Fate]:
        """Nothing for a body that is dropped."""
        if not (body.stream and count):
            return ["new"] * count
        streams, key = self._streams_of(actor.output.name, sender), f"h:{sender}:{body.stream}"
        if key not in streams and not sender.startswith(VISITOR_PREFIX):
            _end(streams, actor)
        stream = streams[key] = streams.pop(key) if key in streams else Stream()  # the latest goes last
        fates = stream.take(body.first, count, body.settled)
        actor.output.save(key, stream.to_save())
        if len(streams) > MOST_STREAMS:
            del streams[oldest := next(iter(streams))]
            actor.output.save(oldest, None)
        return fates or []

    def _take(self, actor: Actor, message: Envelope, fate: Fate) -> None:
        if fate == "new":
            actor.inbox.add(message)
            self._router.arrived(message)
        elif fate == "repeat":
            actor.output.event("duplicate", message)
        else:
            reason = f"{full_mailbox(message.receiver)}, and later messages have overtaken this one"
            actor.output.event("undeliverable", message, reason=reason)
            actor.output.complain(message, "failure", "undeliverable", reason)

    def take_acknowledgements(self) -> list[int]:
        """Call it only straight after a commit. Those that it holds back stop the flow of new bodies."""
        if self._outbox.is_full:  # their answers would only swell it
            return []
        swamped = {actor for actor in set(self.unacknowledged.values()) if _is_swamped(actor)}
        tags = [tag for tag, actor in self.unacknowledged.items() if actor not in swamped]
        for tag in tags:
            del self.unacknowledged[tag]
        return tags

    def _refuse(self, actor: Actor, sender: str, body: bytes, error: ValueError) -> None:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
        reason = f"a bad message from {sender}: {cause[:500]}"
        self._keep(actor, sender, body, reason)
        actor.output.event("set-aside", reason=reason, sender=sender, start=body[:200].decode(errors="replace"))
        actor.output.log.warning("set aside %s", reason)

    def set_aside(self, actor: Actor, message: Envelope, reason: str) -> None:
        # Sent again, it must not have expired, nor be taken for a duplicate.
        self._keep(actor, message.sender, _alone(for_the_wire(message.__replace__(at=0.0, reply_by=None))), reason)
        actor.output.event("set-aside", message, reason=reason, sender=message.sender)
        actor.output.log.error("%s", reason)
        actor.output.complain(message, "failure", "set-aside", reason)

    def _keep(self, actor: Actor, sender: str, body: bytes, reason: str) -> None:
        now = actor.output.turn.now()
        label = {"version": VERSION, "at": now, "sender": sender, "reason": reason, "bytes": len(body)}
        self._outbox.add(actor.output, ASIDE, [json.dumps(label).encode() + b"\n" + body[:MAX_RECORD_BYTES]], 1)


def _end(streams: dict[str, Stream], receiver: Actor) -> None:
    for key, stream in streams.items():
        if not stream.is_over:
            stream.is_over = True
            receiver.output.save(key, stream.to_save())


def _alone(message: bytes) -> bytes:
    return b'{"version":%d,"messages":[%b]}' % (VERSION, message)


def _is_swamped(actor: Actor) -> bool:
    """Mail that waits for an actor to open must not keep out the answers that it is waiting for."""
    is_behind = len(actor.inbox.waiting) > MOST_MESSAGES or actor.inbox.size > MOST_BYTES
    return is_behind and (actor.is_open or not actor.conversations.waits())
