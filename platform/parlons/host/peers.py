"""What a host knows of the others, and the bodies in which its parts and receipts therefore travel.

None of it is needed for mail to arrive. Mail to one of whom nothing is known is plain, as `docs/wire.md` has it, and
what only a Parlons host would read rides in a note beside the body.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec import Raw

from parlons.ports import TRACE, Publication, Verdict
from parlons_protocols import DIRECTORY, VISITOR_PREFIX
from parlons_protocols.bundles import Bundle, Part, Receipt, encode_bundle
from parlons_protocols.groups import is_group_address
from parlons_protocols.wire import BATCH_BYTES, TRACE_VERSION, VERSION, numbered_body

_BODY_COSTS = 4096
"""One more body costs the broker about as much as this many bytes."""
_MOST_RECEIPTS = 2000
_MOST_VISITORS = 10_000

Outgoing = tuple[Part, bytes, int, Any]
"""A part, its messages, up to which number the broker has all for that receiver, and what its verdict is about."""
OnVerdict = Callable[[str, list[Any], Verdict], None]
"""Gets the name or address to which a body went, and what its verdict is about."""


class _Load(NamedTuple):
    parts: list[Outgoing]
    receipts: list[Receipt]


class Peers:
    def __init__(
        self, own: Mapping[str, Sequence[str]], others: Mapping[str, Sequence[str]], known: Collection[str]
    ) -> None:
        """`own` and `others` give the members of groups, by address. `known` are names that are taken for Parlons'."""
        self._known = known
        self._signs = {name: address for address, names in own.items() for name in names}
        self._members = {address: Raw(encode_bundle(names)) for address, names in own.items()}
        self._address = {name: address for address, names in others.items() for name in names}
        self._groups = set(others)
        self._visitors: deque[str] = deque()
        self.heard = {DIRECTORY}
        """Those that have shown themselves to be Parlons agents."""

    def gives_receipts(self, name: str) -> bool:
        return name in self.heard or name in self._known or name.startswith(VISITOR_PREFIX)

    def takes_bundles(self, name: str) -> bool:
        return name in self.heard or name in self._address or name == TRACE

    def has_own_mailbox(self, name: str) -> bool:
        return not is_group_address(self._signs.get(name, ""))

    def learn(self, signer: str, speakers: Collection[str]) -> None:
        if signer.startswith(VISITOR_PREFIX) and signer not in self.heard:  # each has a new name
            self._visitors.append(signer)
            if len(self._visitors) > _MOST_VISITORS:
                self.heard.discard(self._visitors.popleft())
        if not is_group_address(signer):
            self.heard.add(signer)
        elif signer not in self._groups:
            self._groups.add(signer)
            self._address.update(dict.fromkeys(speakers, signer))
            self.heard.update(speakers)

    def forget_group(self, address: str) -> None:
        """The broker knows no such address, so its members are written to one by one."""
        if address in self._groups:
            self._groups.remove(address)
            self._address = {name: it for name, it in self._address.items() if it != address}

    def end_of_backlog(self, mailbox: str) -> Publication:
        """An empty bundle from one of its own mailboxes to itself."""
        bundle = Bundle(VERSION, [], [])
        bundle.members = self._members.get(mailbox, bundle.members)
        return Publication(mailbox, mailbox, encode_bundle(bundle), lambda verdict: None)

    def pack(
        self, parts: Iterable[Outgoing], receipts: Mapping[str, list[Receipt]], per_body: int, on_verdict: OnVerdict
    ) -> list[Publication]:
        """`receipts` are by the name or address under which their mail came."""
        publications = []
        loads: dict[tuple[str, str], _Load] = defaultdict(lambda: _Load([], []))
        signs, addresses, heard = self._signs, self._address, self.heard
        for outgoing in parts:
            sender, receiver = outgoing[0].sender, outgoing[0].receiver
            if receiver in addresses or receiver in heard or receiver == TRACE:
                loads[signs.get(sender, sender), addresses.get(receiver, receiver)].parts.append(outgoing)
            else:
                publications.append(_plain(outgoing, on_verdict))
        for to, some in receipts.items():
            for receipt in some:
                loads[signs.get(receipt.receiver, receipt.receiver), to].receipts.append(receipt)
        for (signer, to), load in loads.items():
            for name, share in self._by_signer(signer, load):
                publications += self._bundles(name, to, share, per_body, on_verdict)
        return publications

    def _by_signer(self, signer: str, load: _Load) -> Iterable[tuple[str, _Load]]:
        """Under its address a group must list its members, which pays only if enough of them speak."""
        if not is_group_address(signer):
            return [(signer, load)]
        speaking = {it[0].sender for it in load.parts} | {it.receiver for it in load.receipts}
        if len(self._members[signer]) <= _BODY_COSTS * (len(speaking) - 1):
            return [(signer, load)]
        shares = {name: _Load([], []) for name in sorted(speaking)}
        for outgoing in load.parts:
            shares[outgoing[0].sender].parts.append(outgoing)
        for receipt in load.receipts:
            shares[receipt.receiver].receipts.append(receipt)
        return shares.items()

    def _bundles(self, signer: str, to: str, load: _Load, per_body: int, on_verdict: OnVerdict) -> list[Publication]:
        members = self._members[signer] if is_group_address(signer) else Raw()
        version = TRACE_VERSION if to == TRACE else VERSION
        receipts, publications = load.receipts, []
        for batch in _batches(load.parts, per_body):
            messages = [Raw(it[1]) for it in batch if it[1]]
            bundle = Bundle(version, [it[0] for it in batch], messages, receipts[:_MOST_RECEIPTS])
            bundle.members = members or bundle.members
            judged = partial(on_verdict, to, [it[3] for it in batch])
            publications.append(Publication(signer, to, encode_bundle(bundle), judged))
            receipts = receipts[_MOST_RECEIPTS:]
        return publications + receipts_alone(signer, to, receipts, members)


def receipts_alone(signer: str, to: str, receipts: list[Receipt], members: Raw | None = None) -> list[Publication]:
    """They are fleeting: a sender that misses one asks again."""
    publications = []
    for start in range(0, len(receipts), _MOST_RECEIPTS):
        bundle = Bundle(VERSION, [], [], receipts[start : start + _MOST_RECEIPTS])
        bundle.members = members or bundle.members
        publications.append(Publication(signer, to, encode_bundle(bundle), None))
    return publications


def _plain(outgoing: Outgoing, on_verdict: OnVerdict) -> Publication:
    part, data, settled, about = outgoing
    body = numbered_body(part.stream, part.first, settled, data)
    judged = partial(on_verdict, part.receiver, [about])
    return Publication(part.sender, part.receiver, body, judged, encode_bundle([part.after, part.attempt]))


def _batches(parts: list[Outgoing], most: int) -> Iterable[list[Outgoing]]:
    batch: list[Outgoing] = []
    size = count = 0
    for outgoing in parts:
        size += len(outgoing[1])
        count += outgoing[0].count or 1
        if batch and (size > 2 * BATCH_BYTES or count > most):
            yield batch
            batch, size, count = [], len(outgoing[1]), outgoing[0].count
        batch.append(outgoing)
    if batch:
        yield batch
