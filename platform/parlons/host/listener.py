"""What the transport tells a host."""

from collections.abc import Callable

from parlons.actor.actor import Actor
from parlons.actor.subscriptions import subscribe_again
from parlons.errors import UsageError
from parlons.ports import Arrival
from parlons_protocols import home
from parlons_protocols.groups import is_group_address
from parlons_protocols.wire import Lease

from .commit import Commits


class Listener:
    def __init__(self, commits: Commits, abort: Callable[[Exception], None]) -> None:
        self._commits = commits
        self._actors = commits.actors
        self._abort = abort

    def arrived(self, arrival: Arrival) -> None:
        if self._commits.is_open and (actor := self._actors.get(arrival.receiver) or self._any_actor(arrival)):
            try:
                self._commits.intake.receive(actor, arrival)
            except Exception as error:
                self._abort(error)

    def _any_actor(self, arrival: Arrival) -> Actor | None:
        return next(iter(self._actors.values()), None) if is_group_address(arrival.receiver) else None

    def saw_marks(self) -> None:
        try:
            if self._commits.is_open:
                self._commits.check_marks()
        except UsageError as error:
            self._abort(error)

    def reconnected(self, mail_was_lost: bool) -> None:
        self.saw_marks()
        self._commits.intake.unacknowledged.clear()
        self._commits.intake.forgetful.clear()
        self._commits.outbox.reconnected()
        for actor in self._actors.values() if mail_was_lost else ():  # publishers drop a subscriber with no mailbox
            subscribe_again(actor.conversations)
        self._commits.turn.hurry()

    def lease(self, name: str) -> Lease:
        if not (actor := self._actors.get(name)):
            return Lease(retired=True)
        description = actor.output.variables.blueprint.description
        memory = self._actors[home(name)].memory  # their states are lost together
        return Lease(description=description, memory=memory, watches=sorted(actor.watches()))
