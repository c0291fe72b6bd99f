"""Keys. Of the calls that a sender makes with one key, the first acts, and the others get its answer.

Each is saved under "key:SENDER:KEY", in the commit that holds what its action did.
"""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Raw, Struct

from parlons.ports import Saved
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.contents import KEYS_KEPT_FOR
from parlons_protocols.encoding import decode, encode_field
from parlons_protocols.envelope import NO_CONTENT, Envelope, to_bytes

from .turn import Output, problem

MAX_KEY = 200
MOST_KEYS = 1_000_000
MOST_BYTES = 256 * 2**20
"""Past these limits new keys are turned away, since forgetting an old one early could let its action run twice."""


class _Record(Struct, array_like=True):
    call: str
    """A digest of the action and its arguments."""
    has_agreed: bool = False
    repeats: tuple[Envelope, ...] = ()
    """The calls that came while the first ran."""
    answered_at: float = 0.0
    performative: str = ""
    content: Raw = NO_CONTENT


_read = msgspec.json.Decoder(_Record).decode


class Keys:
    __slots__ = ("_answered", "_bytes", "_output", "_running")

    def __init__(self, output: Output) -> None:
        self._output = output
        self._running: dict[str, _Record] = {}
        self._answered: OrderedDict[str, bytes] = OrderedDict()
        """As they are saved, the oldest first."""
        self._bytes = 0

    def claim(self, message: Envelope, call: dict[str, Any]) -> "Claim | None":
        """The right to act. Without it, the message has had its answer, or will get the first one's."""
        self._forget_old()
        name, output = saved_name(message.sender, call["key"]), self._output
        digest = hashlib.sha256(json.dumps([call["action"], call["args"]], sort_keys=True).encode()).hexdigest()[:32]
        record = _read(self._answered[name]) if name in self._answered else self._running.get(name)
        if record and record.call != digest:
            output.complain(message, "refuse", "key", f"the key {call['key']!r} was used with other arguments")
        elif record and record.performative:
            answer_call(output, message, False, record.performative, decode(record.content))
        elif record:
            self._join(name, record, message)
        elif len(self._answered) >= MOST_KEYS or self._bytes > MOST_BYTES:
            reason = f"it already keeps {MOST_KEYS:,} keys or {MOST_BYTES // 2**20} MiB of their answers"
            output.complain(message, "failure", "busy", reason)
        else:
            self._keep_running(name, _Record(digest))
            return Claim(self, name)
        return None

    def _join(self, name: str, record: _Record, message: Envelope) -> None:
        if record.has_agreed:
            self._output.insist(message, "agree", None)
        record.repeats = (*self._still_waiting(record), message.__replace__(content=NO_CONTENT))
        self._keep_running(name, record)

    def _still_waiting(self, record: _Record) -> list[Envelope]:
        now = self._output.turn.now()
        return [it for it in record.repeats if it.reply_by is None or it.reply_by > now]

    def _keep_running(self, name: str, record: _Record) -> None:
        self._running[name] = record
        self._output.save(name, to_bytes(record))

    def _conclude(self, name: str, performative: str, content: Any) -> None:
        if performative == "confirm":
            performative, content = "failure", problem("cancelled", "it was cancelled")
        data = encode_field(content)
        record, output = self._running.pop(name), self._output
        for repeat in self._still_waiting(record):
            answer_call(output, repeat, record.has_agreed, performative, content)
        answered = _Record(record.call, answered_at=output.turn.now(), performative=performative, content=data)
        self._answered[name] = saved = to_bytes(answered)
        self._bytes += len(saved)
        output.save(name, saved)

    def _forget_old(self) -> None:
        horizon = self._output.turn.now() - KEYS_KEPT_FOR
        while self._answered and _read(next(iter(self._answered.values()))).answered_at < horizon:
            name, saved = self._answered.popitem(last=False)
            self._bytes -= len(saved)
            self._output.save(name, None)

    def restore(self, saved: Saved, going_on: Collection[str]) -> None:
        """`going_on` are the names of the claims whose work has outlasted the last life."""
        records = {name: _read(data) for name, data in saved.items() if name.startswith("key:")}
        for name in sorted(records, key=lambda name: records[name].answered_at):
            if records[name].performative:
                self._answered[name] = saved[name]
                self._bytes += len(saved[name])
            else:
                self._running[name] = records[name]
        news = problem("interrupted", f"it was interrupted by a crash of {self._output.name}, and is not run again")
        for name in [name for name in self._running if name not in going_on]:
            self._conclude(name, "failure", news)


class Claim(Struct):
    """A running action's hold on its key."""

    keys: Keys
    name: str

    def is_awaited(self) -> bool:
        return bool(self.keys._still_waiting(self.keys._running[self.name]))

    def agree(self) -> None:
        record = self.keys._running[self.name]
        if not record.has_agreed:
            for repeat in record.repeats:
                self.keys._output.insist(repeat, "agree", None)
            record.has_agreed = True
            self.keys._keep_running(self.name, record)

    def conclude(self, performative: str, content: Any) -> None:
        """Raises WireError."""
        self.keys._conclude(self.name, performative, content)

    def give_back(self) -> None:
        """The action never began."""
        del self.keys._running[self.name]
        self.keys._output.save(self.name, None)


def saved_name(sender: str, key: str) -> str:
    """An outside program has a new name each time, of which only the start, its account's, lasts."""
    owner = sender.rpartition("_")[0] if sender.startswith(VISITOR_PREFIX) else sender
    return f"key:{owner}:{key}"


def check_key(key: object) -> str:
    if type(key) is not str or not 0 < len(key) <= MAX_KEY or not key.isprintable():
        raise ValueError(f"a key is text of 1 to {MAX_KEY} printable characters, not {key!r:.100}")
    return key


def answer_call(output: Output, call: Envelope, has_agreed: bool, performative: str, content: Any) -> None:
    """One who delegated hears that the action was taken on, and then only of a failure."""
    is_delegated = call.protocol == "delegate"
    if is_delegated and not has_agreed and performative in ("inform", "failure"):
        output.insist(call, "agree", None)
    if not (is_delegated and performative == "inform"):
        output.insist(call, performative, content)
