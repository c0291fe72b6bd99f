"""A host's store in a state file. It gathers its agents' states at the start, and watches the file from then on."""

import os
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from parlons.errors import AgentFailed
from parlons.ports import Changes, Saved

from .file import Damaged, StateFile, log_of
from .folder import claim, file_for, gather, holders, locked

_Look = tuple[int, int, int] | None
"""A file's identity, size and time of change, if it is there."""


class SqliteStore:
    """Holds its file until `close`. Raises UsageError. Unless it is `durable`, it never waits for the disk."""

    def __init__(self, folder: Path, names: Collection[str], system: str, durable: bool) -> None:
        path = file_for(folder, names)
        self._paths = path, log_of(path)
        self._damage: AgentFailed | None = None
        with locked(folder, path), ExitStack() as held:
            held.enter_context(claim(path, min(names)))
            self._file = StateFile.open_or_create(path, system, durable)
            held.callback(self._close_file)
            gather(self._file, holders(folder, names), durable)
            self._file.mark(names)
            self._as_left = self._look()
            self._held = held.pop_all()

    def have_lived(self, names: Collection[str]) -> bool:
        return set(self._file.agents).issuperset(names)

    def load(self, agent: str) -> Saved:
        return self._file.load(agent)

    def read(self, agent: str, key: str) -> bytes:
        self.check()
        return self._file.read(agent, key)

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        self.check()
        try:
            self._file.commit(changes, sync)
        except (sqlite3.DatabaseError, OSError) as error:
            raise AgentFailed(f"cannot write the state file {self._file.path}: {error}") from None
        finally:
            self._note_own_change()

    def check(self) -> None:
        """Raises AgentFailed if the file no longer holds what was committed. Quick unless something has touched it."""
        if not self._damage and (found := self._look()) != self._as_left:
            self._regrow_index()
            try:
                if _identities(found) != _identities(self._as_left):
                    raise self._rescue()
                self._file.check_again()
                self._as_left = self._look()
            except Damaged as error:
                self._damage = AgentFailed(str(error))
        if self._damage:
            raise self._damage

    def _regrow_index(self) -> None:
        """SQLite maps it into memory, so using or closing the file would be a bus error. It rebuilds one of zeros."""
        with suppress(OSError):
            if not (index := Path(f"{self._file.path}-shm")).stat().st_size:
                os.truncate(index, 2**20)

    def _note_own_change(self) -> None:
        """A file that went during the commit must still be missed."""
        if _identities(found := self._look()) == _identities(self._as_left):
            self._as_left = found

    def _look(self) -> list[_Look]:
        return [_look_at(path) for path in self._paths]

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
            self.check()
        self._held.close()

    def _close_file(self) -> None:
        if self._damage:
            self._file.let_go()
        else:
            self._file.close()


def _look_at(path: Path) -> _Look:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _identities(looks: list[_Look]) -> list[int | None]:
    return [look and look[0] for look in looks]
