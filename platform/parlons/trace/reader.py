"""Reads a trace, also while it is being written.

Each statement is read to its end at once. One that stayed open, as behind a pager, would make the writer's log grow.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import from_json

from parlons.errors import UsageError
from parlons.times.calendar import Calendar

from .lock import is_being_written
from .schema import COLUMNS, FILE_NAME, version_of

Record = dict[str, Any]
Parameters = Sequence[Any] | Mapping[str, Any]
PAGE, _PAGE_BYTES = 500, 2**22
OVER = ("ended", "killed")
"""The states of a trace to which nothing more will come."""
_EVENT_FIELDS = ("n", "id", "at", "kind", "agent", "message_id", "conversation_id")


class Said(NamedTuple):
    """A traced message. `n` counts the messages in the order in which they reached the trace."""

    n: int
    id: str
    at: float
    performative: str
    sender: str
    receiver: str
    protocol: str | None
    conversation_id: str
    in_reply_to: str | None
    episode: str | None
    rest: str

    def others(self) -> Record:
        """The content, and the other fields that have no column."""
        return {"content": None, **parse(self.rest, "content")}

    def fields(self) -> Record:
        return {**dict(zip(COLUMNS, self[1:], strict=False)), **self.others()}


SAID = ", ".join(Said._fields)
WITHOUT_CONTENT = SAID.replace("rest", "'{}'")
WITH_SHORT_CONTENT = SAID.replace(
    "rest", "iif(length(rest) > 20000, json_object('content', substr(json_extract(rest, '$.content'), 1, 300)), rest)"
)


def parse(text: str, key: str = "text") -> Record:
    """A JSON object. What SQLite accepted and we cannot read, such as endless nesting, stays text under `key`."""
    try:
        record: Record = from_json(text)
    except ValueError:
        return {key: text}
    return record


class Trace:
    def __init__(self, folder: Path) -> None:
        self.folder, path = folder, folder / FILE_NAME
        if not path.is_file():
            raise UsageError(f"there is no trace in {folder}")
        try:
            self._database = sqlite3.connect(
                f"{path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False, timeout=30
            )
        except sqlite3.Error as error:
            raise UsageError(f"cannot read {path}: {error}") from None
        self._database.text_factory = lambda data: data.decode(errors="replace")
        self.version = version_of(self._database, path)

    def rows(self, query: str, parameters: Parameters = ()) -> list[Any]:
        return self._database.execute(query, parameters).fetchall()

    def said(self, clauses: str, parameters: Parameters = (), columns: str = SAID) -> list[Said]:
        """The messages that the SQL `clauses` pick, or the first few megabytes of them."""
        cursor = self._database.execute(f"SELECT {columns} FROM messages AS m {clauses}", parameters)
        found, size = [], 0
        for row in cursor:
            found.append(Said._make(row))
            if (size := size + len(row[-1])) > _PAGE_BYTES:
                break
        cursor.close()
        return found

    def is_cut(self, page: list[Said]) -> bool:
        """Whether `said` may have stopped for the size of these messages."""
        return sum(len(said.rest) for said in page) > _PAGE_BYTES

    def run(self) -> Record:
        """What was run: scenario, seed, clock, system, the size limit, and whether it has ended."""
        return {key: from_json(value) for key, value in self.rows("SELECT key, value FROM run")}

    def state(self) -> Literal["live", "ended", "killed", "recorder down"]:
        """A killed `parlons run` is over, but a system's recorder may come back and go on."""
        is_written = is_being_written(self.folder)  # first: a writer notes the end, and then lets go
        run = self.run()
        if run.get("ended") or is_written:
            return "ended" if run.get("ended") else "live"
        return "recorder down" if run.get("system") and "scenario" not in run else "killed"

    @cached_property
    def virtual(self) -> bool:
        return self.run().get("clock") == "virtual"

    @cached_property
    def light(self) -> bool:
        return self.run().get("trace") == "light"

    def began(self) -> float:
        """The time from which people count."""
        if self.virtual or ((calendar := self.calendar()) and calendar.counts_from_zero):
            return 0.0
        return float(self.run().get("began", 0.0))

    def calendar(self) -> Calendar | None:
        """It gives the date of any `at`. None if the scenario had no `[clock]`."""
        told = self.some_events("WHERE kind = 'calendar' ORDER BY n DESC LIMIT 1")  # a recorder knows no scenario
        written = self.run().get("calendar") or (told and told[0]["detail"])
        return Calendar.read(written) if written else None

    def networks(self) -> dict[str, dict[str, Record]]:
        """For each network and each of its agents: the neighbours, and the attributes of the edges to them."""
        networks: dict[str, dict[str, Record]] = {}
        for event in self.events("neighbours"):
            networks.setdefault(event["detail"]["name"], {})[event["agent"]] = event["detail"]["neighbours"]
        return networks

    def count(self) -> int:
        """How many messages ever had a row."""
        return self.last("messages")

    def total(self) -> int:
        """How many messages were sent, also in a light trace."""
        return int(self.rows("SELECT total(messages) FROM pairs")[0][0]) if self.light else self.count()

    def last(self, table: str) -> int:
        return int(self.rows(f"SELECT coalesce(max(n), 0) FROM {table}")[0][0])

    def dropped(self) -> int:
        """How many of the oldest messages went, to keep the file within its limit."""
        return int(self.rows("SELECT coalesce(min(n), 1) - 1 FROM messages")[0][0])

    def pages(self, where: str = "1", parameters: Mapping[str, Any] | None = None) -> Iterator[list[Said]]:
        """The messages that meet an SQL condition, by the time at which they were sent."""
        order = "n > :n ORDER BY n" if self.virtual else "at >= :at AND (at > :at OR +n > :n) ORDER BY at, n"
        place = {"at": -1e300, "n": 0}
        while page := self.said(f"WHERE {where} AND {order} LIMIT {PAGE}", {**(parameters or {}), **place}):
            yield page
            place = {"at": page[-1].at, "n": page[-1].n}

    def messages(self) -> Iterator[Record]:
        """In the order sent."""
        return (said.fields() for page in self.pages() for said in page)

    def events(self, kind: str | None = None, after: int = 0) -> Iterator[Record]:
        """In the order written. `after` is the `n` of the last one that the caller has seen."""
        return self.events_where("kind = :kind" if kind else "1", {"kind": kind}, after)

    def events_where(self, where: str, parameters: Mapping[str, Any], after: int = 0) -> Iterator[Record]:
        clauses = f"WHERE {where} AND n > :after ORDER BY n LIMIT {PAGE}"
        while page := self.some_events(clauses, {**parameters, "after": after}):
            yield from page
            after = page[-1]["n"]

    def some_events(self, clauses: str, parameters: Parameters = ()) -> list[Record]:
        rows = self.rows(f"SELECT {', '.join(_EVENT_FIELDS)}, detail FROM events {clauses}", parameters)
        return [{**dict(zip(_EVENT_FIELDS, row, strict=False)), "detail": parse(row[-1])} for row in rows]

    def metrics(self) -> list[Record]:
        """One row per recorded value, with its tags as further columns, and its `date` if there is a calendar."""
        rows = self.rows("SELECT at, agent, metric, value, tags FROM metrics ORDER BY at, n")
        points = [
            {**parse(tags), "at": at, "agent": agent, "metric": metric, "value": value}
            for at, agent, metric, value, tags in rows
        ]
        if calendar := self.calendar():
            for point in points:
                point.setdefault("date", calendar.date(point["at"]))
        return points

    def statuses(self) -> dict[str, Record]:
        """Each agent's latest variables, conditions, progress and picture."""
        return {agent: parse(detail) for agent, detail in self.rows("SELECT agent, detail FROM statuses")}

    def latest(self, part: Literal["progress", "picture"], most: int) -> dict[str, Record]:
        """That part of the statuses of the agents that report it."""
        where = f"WHERE json_type(detail, '$.{part}') = 'object' ORDER BY agent LIMIT ?"
        rows = self.rows(f"SELECT agent, json_extract(detail, '$.{part}') FROM statuses {where}", (most,))
        return {agent: parse(text) for agent, text in rows}

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
