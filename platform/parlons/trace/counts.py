"""Reads the tables `pairs` and `negatives`. A trace of version 1 has neither, so its messages are counted instead."""

import math
import sqlite3
import time
import weakref
from itertools import starmap
from typing import Any, NamedTuple

from parlons_protocols.envelope import Envelope

from .reader import Parameters, Record, Trace
from .rows import Rows
from .schema import SINCE_VERSION_1, TABLES
from .selection import listed
from .tally import NEGATIVE, Tally
from .wording import duration

_STRETCH = 10_000
_MESSAGES = f"""
SELECT id, at, performative, sender, receiver,
       iif(performative IN {tuple(NEGATIVE)}, json_quote(json_extract(rest, '$.content')), ''),
       protocol, conversation_id, in_reply_to
FROM messages WHERE n > ? AND n <= ?
"""
_ERRORS = """
SELECT agent, conversation_id FROM events WHERE +kind = 'error'
AND conversation_id IN (SELECT conversation_id FROM messages WHERE n > ? AND n <= ? AND performative = 'failure')
"""


class Pair(NamedTuple):
    """What one agent sent to another, and how long the answers took."""

    sender: str
    receiver: str
    messages: int
    answers: int
    waited_us: float
    slowest_us: float

    def waits(self) -> dict[str, str]:
        if not self.answers:
            return {"mean": "", "slowest": ""}
        return {"mean": duration(self.waited_us / self.answers / 1e6), "slowest": duration(self.slowest_us / 1e6)}


class Counts:
    def __init__(self, database: sqlite3.Connection | None = None) -> None:
        """What it counts itself goes into `database`, or else into tables in memory."""
        self._tally = Tally()
        self._database = database or sqlite3.connect(":memory:", check_same_thread=False)
        if database is None:
            self._database.executescript(TABLES + SINCE_VERSION_1)
            weakref.finalize(self, self._database.close)

    def read(self, trace: Trace, seconds: float = math.inf) -> float:
        """Go on counting, for about `seconds` at most. Gives the share of the messages that is counted."""
        tally = self._tally
        deadline = time.monotonic() + seconds
        while trace.version == 1 and tally.counted < trace.count():
            if time.monotonic() > deadline:
                return tally.counted / trace.count()
            tally.counted = max(tally.counted, trace.dropped())
            stretch = tally.counted, tally.counted + _STRETCH
            messages = list(starmap(Envelope, trace.rows(_MESSAGES, stretch)))
            for agent, conversation in trace.rows(_ERRORS, stretch):
                tally.note_error(agent, conversation, 0)
            tally.count(messages)
            tally.time(messages)
            rows = Rows()
            tally.move_to(rows)
            rows.insert(self._database)
        return 1

    def pairs(self, trace: Trace, agents: tuple[str, ...], most: int = -1) -> tuple[list[Pair], int]:
        """The busiest, and how many there are in all. With `agents`, only theirs."""
        values: Record = {"most": most}
        names = listed(values, "agent", agents)
        source = f"FROM pairs WHERE sender IN {names} OR receiver IN {names}" if agents else "FROM pairs"
        busiest = self.rows(trace, f"SELECT * {source} ORDER BY messages DESC, sender, receiver LIMIT :most", values)
        return list(starmap(Pair, busiest)), self.rows(trace, f"SELECT count(*) {source}", values)[0][0]

    def rows(self, trace: Trace, query: str, values: Parameters = ()) -> list[Any]:
        return self._database.execute(query, values).fetchall() if trace.version == 1 else trace.rows(query, values)
