"""Bodies from the transport: checked, told from repeats, and put into inboxes.

A body is acknowledged, and its receipts are given, once its messages are handled and that is committed. Until then the
broker and the sender both have it, even if this host's disk is put back. What an actor has taken of a stream is saved
with it, under "h:SENDER:STREAM". Bodies without numbers are known again by their digests, under "u:PLACE".
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import Raw
from pydantic import ValidationError

from parlons.actor.actor import MAX_RECORD_BYTES, Actor
from parlons.actor.turn import Output, problem
from parlons.errors import explain_invalid
from parlons.ports import ASIDE, MAILBOX_BYTES, MAILBOX_LIMIT, PREFETCH, TRACE, Arrival, Saved, full_mailbox
from parlons_protocols import DIRECTORY, PLATFORM, VISITOR_PREFIX, home
from parlons_protocols.bundles import (
    Bundle,
    Load,
    Part,
    Receipt,
    is_bundle,
    read_bundle,
    read_note,
    receipt_for,
    speakers,
)
from parlons_protocols.envelope import Envelope, for_the_wire
from parlons_protocols.numbering import Key, Numbers
from parlons_protocols.wire import VERSION, Body, Lease, read_message, split_body

from .outbox import MOST_BYTES, MOST_MESSAGES, Outbox
from .peers import Peers
from .router import Router

MOST_STREAMS = 1000
"""Of one sender's lives, or of all visitors together, only the latest are remembered."""
_MOST_DIGESTS = 2 * PREFETCH


@dataclass(slots=True)
class _InHand:
    signer: str
    waits: list[tuple[Actor, int]] = field(default_factory=list)
    """Each actor must first handle the messages of its inbox below that number."""
    receipts: list[Receipt] = field(default_factory=list)


