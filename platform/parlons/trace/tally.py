"""Counts messages as they are written, so that no view has to read them all, and a light trace need keep none."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

from parlons_protocols import PLATFORM
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope

from .rows import Rows

NEGATIVE = frozenset({"impossible", "refuse", "unknown", "not-understood", "failure"})
MOST_REASONS = 200
OTHER_REASONS = "(other reasons)"
_STATEMENTS = NEGATIVE | {"inform", "agree", "assert-order", "confirm"}
_NO_PROBLEM_HERE = ("undeliverable", "violation", "set-aside", "interrupted", "declined")
"""Codes. An event tells of the first four, with more detail. To decline a call for bids is no problem."""
_REMEMBERED = 100_000
_NO_WAITS = (0, 0, 0)
_Pair = tuple[str, str]
_pair = attrgetter("sender", "receiver")


class Tally:
    """What is to be added to the tables `pairs` and `negatives`. How messages are batched does not change the sums."""

    def __init__(self, counted: int = 0) -> None:
        self.counted = counted
        self.reasons: defaultdict[str, set[str]] = defaultdict(set)
        """Those that have a row, by performative."""
        self._negatives: dict[tuple[str, str, str], tuple[Any, ...]] = {}
        self._sent: Counter[_Pair] = Counter()
        self._waits: dict[_Pair, tuple[int, float, float]] = {}
        self._asked: dict[str, tuple[_Pair, float]] = {}
        self._answered_early: dict[str, float] = {}
        self._errors: dict[tuple[str, str | None], int] = {}

    def move_to(self, rows: Rows) -> None:
        sent = dict.fromkeys(self._waits, 0) | self._sent
        rows.add("pairs", ((*pair, count, *self._waits.get(pair, _NO_WAITS)) for pair, count in sent.items()))
        rows.add("negatives", self._negatives.values())
        for counts in (self._sent, self._waits, self._negatives):
            counts.clear()

    def note_error(self, agent: str, conversation: str | None, after: int) -> None:
        """The agent's failures in that conversation, once `after` messages are counted, are told of by an event."""
        self._errors.setdefault((agent, conversation), after)
        _bound(self._errors)

    def count(self, messages: Sequence[Envelope]) -> None:
        self._sent.update(map(_pair, messages))
        if not NEGATIVE.isdisjoint(map(attrgetter("performative"), messages)):
            for n, message in enumerate(messages, self.counted + 1):
                if message.performative in NEGATIVE:
                    self._count_negative(n, message)
        self.counted += len(messages)

    def _count_negative(self, n: int, message: Envelope) -> None:
        performative, sender, conversation = message.performative, message.sender, message.conversation_id
        code, reason = _code_and_reason(message)
        answers_a_cfp = message.protocol == "contract-net" and message.in_reply_to == conversation
        if code in _NO_PROBLEM_HERE or (performative == "refuse" and answers_a_cfp):
            return
        if performative == "failure" and self._errors.get((sender, conversation), n) < n:
            return
        known = self.reasons[performative]
        if len(known) < MOST_REASONS:
            known.add(reason)
        key = performative, sender, reason if reason in known else OTHER_REASONS
        earlier = self._negatives[key][3] if key in self._negatives else 0
        self._negatives[key] = (*key, earlier + 1, n, message.at, conversation)

    def time(self, messages: Sequence[Envelope]) -> None:
        """Match questions with their answers, which a recorder may get first. An agree answers only a delegation."""
        for message in messages:
            is_answer = message.performative != "agree" or message.protocol == "delegate"
            if message.in_reply_to and is_answer and message.sender != PLATFORM:
                if question := self._asked.pop(message.in_reply_to, None):
                    self._wait(question[0], message.at - question[1])
                else:
                    self._answered_early.setdefault(message.in_reply_to, message.at)
                    _bound(self._answered_early)
            if message.performative in _STATEMENTS:
                continue
            if message.id in self._answered_early:
                self._wait(_pair(message), self._answered_early.pop(message.id) - message.at)
            else:
                self._asked[message.id] = _pair(message), message.at
                _bound(self._asked)

    def _wait(self, pair: _Pair, seconds: float) -> None:
        took = (seconds * 1e6 + 0.5) // 1 if seconds > 0 else 0  # whole numbers add up the same in any batches
        answers, waited, slowest = self._waits.get(pair, _NO_WAITS)
        self._waits[pair] = answers + 1, waited + took, took if took > slowest else slowest


def _code_and_reason(message: Envelope) -> tuple[object, str]:
    try:
        content = decode(message.content)
    except (ValueError, RecursionError):
        content = None
    fields = content if isinstance(content, dict) else {}
    return fields.get("code"), str(fields.get("reason", content) or message.performative)[:300]


def _bound(memory: dict[Any, Any]) -> None:
    if len(memory) > _REMEMBERED:
        for oldest in list(islice(memory, _REMEMBERED // 4)):
            del memory[oldest]
