"""A host's store in a state file. It gathers its agents' states at the start, and watches the file from then on."""

import os
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from parlons.errors import AgentFailed
from parlons.ports import Changes, Saved

from .file import Damaged, StateFile, log_of
from .folder import claim, file_for, gather, holders, locked


class _Look(NamedTuple):
    identity: int | None = None
    """None if the file or its log is gone."""
    size: int = 0
    changed_at: int = 0
    log_size: int = 0


class SqliteStore:
    """Holds its file until `close`. Raises UsageError. Unless it is `durable`, it never waits for the disk."""

    def __init__(self, folder: Path, names: Collection[str], system: str, durable: bool) -> None:
        path = file_for(folder, names)
        self._log_time: int | None = None
        """As of the last `check`, unless there was a commit since."""
        self._damage: AgentFailed | None = None
        with locked(folder, path), ExitStack() as held:
            held.enter_context(claim(path, min(names)))
            self._file = StateFile.open_or_create(path, system, durable)
            held.callback(self._close_file)
            gather(self._file, holders(folder, names), durable)
            self._file.mark(names)
            self._log = held.enter_context(log_of(path).open("rb", buffering=0))
            self._as_left = self._look()
            self._held = held.pop_all()

    def have_lived(self, names: Collection[str]) -> bool:
        return set(self._file.agents).issuperset(names)

    def load(self, agent: str) -> Saved:
        return self._file.load(agent)

    def read(self, agent: str, key: str) -> bytes:
        self._check()
        return self._file.read(agent, key)

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        self._check()
        try:
            self._file.commit(changes, sync)
        except (sqlite3.DatabaseError, OSError) as error:
            raise AgentFailed(f"cannot write the state file {self._file.path}: {error}") from None
        finally:
            self._log_time = None
            if (found := self._look()).identity == self._as_left.identity:  # else it must still be missed
                self._as_left = found

    def check(self) -> None:
        """Raises AgentFailed if the file no longer holds what was committed. Call it now and then."""
        before, self._log_time = self._log_time, os.fstat(self._log.fileno()).st_mtime_ns
        self._check(is_in_doubt=before not in (None, self._log_time))

    def _check(self, is_in_doubt: bool = False) -> None:
        """Quick unless something has touched the files."""
        found = self._look()
        if not self._damage and (is_in_doubt or found != self._as_left or self._file.was_written_by_another()):
            self._regrow_index()
            try:
                if found.identity != self._as_left.identity:
                    raise self._rescue()
                self._file.check_again()
                self._as_left = self._look()
            except Damaged as error:
                self._damage = AgentFailed(str(error))
        if self._damage:
            raise self._damage

    def _look(self) -> _Look:
        """Not at the log's time: asking for it makes Linux sync the log's metadata with the next commit."""
        with suppress(OSError):
            if os.access(self._log.name, os.F_OK):
                found = self._file.path.stat()
                return _Look(found.st_ino, found.st_size, found.st_mtime_ns, self._log.seek(0, os.SEEK_END))
        return _Look()

    def _regrow_index(self) -> None:
        """SQLite maps it into memory, so using or closing the file would be a bus error. It rebuilds one of zeros."""
        with suppress(OSError):
            if not (index := Path(f"{self._file.path}-shm")).stat().st_size:
                os.truncate(index, 2**20)

    def _rescue(self) -> Damaged:
        """A file that was deleted can still be read by whoever has it open."""
        path, way_out = self._file.path, ""
        rescued = path.with_name(f"rescued-{path.stem}.state")
        with suppress(sqlite3.Error, OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.mark()  # the next start must not pass for a first one
            self._file.copy_to(rescued)
            way_out = f"All that it held was rescued. Put it back: parlons restore {rescued} --state {path.parent}"
        return Damaged(path, "or its -wal file was deleted or replaced while in use", way_out)

    def close(self) -> None:
        with suppress(AgentFailed):
            self._check()
        self._held.close()

    def _close_file(self) -> None:
        if self._damage:
            self._file.let_go()
        else:
            self._file.close()
