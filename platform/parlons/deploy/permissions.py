"""An account's rights, as the patterns in which the broker takes them."""

import re
from collections import defaultdict
from collections.abc import Collection

from parlons.transports.rabbit.topology import VISITOR_DIGITS, Topology
from parlons_protocols import DIRECTORY

_NOTHING = "^$"


def permissions(topology: Topology, user: str, agents: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """What the account may do with queues and exchanges, and which routing keys it may use."""
    exchange, trace, aside = map(re.escape, (topology.exchange, topology.trace, topology.aside))
    visitors = f"{topology.visitor_stem(user)}[0-9a-f]{{{VISITOR_DIGITS}}}"
    names = any_of(agents) if agents else visitors
    mailboxes = re.escape(topology.mailbox_prefix) + names
    topics = {"exchange": topology.exchange, "write": rf"^{names}\.", "read": _NOTHING}
    if agents:
        read = _exactly(mailboxes, trace) if DIRECTORY in agents else _exactly(mailboxes)
        return {"configure": _NOTHING, "write": _exactly(exchange), "read": read}, topics
    # A visitor makes its own mailbox. Binding it counts as writing to it and as reading the exchange.
    rights = {
        "configure": _exactly(mailboxes),
        "write": _exactly(exchange, mailboxes),
        "read": _exactly(exchange, mailboxes, aside),
    }
    return rights, topics | {"read": _exactly(re.escape(topology.binding("")) + names)}


def _exactly(*patterns: str) -> str:
    return f"^(?:{'|'.join(patterns)})$"


def any_of(names: Collection[str]) -> str:
    """A pattern for exactly these identifiers, with their common parts written once.

    The broker compiles it again and again as it checks routing keys, and refuses a long one, so
    `home_1` to `home_5000` must not be spelt out.
    """
    rests = defaultdict(list)
    for name in sorted(filter(None, names)):
        rests[name[0]].append(name[1:])
    choices = []
    firsts: dict[str, str] = defaultdict(str)
    for first, rest in rests.items():
        if first.isascii():
            firsts[any_of(rest)] += first
        else:
            # The broker matches bytes, so a longer character cannot stand in a class.
            choices.append(first + any_of(rest))
    choices += [(f"[{first}]" if len(first) > 1 else first) + rest for rest, first in firsts.items()]
    if choices and "" in names:
        choices.append("")
    return f"(?:{'|'.join(choices)})" if len(choices) > 1 else "".join(choices)