class Intake:
    def __init__(
        self,
        actors: Mapping[str, Actor],
        outbox: Outbox,
        peers: Peers,
        router: Router,
        trace: Callable[[Envelope], None],
    ) -> None:
        """`trace` gets the messages that their senders do not trace."""
        self._actors = actors
        self._outbox = outbox
        self._peers = peers
        self._router = router
        self._trace = trace
        self.on_lease: Callable[[str, Lease], None] | None = None
        self.on_load: Callable[[Collection[str], Load], None] | None = None
        self.on_mail: Callable[[Envelope], None] | None = None
        """Sees each new message first."""
        self.jump = 0.0
        """By how much the system's time has just jumped. A message may be from the other side of that."""
        self.takes_mail = True
        """If not, mail stays with the broker, and only receipts are read."""
        self.unacknowledged: dict[int, _InHand] = {}
        self._numbers: dict[tuple[str, str], Numbers] = {}
        self._digests: dict[str, list[bytes]] = {}
        self._gaps: dict[tuple[str, str], int] = {}
        self._has_taken: set[tuple[str, str]] = set()
        self.forgetful: set[str] = set()
        """Those whose state was put back, while they read the mail that waited for them. It may follow on what they
        have forgotten, and its sender may be gone."""

    @property
    def holds_many(self) -> bool:
        return len(self.unacknowledged) >= PREFETCH // 2

    def restore(self, actor: Actor, saved: Saved) -> None:
        for key in [key for key in saved if key.startswith("h:")]:
            _, sender, stream = key.split(":", 2)
            self._numbers_of(actor.output, sender).taken[sender, stream] = saved[key]
        if digests := sorted(value for key, value in saved.items() if key.startswith("u:")):
            self._digests[actor.output.name] = digests

    def _numbers_of(self, receiver: Output, sender: str) -> Numbers:
        key = receiver.name, VISITOR_PREFIX if sender.startswith(VISITOR_PREFIX) else sender
        if not (numbers := self._numbers.get(key)):
            numbers = self._numbers[key] = Numbers(partial(_save_number, receiver), MOST_STREAMS)
        return numbers

    def receive(self, actor: Actor, arrival: Arrival) -> None:
        """`actor` is the one that the body is addressed to, or else any that shares its mailbox."""
        hand, turn = _InHand(arrival.sender), actor.output.turn
        try:
            if is_bundle(arrival.body):
                is_done = self._read_bundle(read_bundle(arrival.body), arrival, hand)
            elif is_done := self.takes_mail:
                self._read_body(actor, arrival, hand)
        except ValueError as error:
            self._refuse(actor, arrival.sender, arrival.body, error)
            is_done = True
        if is_done:
            self.unacknowledged[arrival.tag] = hand
            turn.wake()
            if len(self.unacknowledged) % (PREFETCH // 2) == 0:
                turn.hurry()

    def _read_bundle(self, bundle: Bundle, arrival: Arrival, hand: _InHand) -> bool:
        signer = arrival.sender
        allowed = speakers(bundle, signer)
        if any(part.sender not in allowed for part in bundle.parts):
            raise ValueError("it claims to be from other agents")
        self._peers.learn(signer, allowed)
        for receipt in bundle.receipts:
            if receipt.receiver == TRACE and signer == DIRECTORY:
                self._peers.heard.add(TRACE)
            elif receipt.receiver not in allowed:
                continue
            self._outbox.take_receipt(receipt)
        if not self.takes_mail:
            return not bundle.parts
        for data, names in bundle.leases if self.on_lease else ():
            lease = Lease.model_validate_json(bytes(data))
            for name in names:
                if self.on_lease and home(name) in allowed:
                    self.on_lease(name, lease)
        if bundle.load and self.on_load:
            self.on_load(allowed, bundle.load)
            return True
        start = 0
        for part in bundle.parts:
            if actor := self._actors.get(part.receiver):  # else it has moved, and its sender sends it again
                self._take_part(actor, part, bundle.messages[start : start + part.count], arrival, hand)
            start += part.count
        if self.forgetful and signer == arrival.receiver and not (bundle.parts or bundle.receipts or bundle.leases):
            self.forgetful.difference_update(allowed)
        return True

    def _read_body(self, actor: Actor, arrival: Arrival, hand: _InHand) -> None:
        body, messages = split_body(arrival.body)
        sender, name = arrival.sender, actor.output.name
        if body.lease and self.on_lease:
            self.on_lease(sender, body.lease)
        if not arrival.note:
            self._peers.heard -= {sender} - {DIRECTORY}
        if body.stream:
            after, attempt = read_note(arrival.note) if arrival.note else (self._place_before(body, sender, name), 0)
            if attempt:
                self._peers.learn(sender, [sender])
            part = Part(sender, name, body.stream, body.first, len(messages), after, attempt)
            self._take_part(actor, part, messages, arrival, hand)
        elif messages:
            is_repeat = self._note_digest(actor.output, sender, arrival.body) and arrival.is_redelivered
            takers = self._take_messages(actor, sender, messages, len(messages) if is_repeat else 0, is_traced=False)
            _hold(takers, arrival, hand)

    def _place_before(self, body: Body, sender: str, receiver: str) -> tuple[str, int] | None:
        """For a sender that takes the broker's word. Its first body counts whatever the gap: no one could fill it."""
        assert body.stream
        is_first = (sender, receiver) not in self._has_taken
        self._has_taken.add((sender, receiver))
        return None if is_first or body.first - 1 <= body.settled else (body.stream, body.first - 1)

    def _note_digest(self, output: Output, sender: str, body: bytes) -> bool:
        """Says whether it was known. The broker hands a body over again if a handler has blocked for too long."""
        digests = self._digests.setdefault(output.name, [])
        digest = hashlib.blake2b(sender.encode() + b" " + body, digest_size=16).digest()
        if any(known.endswith(digest) for known in digests):
            return True
        serial = int.from_bytes(digests[-1][:8]) + 1 if digests else 0
        digests.append(serial.to_bytes(8) + digest)
        del digests[:-_MOST_DIGESTS]
        output.save(f"u:{serial % _MOST_DIGESTS}", digests[-1])
        return False

    def _take_part(self, actor: Actor, part: Part, messages: Sequence[Raw], arrival: Arrival, hand: _InHand) -> None:
        pair = part.sender, part.receiver
        if self.forgetful and part.receiver in self.forgetful and messages and pair not in self._has_taken:
            self._has_taken.add(pair)
            part.after = None
        numbers = self._numbers.get((part.receiver, part.sender)) or self._numbers_of(actor.output, part.sender)
        repeats = numbers.take(part)
        takers = [actor]
        if repeats is not None:
            takers = self._take_messages(actor, part.sender, messages, repeats, is_traced=True)
        elif part.attempt and self._gaps.setdefault(pair, 0) != part.attempt:
            self._gaps[pair] = part.attempt
            reason = (
                f"mail from {part.sender} was missing from the mailbox, and {part.sender} was asked to send it again"
            )
            actor.output.event("gap", sender=part.sender, reason=reason)
        if part.attempt:
            hand.receipts.append(receipt_for(part, was_taken=repeats is not None))
        _hold(takers, arrival, hand)

    def _take_messages(
        self, actor: Actor, sender: str, messages: Sequence[Raw], repeats: int, is_traced: bool
    ) -> list[Actor]:
        """Returns the actor, and those of its children that got any."""
        output, takers = actor.output, [actor]
        name, now = output.name, output.turn.now()
        for raw in messages:
            repeats -= 1
            try:
                message = read_message(raw, sender, name, now)
            except ValueError as error:
                if repeats < 0:
                    self._refuse(actor, sender, _alone(bytes(raw)), error)
                continue
            if repeats >= 0:
                output.event("duplicate", message)
                continue
            if self.on_mail:
                self.on_mail(message)
            if not is_traced:
                self._trace(message)
            if self.jump and message.reply_by and now - message.at > self.jump / 2:
                message.reply_by += self.jump
            self._router.arrived(sender, name, message)
            receiver = actor if message.receiver == name else self._actors.get(message.receiver)
            if receiver is None and "@" in message.receiver:
                receiver, message = actor, _for_the_gateway(message)
            if receiver is None:
                answer_for_absent(actor, message)
            elif _has_room(receiver, message):
                receiver.inbox.add(message)
                if receiver is not takers[-1]:
                    takers.append(receiver)
            else:
                _turn_away(receiver, message, full_mailbox(message.receiver))
        return takers

    def take_acknowledgements(self) -> tuple[list[int], dict[str, list[Receipt]]]:
        """Call it only straight after a commit. Those that it holds back stop the flow of new bodies.

        The receipts are by the name or address under which their mail came.
        """
        if self._outbox.is_full:  # their answers would only swell it
            return [], {}
        tags = [
            tag
            for tag, hand in self.unacknowledged.items()
            if not any(self._holds(actor, below) for actor, below in hand.waits if actor.inbox.waiting)
        ]
        latest: dict[str, dict[tuple[str, str, str, bool], Receipt]] = defaultdict(dict)
        for tag in tags:
            hand = self.unacknowledged.pop(tag)
            for it in hand.receipts:
                latest[hand.signer][it.sender, it.receiver, it.stream, bool(it.failed_attempt)] = it
        return tags, {signer: list(receipts.values()) for signer, receipts in latest.items()}

    def _holds(self, actor: Actor, below: int) -> bool:
        """Mail that waits for an actor to open must keep out neither the answers that it awaits, nor its group's."""
        inbox = actor.inbox
        if actor.is_open:
            return inbox.oldest() < below
        is_swamped = len(inbox.waiting) > MOST_MESSAGES or inbox.size > MOST_BYTES
        return is_swamped and not actor.conversations.waits() and self._peers.has_own_mailbox(actor.output.name)

    # Messages that are set aside

    def _refuse(self, actor: Actor, sender: str, body: bytes, error: ValueError) -> None:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
        reason = f"a bad message from {sender}: {cause[:500]}"
        self._keep(actor, sender, body, reason)
        actor.output.event("set-aside", reason=reason, sender=sender, start=body[:200].decode(errors="replace"))
        actor.output.log.warning("set aside %s", reason)

    def set_aside(self, actor: Actor, message: Envelope, reason: str) -> None:
        # Sent again, it must not have expired, nor be taken for a duplicate.
        body = _alone(for_the_wire(message.__replace__(at=0.0, reply_by=None)))
        self._keep(self._actors[home(actor.output.name)], home(message.sender), body, reason)
        actor.output.event("set-aside", message, reason=reason, sender=message.sender)
        actor.output.log.error("%s", reason)
        actor.output.complain(message, "failure", "set-aside", reason)

    def _keep(self, actor: Actor, sender: str, body: bytes, reason: str) -> None:
        now = actor.output.turn.now()
        label = {"version": VERSION, "at": now, "sender": sender, "reason": reason, "bytes": len(body)}
        self._outbox.add(actor.output, ASIDE, [json.dumps(label).encode() + b"\n" + body[:MAX_RECORD_BYTES]], 1)


def _hold(takers: list[Actor], arrival: Arrival, hand: _InHand) -> None:
    for actor in takers:
        hand.waits.append((actor, actor.inbox.next_number))
        if arrival.is_redelivered and actor.may_have_crashed:
            actor.inbox.suspect_all()


def _save_number(receiver: Output, key: Key, last: int | None) -> None:
    receiver.save(f"h:{key[0]}:{key[1]}", last)


def _has_room(actor: Actor, message: Envelope) -> bool:
    inbox = actor.inbox
    if len(inbox.waiting) < MAILBOX_LIMIT and inbox.size <= MAILBOX_BYTES:
        return True
    return actor.is_open or (message.sender, message.conversation_id) in actor.conversations.open


def _turn_away(actor: Actor, message: Envelope, reason: str) -> None:
    actor.output.event("undeliverable", message, reason=reason)
    if message.performative != "failure":
        actor.output.complain(message, "failure", "undeliverable", reason)


def _for_the_gateway(message: Envelope) -> Envelope:
    """Mail for an agent of another platform is wrapped, so that the gateway passes it on and does not answer it."""
    content = Raw(for_the_wire(message))
    return Envelope(message.id, message.at, "proxy", message.sender, home(message.receiver), content)


def answer_for_absent(holder: Actor, message: Envelope) -> None:
    """Answer for a created agent that is not there. `holder` is its home."""
    output = holder.output
    if message.in_reply_to and message.protocol == "subscribe" and message.performative == "inform":
        output.reply(message, "cancel").sender = message.receiver
    elif not (message.in_reply_to or message.performative == "failure" or message.sender in (DIRECTORY, PLATFORM)):
        reason = f"there is no agent named {message.receiver[:100]!r}. It may have retired"
        output.event("undeliverable", message, reason=reason)
        output.reply(message, "failure", problem("undeliverable", reason)).sender = message.receiver


def _alone(message: bytes) -> bytes:
    return b'{"version":%d,"messages":[%b]}' % (VERSION, message)
