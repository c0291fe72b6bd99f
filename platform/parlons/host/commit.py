"""Save, then send. All that a host's actors have left is saved in one transaction, and only then let out."""

import asyncio
from collections.abc import Collection, Mapping
from functools import lru_cache

from parlons.actor.actor import Actor, Surroundings
from parlons.actor.turn import Turn
from parlons.ports import (
    RENEWAL,
    RESTORED,
    Changes,
    Event,
    Observer,
    Publication,
    Saved,
    Store,
    Transport,
    Verdict,
    full_mailbox,
    no_mailbox,
)
from parlons_protocols import DIRECTORY, FIPA, home, is_name
from parlons_protocols.envelope import Envelope, for_the_wire
from parlons_protocols.groups import is_group_address

from .history import History
from .intake import Intake
from .lanes import Rows
from .marks import Marks
from .options import Options
from .outbox import Outbox
from .peers import Peers
from .records import mail_records, masked
from .router import Router
from .status import Statuses

_is_name = lru_cache(2**16)(is_name)


class Commits:
    def __init__(
        self,
        actors: Mapping[str, Actor],
        turn: Turn,
        router: Router,
        surroundings: Surroundings,
        store: Store,
        transport: Transport,
        observer: Observer,
        options: Options,
    ) -> None:
        self.actors = actors
        self.turn = turn
        self._router = router
        self._store = store
        self._transport = transport
        self._observer = observer
        self._options = options
        self._tag = surroundings.tag or "first"
        self._rows = Rows(store.read)
        self._marks = Marks(store, self._tag, options.mailboxes)
        own_groups = {name: members for name, members in options.mailboxes.items() if is_group_address(name)}
        self._peers = Peers(own_groups, options.groups, options.known)
        self.outbox = Outbox(self._tag, self._rows, self._peers, self.refused, options.wants_receipts)
        self.outbox.asks_for_ever = not surroundings.clock.virtual
        self.intake = Intake(actors, self.outbox, self._peers, router, self.trace)
        self.statuses = Statuses(actors)
        self._history = History(is_mailed=not surroundings.simulated)
        self.said: list[Envelope] = []
        """The messages of the next commit."""
        self.leaving: dict[tuple[str, str], list[bytes]] = {}
        self._must_arrive: set[tuple[str, str]] = set()
        self._marks_to_leave: list[Publication] = []
        self._erased: dict[str, Changes] = {}
        self._came_or_went: dict[str, None] = {}
        """Created agents, of whom the directory hears with the next commit."""
        self._renewal: asyncio.TimerHandle | None = None
        self._is_synced = True
        self.is_open = True

    def admit(self, actor: Actor, saved: Saved) -> None:
        """Take up the mail of an actor that has joined the host. Raises UsageError if its state must not be used."""
        if "/" in actor.output.name:
            self._came_or_went[actor.output.name] = None
            return
        self._marks.admit(actor.output, saved, self._transport.marks)
        if saved:
            self.outbox.restore(actor.output, saved)
            self.intake.restore(actor, saved)
        self._router.restore(actor.output.name, saved)

    def announce(self, names: Collection[str]) -> None:
        """Call it once their start is committed."""
        restored, self._marks.restored = self._marks.restored, {}
        for mailbox, members in restored.items() if self.is_open else ():
            self.intake.forgetful.update(members)
            self._transport.publish([self._peers.end_of_backlog(mailbox)])
        for actor in self.actors.values() if restored else ():
            if home(actor.output.name) in self.intake.forgetful:
                _begin_new_life(actor, self._tag)
        self._transport.renew(names)

    def check_marks(self) -> None:
        """Raises UsageError if this host has been replaced."""
        self._marks.check(self._transport.marks)

    def forget(self, name: str) -> None:
        self.outbox.forget(name)
        self._history.forget(name)
        self.statuses.forget(name)

    def erase(self, actor: Actor) -> None:
        name = actor.output.name
        self.turn.unsaved.pop(actor.output, None)
        self._erased[name] = dict.fromkeys(self._store.load(name))
        self._came_or_went[name] = None

    def close(self) -> None:
        self.is_open = False
        self.outbox.close()

    def send_away(self, message: Envelope) -> None:
        sender, receiver = pair = home(message.sender), home(message.receiver)
        output, mail = self.actors[sender].output, self.leaving.get(pair)
        if not mail and not _is_name(receiver):
            self.refused(message, "unroutable", may_have_arrived=False)
        elif self._options.loses and not message.must_arrive and self._options.loses():
            output.event("lost", message, agent=message.receiver)
        else:
            if not mail or receiver in self.actors:
                self._router.went_far(output, receiver, message, is_for_this_host=receiver in self.actors)
                mail = self.leaving.setdefault(pair, [])
            mail.append(for_the_wire(message))
            if message.must_arrive:
                self._must_arrive.add(pair)

    def refused(self, message: Envelope, verdict: Verdict, may_have_arrived: bool) -> None:
        if not (sender := self.actors.get(FIPA if "@" in message.sender else message.sender)):
            return
        doubt = "; a copy sent earlier may have arrived" if may_have_arrived else ""
        if verdict == "full":
            self.trace(sender.bounce(message, full_mailbox(message.receiver) + doubt))
        else:
            self.trace(sender.bounce(message, no_mailbox(message.receiver, self._options.known) + doubt))
            sender.publisher.drop({message.receiver})

    def trace(self, message: Envelope) -> None:
        self.said.append(message)

    def commit(self, with_trace: bool) -> None:
        """Call it between two turns, when no mail is left to hand out. Raises AgentFailed."""
        turn = self.turn
        if with_trace:
            self._history.note(turn.unsaved)
            turn.events += self._history.take(turn.now() if turn.busy_since is None else turn.busy_since)
        acknowledges = with_trace or self.intake.holds_many
        self.save(sync=True, is_noted=with_trace, marks=acknowledges)
        tags, receipts = self.intake.take_acknowledgements() if acknowledges else ([], {})
        publications = self.outbox.take_publications(with_trace, receipts, self._transport.messages_per_body)
        if self._came_or_went:  # before the mail, so that a `find` already gives the right answer
            names, self._came_or_went = self._came_or_went, {}
            self._transport.renew(names)
        if publications or self._marks_to_leave:
            marks, self._marks_to_leave = self._marks_to_leave, []
            self._transport.publish(marks + publications)
        if tags:
            self._transport.acknowledge(tags)
        turn.is_urgent = False
        turn.committed.set()
        turn.committed.clear()
        if turn.new_leases and self._renewal is None:
            self._renewal = turn.loop.call_later(RENEWAL, self._renew)

    def save(self, sync: bool, is_noted: bool = False, marks: bool = False) -> None:
        turn = self.turn
        if not is_noted:
            self._history.note(turn.unsaved)
        for pair, mail in self.leaving.items():
            output = self.actors[pair[0]].output
            self.outbox.add(output, pair[1], mail, self._transport.messages_per_body, pair in self._must_arrive)
        self.leaving = {}
        self._must_arrive.clear()
        messages, events = self._take_records()
        if self._options.mails_trace:
            mail_records(self.outbox, self.actors, messages, events)
        self._rows.save_new()
        self._marks.note(turn.unsaved)
        if marks:
            self._marks_to_leave = self._marks.advance(self.actors)
        changes = {output.name: new for output in turn.unsaved if (new := output.take_changes())}
        turn.unsaved = {}
        while self._erased:
            name, gone = self._erased.popitem()
            changes[name] = {**gone, **changes.get(name, {})}  # the name may have been given again
        if changes or (sync and not self._is_synced):
            self._store.commit(changes, sync)
            self._is_synced = sync
        if messages or events:
            self._observer.record(messages, events)

    def _take_records(self) -> tuple[list[Envelope], list[Event]]:
        messages, events = self.said, self.turn.events
        self.said, self.turn.events = [], []
        if self._options.shows_status:
            events += self.statuses.take(messages, self.turn.unsaved)
        return masked(messages, events)

    def _renew(self) -> None:
        names, self.turn.new_leases = self.turn.new_leases, {}
        self._renewal = None
        if self.is_open:
            self._transport.renew([name for name in names if name in self.actors])


def _begin_new_life(actor: Actor, tag: str) -> None:
    """The subscribers that it knows get its values at once. The directory tells the others to subscribe again."""
    output = actor.output
    actor.memory = tag
    output.save("memory", tag.encode())
    output.save(RESTORED, None)
    actor.publisher.publish(output.variables.blueprint.public)
    if output.name != DIRECTORY:
        reason = "it began a new life from a state that was put back or reset, and has forgotten what it did since"
        output.event("restored", reason=reason)
        output.log.warning("%s", reason)
