"""An account's rights, as the patterns in which the broker takes them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from parlons.transports.rabbit.topology import LONGEST_PATTERN, VISITOR_DIGITS, Topology
from parlons_protocols import DIRECTORY

_NOTHING = "^$"


@dataclass(frozen=True)
class Permissions:
    rights: dict[str, str]
    """What the account may do with queues and exchanges."""
    topics: dict[str, dict[str, str]]
    """Which routing keys it may use on each exchange."""

    @property
    def fit(self) -> bool:
        """Whether a current RabbitMQ takes them."""
        patterns = [pattern for table in (self.rights, *self.topics.values()) for pattern in table.values()]
        return all(len(pattern.encode()) <= LONGEST_PATTERN for pattern in patterns)


def for_agents(topology: Topology, agents: Collection[str], shared: Mapping[str, Collection[str]]) -> Permissions:
    """`shared` has the members of each group that shares a mailbox. Only an account that has them all gets it."""
    groups = {address: members for address, members in shared.items() if set(agents).issuperset(members)}
    names = any_of({*agents, *groups}.difference(*shared.values()))
    read = [rf"{topology.system}\.(?:agent|life|lock)\.{names}"]
    read += [re.escape(topology.trace)] if DIRECTORY in agents else []
    write = [re.escape(topology.exchange)]
    write += [rf"{re.escape(topology.from_prefix)}{any_of(groups)}\.\d+"] if groups else []
    senders = defaultdict(list)
    for members in groups.values():
        for name, exchange in topology.exchanges_of(members).items():
            senders[exchange].append(name)
    patterns = {topology.exchange: names} | {exchange: f"(?:{'|'.join(each)})" for exchange, each in senders.items()}
    return Permissions(
        {"configure": _NOTHING, "write": _exactly(*write), "read": _exactly(*read)},
        {exchange: {"write": rf"^{pattern}\.", "read": _NOTHING} for exchange, pattern in patterns.items()},
    )


def for_a_visitor(topology: Topology, user: str) -> Permissions:
    """It makes its own mailbox. Binding that counts as writing to it and as reading the exchange."""
    exchange, aside = re.escape(topology.exchange), re.escape(topology.aside)
    names = f"{topology.visitor_stem(user)}[0-9a-f]{{{VISITOR_DIGITS}}}"
    mailboxes = re.escape(topology.mailbox_prefix) + names
    rights = {
        "configure": _exactly(mailboxes),
        "write": _exactly(exchange, mailboxes),
        "read": _exactly(exchange, mailboxes, aside),
    }
    topics = {"write": rf"^{names}\.", "read": _exactly(re.escape(topology.binding("")) + names)}
    return Permissions(rights, {topology.exchange: topics})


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
