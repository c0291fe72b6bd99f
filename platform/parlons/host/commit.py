"""Save, then send. All that a host's actors have left is saved in one transaction, and only then let out."""

import asyncio
from collections.abc import Collection, Mapping

from parlons.actor.actor import Actor, Surroundings
from parlons.actor.turn import Turn
from parlons.ports import RENEWAL, Event, Observer, Saved, Store, Transport, Verdict, full_mailbox, no_mailbox
from parlons_protocols import is_name
from parlons_protocols.envelope import Envelope, for_the_wire

from .history import History
from .intake import Intake
from .options import Options
from .outbox import Outbox
from .records import mail_records, masked
from .router import Router
from .status import Statuses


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
        self.outbox = Outbox(surroundings.tag or "first", self.refused)
        self.intake = Intake(self.outbox, router, self.trace)
        self.statuses = Statuses(actors)
        self._history = History(is_mailed=not surroundings.simulated)
        self.said: list[Envelope] = []
        """The messages of the next commit."""
        self.leaving: dict[tuple[str, str], list[bytes]] = {}
        self._renewal: asyncio.TimerHandle | None = None
        self._is_synced = True
        self.is_open = True

    def admit(self, actor: Actor, saved: Saved) -> None:
        """Take up the mail of an actor that has joined the host."""
        if saved:
            self.outbox.restore(actor.output, saved)
            self.intake.restore(actor.output.name, saved)
        self._router.restore(actor.output.name, saved)

    def announce(self, names: Collection[str]) -> None:
        """Call it once their start is committed."""
        self._transport.renew(names)

    def forget(self, name: str) -> None:
        self.outbox.forget(name)
        self._history.forget(name)

    def close(self) -> None:
        self.is_open = False

    def send_away(self, message: Envelope) -> None:
        sender = self.actors[message.sender].output
        if not is_name(message.receiver):
            self.refused(message, "unroutable", may_have_arrived=False)
        elif self._options.loses and self._options.loses():
            sender.event("lost", message, agent=message.receiver)
        else:
            self._router.went_far(sender, message, is_for_this_host=message.receiver in self.actors)
            self.leaving.setdefault((message.sender, message.receiver), []).append(for_the_wire(message))

    def refused(self, message: Envelope, verdict: Verdict, may_have_arrived: bool) -> None:
        sender = self.actors[message.sender]
        if verdict == "full":
            doubt = "; a copy sent earlier may have arrived" if may_have_arrived else ""
            self.trace(sender.bounce(message, full_mailbox(message.receiver) + doubt))
        else:
            self.trace(sender.bounce(message, no_mailbox(message.receiver, self._options.known)))
            sender.publisher.drop({message.receiver})

    def trace(self, message: Envelope) -> None:
        self.said.append(message)

    def commit(self, with_trace: bool) -> None:
        """Call it between two turns, when no mail is left to hand out. Raises AgentFailed."""
        turn = self.turn
        if with_trace:
            self._history.note(turn.unsaved)
            turn.events += self._history.take(turn.now() if turn.busy_since is None else turn.busy_since)
        self.save(sync=True, is_noted=with_trace)
        if publications := self.outbox.take_publications(with_trace):
            self._transport.publish(publications)
        if (with_trace or turn.is_urgent) and (tags := self.intake.take_acknowledgements()):
            self._transport.acknowledge(tags)
        turn.is_urgent = False
        turn.committed.set()
        turn.committed.clear()
        if turn.new_leases and self._renewal is None:
            self._renewal = turn.loop.call_later(RENEWAL, self._renew)

    def save(self, sync: bool, is_noted: bool = False) -> None:
        turn = self.turn
        if not is_noted:
            self._history.note(turn.unsaved)
        for (sender, receiver), mail in self.leaving.items():
            self.outbox.add(self.actors[sender].output, receiver, mail, self._transport.messages_per_body)
        self.leaving = {}
        messages, events = self._take_records()
        if self._options.mails_trace:
            mail_records(self.outbox, self.actors, messages, events)
        changes = {output.name: new for output in turn.unsaved if (new := output.take_changes())}
        turn.unsaved = {}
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
