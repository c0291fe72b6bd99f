"""A recorder for hosts that can fail. It takes their records as a real one does, and gives its receipts."""

from collections.abc import Callable

from parlons.host.peers import receipts_alone
from parlons.ports import TRACE, Arrival
from parlons.trace.bodies import Bodies
from parlons.transports.memory import Link, Wire
from parlons_protocols import DIRECTORY
from parlons_protocols.envelope import Envelope
from parlons_protocols.wire import Lease


class Recorder(Link):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self._bodies = Bodies({})
        self.on_message: Callable[[Envelope], object] = lambda message: None
        self.listen(self)
        wire.attach([TRACE], self)

    def arrived(self, arrival: Arrival) -> None:
        for record in self._bodies.take(arrival.sender, arrival.body, lambda message: False):
            if isinstance(record, Envelope):
                self.on_message(record)
        for to, receipts in self._bodies.take_receipts().items():
            self.publish(receipts_alone(DIRECTORY, to, receipts))
        self.acknowledge([arrival.tag])

    def reconnected(self, mail_was_lost: bool) -> None:
        """It is never cut off."""

    def saw_marks(self) -> None:
        """It leaves none."""

    def lease(self, name: str) -> Lease:
        return Lease()
