"""A commit's trace records, on their way out of the host."""

from collections import defaultdict
from collections.abc import Mapping

from parlons.actor.actor import MAX_RECORD_BYTES, Actor
from parlons.ports import TRACE, Event
from parlons.values.masking import knows_secrets, mask_event, mask_json
from parlons_protocols import home
from parlons_protocols.envelope import Envelope, to_bytes

from .outbox import Outbox

_PER_BODY = 5000


def masked(messages: list[Envelope], events: list[Event]) -> tuple[list[Envelope], list[Event]]:
    """Only users' fields are masked, so that a short secret cannot garble a name."""
    if knows_secrets():
        messages = [it.__replace__(content=mask_json(it.content), tags=mask_json(it.tags)) for it in messages]
        events = [mask_event(it) for it in events]
    return messages, events


def mail_records(outbox: Outbox, actors: Mapping[str, Actor], messages: list[Envelope], events: list[Event]) -> None:
    """Each goes to the recorder under the name of the agent that said it, or else of the one that heard it."""
    by_author: dict[str, list[bytes]] = defaultdict(list)
    for event in events:
        author = home(event.agent)
        if author not in actors:  # a simulated loss
            continue
        if len(event.detail) <= MAX_RECORD_BYTES + 1000:
            by_author[author].append(to_bytes(event))
        else:
            actors[author].output.log.error("a trace record is left out: it has over %d bytes", MAX_RECORD_BYTES)
    for message in messages:
        if (author := home(message.sender)) not in actors:
            author = home(message.receiver)
        by_author[author].append(to_bytes(message))
    for author, records in by_author.items():
        outbox.add(actors[author].output, TRACE, records, _PER_BODY, must_arrive=True)
