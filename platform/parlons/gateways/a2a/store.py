"""Tasks on disk, so that they outlive the gateway."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from a2a.server.context import ServerCallContext
from a2a.server.tasks import TaskStore
from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor
from filelock import FileLock, Timeout

from parlons import UsageError
from parlons.gateways.offer import Use
from parlons_protocols.encoding import decode, encode

VERSION = 1
KEPT_FOR = 7 * 86_400
MOST_TASKS = 100_000
_TIDY_EVERY = 500
_MOST_PAGE_BYTES = 2**24
_TABLES = f"""
BEGIN;
CREATE TABLE tasks (
    id TEXT PRIMARY KEY, context_id TEXT NOT NULL, state INTEGER NOT NULL, changed_ns INTEGER NOT NULL,
    message_id TEXT UNIQUE, use BLOB, task BLOB NOT NULL
) STRICT;
CREATE INDEX tasks_by_change ON tasks (changed_ns, id);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store(TaskStore):
    def __init__(self, folder: Path, system: str | None) -> None:
        """`system` is the live one that the gateway serves, or None for a scenario. Raises UsageError."""
        self._system = system
        path = folder / "tasks.sqlite"
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
                path.touch(0o600)
                self._database = held.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
                self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                [version] = self._database.execute("PRAGMA user_version").fetchone()
            except Timeout:
                raise UsageError(f"another gateway keeps its tasks in {folder}. Name another with --state") from None
            except sqlite3.Error as error:
                raise UsageError(f"cannot read the tasks in {path}: {error}") from None
            if version > VERSION:
                raise UsageError(f"{path} is of version {version}, and this Parlons reads version {VERSION}")
            if not version:
                self._database.executescript(_TABLES)
            self.close = held.pop_all().close
        self._writes = 0

    def put(self, task: Task, use: Use | None = None) -> None:
        """It is on the disk when this returns. `use` is what its last message has just set it to do."""
        if self._writes % _TIDY_EVERY == 0:
            self._tidy()
        self._writes += 1
        self._database.execute(
            """INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE
            SET state = ?3, changed_ns = ?4, message_id = coalesce(?5, message_id), use = ?6, task = ?7""",
            (
                *(task.id, task.context_id, task.status.state, task.status.timestamp.ToNanoseconds()),
                *((task.history[-1].message_id, encode([self._system, vars(use)])) if use else (None, None)),
                task.SerializeToString(),
            ),
        )

    def _tidy(self) -> None:
        self._database.execute(
            """DELETE FROM tasks WHERE state != ? AND changed_ns <= max(?, coalesce(
                (SELECT changed_ns FROM tasks ORDER BY changed_ns DESC LIMIT 1 OFFSET ?), 0))""",
            (TaskState.TASK_STATE_WORKING, time.time_ns() - KEPT_FOR * 10**9, MOST_TASKS),
        )

    def _where(self, condition: str, *values: object) -> Iterator[Task]:
        rows = self._database.execute(f"SELECT task FROM tasks WHERE {condition}", values)
        return (Task.FromString(data) for (data,) in rows)

    def find(self, task_id: str) -> Task | None:
        return next(self._where("id = ?", task_id), None)

    def begun_by(self, message_id: str) -> Task | None:
        return next(self._where("message_id = ?", message_id), None)

    def unfinished(self) -> Iterator[tuple[Task, Use | None]]:
        """Each with what it was to do, unless it asked that of other agents than the gateway now serves."""
        rows = self._database.execute("SELECT task, use FROM tasks WHERE use IS NOT NULL").fetchall()
        for task, saved in rows:
            system, use = decode(saved)
            yield Task.FromString(task), Use(**use) if system and system == self._system else None

    # What the library asks of a store

    async def save(self, task: Task, context: ServerCallContext) -> None:
        self.put(task)

    async def get(self, task_id: str, context: ServerCallContext) -> Task | None:
        return self.find(task_id)

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        self._database.execute("DELETE FROM tasks WHERE id = ?", (task_id,))

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        wanted = "?1 IN ('', context_id) AND ?2 IN (0, state) AND changed_ns >= ?3"
        values = params.context_id, params.status, _in_range(params.status_timestamp_after.ToNanoseconds())
        [total] = self._database.execute(f"SELECT count(*) FROM tasks WHERE {wanted}", values).fetchone()
        last = decode_list_tasks_cursor(params.page_token) if params.page_token else ListTasksCursor(2**63, "")
        if last is None:
            raise InvalidParamsError(message="The page token is not one that this gateway gave.")
        page = ListTasksResponse(total_size=total, page_size=params.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE)
        order = "AND (changed_ns, id) < (?4, ?5) ORDER BY changed_ns DESC, id DESC"
        size = 0
        for task in self._where(f"{wanted} {order}", *values, _in_range(last.timestamp_ns or 0), last.task_id):
            if len(page.tasks) == page.page_size or size > _MOST_PAGE_BYTES:
                cursor = ListTasksCursor(page.tasks[-1].status.timestamp.ToNanoseconds(), page.tasks[-1].id)
                page.next_page_token = encode_list_tasks_cursor(cursor)
                break
            page.tasks.append(task)
            size += task.ByteSize()
        return page


def _in_range(nanoseconds: int) -> int:
    return min(max(nanoseconds, 0), 2**63 - 1)
