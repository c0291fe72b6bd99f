"""Reads a trace, also while it is being written."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from parlons.errors import UsageError

from .schema import COLUMNS, FILE_NAME, check_version

Record = dict[str, Any]


class Trace:
    def __init__(self, folder: Path) -> None:
        path = folder / FILE_NAME
        if not path.is_file():
            raise UsageError(f"there is no trace in {folder}")
        self._database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        check_version(self._database, path)

    def count(self) -> int:
        """How many messages were traced."""
        return int(self._database.execute("SELECT coalesce(max(n), 0) FROM messages").fetchone()[0])

    def messages(self) -> Iterator[Record]:
        """In the order sent."""
        for row in self._database.execute("SELECT * FROM messages ORDER BY at, n"):
            yield {**{column: row[column] for column in COLUMNS}, "content": None, **json.loads(row["rest"])}

    def events(self, kind: str | None = None, after: int = 0) -> Iterator[Record]:
        """In the order written. `after` is the `n` of the last one that the caller has seen."""
        where = "kind = :kind AND n > :after" if kind else "n > :after"
        for row in self._database.execute(
            f"SELECT * FROM events WHERE {where} ORDER BY n", {"kind": kind, "after": after}
        ):
            yield {**row, "detail": json.loads(row["detail"])}

    def metrics(self) -> list[Record]:
        """One row per recorded value, with its tags as further columns."""
        rows = self._database.execute("SELECT at, agent, metric, value, tags FROM metrics ORDER BY at, n")
        return [{**json.loads(row["tags"]), **{key: row[key] for key in row.keys()[:-1]}} for row in rows]

    def statuses(self) -> dict[str, Record]:
        """Each agent's latest variables, conditions, progress and picture."""
        return {row["agent"]: json.loads(row["detail"]) for row in self._database.execute("SELECT * FROM statuses")}

    def progress(self, most: int) -> dict[str, Record]:
        """The latest `done`, `total` and `note` of the agents that report them."""
        query = "SELECT agent, json_extract(detail, '$.progress') AS it FROM statuses WHERE it IS NOT NULL LIMIT ?"
        return {agent: json.loads(progress) for agent, progress in self._database.execute(query, (most,))}

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
