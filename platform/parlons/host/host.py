"""The host. In each round it hands its actors their mail. When something must leave, it first commits them all.

Mail between its own actors is handled at once, since a crash takes the sender and the receiver back together.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from parlons.actor.actor import Actor, Surroundings
from parlons.actor.turn import MOST_LOAD, OVERHEAD, Turn
from parlons.actor.work import make_task
from parlons.agent import Agent
from parlons.errors import AgentFailed
from parlons.ports import MAILBOX_BYTES, Observer, Saved, Store, Transport
from parlons_protocols.envelope import Envelope

from .commit import Commits
from .family import Family
from .listener import Listener
from .options import Options
from .router import Router

TICK = 0.05
"""How long what no one waits for may stay uncommitted."""
MAX_TRIES = 3
"""How often a message may kill its receiver before it is set aside."""
_BEGINNING_AT_ONCE = 20
_MAIL_AT_ONCE = 100
"""The tasks that so many messages wake then run, while all they need is still in the processor's cache."""


__all__ = ["TICK", "Host", "Options"]


class Host:
    def __init__(
        self, surroundings: Surroundings, store: Store, transport: Transport, observer: Observer, options: Options
    ) -> None:
        self._surroundings = surroundings
        self._store = store
        self._options = options
        self.actors: dict[str, Actor] = {}
        self.longest_round = 0.0
        """In seconds, since whoever reads it last set it to 0."""
        self.turn = Turn(surroundings.clock.now, self._round if surroundings.clock.virtual else self._timed_round)
        self.turn.loop.set_task_factory(make_task)
        self.router = Router(options.keeps_mail)
        self._commits = Commits(self.actors, self.turn, self.router, surroundings, store, transport, observer, options)
        self.outbox = self._commits.outbox
        self.intake = self._commits.intake
        self.family = Family(self, store, surroundings, options.kinds)
        self._newcomers: deque[Actor] = deque()
        self._crowded: str | None = None
        """One whose neighbours send faster than it takes their mail."""
        self._suspect_of: str | None = None
        self._wary_for = 0
        """So many of the next local messages are suspects: more than a crash can undo, its cause among them."""
        self._left_in_wave = 0
        """So many more messages are handed out, a part in each round, before the next commit is considered."""
        self._described: set[type[Agent]] = set()
        self._tick: asyncio.TimerHandle | None = None
        self.is_alive = True
        self.listener = Listener(self._commits, self._abort)
        transport.listen(self.listener)

    # Its actors

    def add(self, agents: Mapping[str, Agent]) -> None:
        """Start them from what they had saved. Raises ScenarioError if that does not fit their code."""
        for name, agent in agents.items():
            self.start(name, agent, self._store.load(name), self._surroundings)
        self._begin_newcomers()
        self.commit()  # this life counts, even if its first message ends it
        self._commits.announce(agents)

    def start(self, name: str, agent: Agent, saved: Saved, surroundings: Surroundings) -> None:
        """Start one, and those that it had created."""
        agent.name = name
        actor = Actor(name, agent, self.turn, saved, surroundings)
        self.actors[name] = agent._parlons = actor
        actor.family = self.family
        self._commits.admit(actor, saved)
        if actor.may_have_crashed:
            self._wary_for = 2 * MOST_LOAD // OVERHEAD
        actor.start(saved)
        self._newcomers.append(actor)
        if type(agent) not in self._described:
            self._described.add(type(agent))
            actor.output.event("description", type=agent._blueprint.name, description=agent._blueprint.description)
        if saved:
            self.family.restore(name, saved)

    def _begin_newcomers(self) -> None:
        """A crowd begins a part in each round, so that the first are done with their tasks before the last have any."""
        for _ in range(min(len(self._newcomers), _BEGINNING_AT_ONCE)):
            self._newcomers.popleft().begin_own_work()

    def remove(self, name: str) -> None:
        """Commit, and then end it and those that it created as a crash would. Their state waits for another host."""
        self.commit()
        for member in self.family.members(name):
            self._let_go(member)

    def erase(self, name: str) -> None:
        """End a created one for good. The next commit deletes its state."""
        self._commits.erase(self._let_go(name))

    def _let_go(self, name: str) -> Actor:
        actor = self.actors.pop(name)
        actor.kill()
        self.family.forget(name)
        self._commits.forget(name)
        self.turn.with_mail.pop(name, None)
        return actor

    def crash(self) -> None:
        """What was not committed never happened, and no hook runs."""
        self.is_alive = False
        self._commits.close()
        self.family.close()
        for actor in self.actors.values():
            actor.kill()

    @property
    def backlog(self) -> int:
        """Messages that are on their way and that its actors could handle now."""
        waiting = sum(len(self.actors[name].inbox.waiting) for name in list(self.turn.with_mail))
        return len(self.turn.mail) + len(self._newcomers) + waiting

    # Rounds

    def _timed_round(self) -> None:
        began = time.perf_counter()
        self._round()
        self.longest_round = max(self.longest_round, time.perf_counter() - began)

    def _round(self) -> None:
        turn = self.turn
        if not self.is_alive:
            return
        turn.round += 1
        try:
            if turn.changer:
                turn.next()
            if turn.with_mail:
                self._hand_out_waiting()
            self._hand_out_new()
            if self._newcomers:
                self._begin_newcomers()
            may_be_due = turn.load > MOST_LOAD / 2 or turn.is_urgent or self._commits.leaving or turn.held_back
            if may_be_due and not self._left_in_wave:
                self._commit_if_due()
        except Exception as error:
            self._abort(error)
            return
        if self._tick is None:
            self._tick = turn.loop.call_later(TICK, self._on_tick)
            turn.busy_since = turn.now()
        turn.is_due = False
        if turn.mail or turn.with_mail or turn.is_urgent or self._newcomers:
            turn.wake()

    def _hand_out_new(self) -> None:
        # Every message passes here, so the loop looks up nothing twice.
        turn, mail, actors, far = self.turn, self.turn.mail, self.actors, self.router.far
        until = not self._surroundings.clock.virtual and turn.loop.time() + TICK
        left = self._left_in_wave or 2 * len(mail)  # an answer is in the same wave, but an endless exchange is not
        pause_at = left - _MAIL_AT_ONCE if left > _MAIL_AT_ONCE else 0
        while mail and left > pause_at:
            left -= 1
            self._commits.said.append(message := mail.popleft())
            actor = actors.get(message.receiver)
            if actor is None or (far and self.router.goes_far(message)):
                self._commits.send_away(message)
            elif actor.inbox.waiting or self._wary_for or not actor.take(message):
                self._keep_for(actor, message)
            elif turn.changer:
                turn.next()
            if until and turn.loop.time() > until:
                left = 0
        self._left_in_wave = left if mail else 0

    def _hand_out_waiting(self) -> None:
        turn, until = self.turn, self.turn.loop.time() + TICK
        for name in list(turn.with_mail):
            if turn.loop.time() > until:  # those that were not reached stay first in line
                return
            del turn.with_mail[name]
            actor = self.actors[name]
            inbox = actor.inbox
            while inbox.waiting and actor.is_open and turn.loop.time() <= until:
                number = inbox.oldest()
                if number < inbox.suspect_below and actor.output.busy_in != turn.round:
                    self._take_suspect(actor, number)
                elif actor.take(inbox.waiting[number]):
                    inbox.remove(number)
                    turn.next()
                else:
                    break
            if not actor.is_open:
                actor.take_replies()
            elif inbox.waiting:
                actor.output.look_at_inbox()

    def _take_suspect(self, actor: Actor, number: int) -> None:
        """A message that waited through a crash is noted first, so that another crash counts against it."""
        message, output = actor.inbox.waiting[number], actor.output
        tries = actor.tries.pop(message.id, 0)
        if tries < MAX_TRIES:
            output.save("suspect", message.id.encode())
            output.save("tries", tries + 1)
            self._save()
            self._suspect_of = output.name
            if actor.take(message):  # a failure that the save brought may have woken a task, which goes first
                actor.inbox.remove(number)
        else:
            reason = f"{output.name} died {MAX_TRIES} times while it handled this message, which was set aside"
            self.intake.set_aside(actor, message, reason)
            actor.inbox.remove(number)
        output.save("suspect", None)
        self._save()
        self._suspect_of = None

    def _keep_for(self, actor: Actor, message: Envelope) -> None:
        waiting, size = len(actor.inbox.waiting), actor.inbox.size
        if (waiting >= self._options.mailbox_limit or size > MAILBOX_BYTES) and not message.must_arrive:
            self._commits.refused(message, "full", may_have_arrived=False)
            return
        if waiting * OVERHEAD + size > MOST_LOAD:
            self._crowded = message.receiver
        actor.inbox.add(message)
        if self._wary_for:
            self._wary_for -= 1
            actor.inbox.suspect_all()

    # Commits

    def _commit_if_due(self) -> None:
        turn = self.turn
        if self._crowded not in turn.with_mail:
            self._crowded = None
        is_blocked = self._crowded or self.outbox.is_full
        if turn.load > MOST_LOAD / 2 and not is_blocked:
            self._commit(with_trace=True)
        elif turn.is_urgent or (self._commits.leaving and not turn.with_mail):  # more answers may share the commit
            self._commit(with_trace=self.outbox.is_full)
        if turn.load <= MOST_LOAD:
            turn.let_senders_go()

    def _on_tick(self) -> None:
        self._tick = None
        self.commit()
        self.turn.busy_since = None
        if self._commits.statuses.active and not self._surroundings.clock.virtual and self.is_alive:
            self.turn.wake()

    def commit(self) -> None:
        """Between two turns: save all that has happened, and let it out."""
        try:
            if self.is_alive:
                self._commit(with_trace=True)
        except Exception as error:
            self._abort(error)

    def _commit(self, with_trace: bool) -> None:
        turn = self.turn
        self._put_mail_away()
        self._commits.commit(with_trace)
        turn.load = math.inf if self._crowded or self.outbox.is_full else 0
        if turn.held_back and not turn.load:
            turn.wake()

    def _save(self) -> None:
        """So that it outlasts a crash. Nothing gets out yet."""
        self._put_mail_away()
        self._commits.save(sync=False)

    def _put_mail_away(self) -> None:
        turn = self.turn
        turn.next()
        while turn.mail:
            self._commits.said.append(message := turn.mail.popleft())
            actor = self.actors.get(message.receiver)
            if actor is None or self.router.goes_far(message):
                self._commits.send_away(message)
            else:
                self._keep_for(actor, message)

    def _abort(self, error: Exception) -> None:
        """A commit failed, so nothing since the last one may get out."""
        self.crash()
        if self._suspect_of:  # the disk is at fault, and not the message
            with suppress(AgentFailed):
                self._store.commit({self._suspect_of: {"suspect": None}}, sync=False)
        self._options.on_error(error)
