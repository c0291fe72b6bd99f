"""One state file, which is never used unless it is whole.

SQLite notices little: it takes an empty file for a new one, a changed value for the value, and a cut log for a crash.
So each commit also writes a seal, with its number and a checksum of all rows, and a mark lies beside the file.
"""

import sqlite3
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self
from zlib import crc32

from parlons.errors import UsageError
from parlons.libraries import require_sqlite
from parlons.ports import RESTORED, Changes, Saved
from parlons_protocols import home

from .mark import COUNT, mark_of, read_mark, write_mark
from .migrations import TABLES, VERSION, from_version_1

_SAVE = "INSERT INTO saved VALUES (?, ?, ?) ON CONFLICT (agent, key) DO UPDATE SET value = excluded.value"
_READ = "SELECT value FROM saved WHERE agent = ? AND key = ?"
_SEAL_ROW = ("", "seal")
_SEAL = struct.Struct("<QQ?")
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

Sums = dict[str, dict[str, int]]


class Seal(NamedTuple):
    commits: int = 0
    total: int = 0
    is_in_use: bool = False
    """If not, it was closed in good order, and its log has nothing to add."""


class Damaged(UsageError):
    def __init__(self, path: Path, cause: str, way_out: str = "") -> None:
        super().__init__(
            f"the state file {path} {cause}. {way_out or 'Put a backup back with `parlons restore`'}. "
            f"To start its agents from their initial values instead: parlons reset SCENARIO NAME --state {path.parent}"
        )
        self.cause = cause


class StateFile:
    """Hold its claim while it is open. Raises UsageError, sqlite3.Error and OSError."""

    def __init__(self, path: Path, system: str | None, durable: bool = True) -> None:
        """Check it, and convert it from an earlier version. Unless it is `durable`, it never waits for the disk."""
        self.path = path
        self._mark: BinaryIO | None = None
        self._durable = self._is_syncing = durable
        with ExitStack() as self._held:
            self._database = database = self._held.enter_context(closing(connect(path)))
            with reading(path):
                database.executescript(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}; PRAGMA secure_delete = 0")
                self._convert(system)
                self.seal, self._sums = verify(database, path)
                self.system = _owner(database, path, system)
            was_put_back = self._is_behind_its_mark()
            # A log that is written over syncs twice as fast as one that grows, so it is kept short.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 400")
            self._write({agent: {RESTORED: 1} for agent in self._sums if was_put_back})
            database.execute("PRAGMA wal_checkpoint")  # also without its log, it now shows that it is in use
            self._data_version: int = database.execute("PRAGMA data_version").fetchone()[0]
            self._held = self._held.pop_all()

    @classmethod
    def open_or_create(cls, path: Path, system: str, durable: bool = True) -> Self:
        if not any(file.exists() for file in (path, log_of(path), mark_of(path))):
            _create(path, system, durable)
        return cls(path, system, durable)

    def _convert(self, system: str | None) -> None:
        database = self._database
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version == 1:
            with database:
                database.execute("BEGIN")
                from_version_1(database, self.path.stem, system or "")
                _owner(database, self.path, system)
                database.execute(_SAVE, (*_SEAL_ROW, _SEAL.pack(0, _total(_sums(database)), False)))
        elif version != VERSION:
            raise UsageError(f"{self.path} is a state file of version {version}, and this Parlons reads {VERSION}")

    def _is_behind_its_mark(self) -> bool:
        missing = read_mark(self.path).commits - self.seal.commits
        if missing > 0 and self.seal.is_in_use:
            cause = f"lacks its last {missing:,} commits: its -wal file was cut or deleted, or it is an older copy"
            command = f"parlons restore {self.path} --state {self.path.parent}"
            way_out = f"Put a backup back with `parlons restore`, or go on without them: {command}"
            raise Damaged(self.path, cause, way_out)
        return missing > 0

    @property
    def agents(self) -> list[str]:
        """Not those that they have created, which always go where their creators go."""
        return list(dict.fromkeys(map(home, self._sums)))

    def states(self, agents: Iterable[str]) -> dict[str, Saved]:
        return {agent: self.load(agent) for agent in self._with_their_own(agents)}

    def _with_their_own(self, agents: Iterable[str]) -> list[str]:
        homes = set(agents)
        return [agent for agent in self._sums if home(agent) in homes]

    def load(self, agent: str) -> Saved:
        return dict(self._database.execute("SELECT key, value FROM saved WHERE agent = ? ORDER BY rowid", (agent,)))

    def read(self, agent: str, key: str) -> bytes:
        value: bytes = self._database.execute(_READ, (agent, key)).fetchone()[0]
        return value

    def mark(self, newcomers: Iterable[str] = ()) -> None:
        """Write its mark, and from now on keep the count in it."""
        self._close_mark()
        write_mark(self.path, self.seal.commits * self._durable, sorted({*self.agents, *newcomers}), self._durable)
        self._mark = mark_of(self.path).open("r+b", buffering=0) if self._durable else None

    def commit(self, changes: Mapping[str, Changes], sync: bool = True) -> None:
        if self._durable and sync != self._is_syncing:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._is_syncing = sync
        self._write(changes)
        if sync and self._mark:
            self._mark.seek(0)
            self._mark.write(COUNT % self.seal.commits)

    def _write(self, changes: Mapping[str, Changes], is_in_use: bool = True) -> None:
        total, saved, deleted, new_sums = self.seal.total, [], [], []
        for agent, new in changes.items():
            sums = self._sums.get(agent, {})
            for key, value in new.items():
                if value is None:
                    deleted.append((agent, key))
                    checksum = 0
                else:
                    saved.append((agent, key, value))
                    checksum = _checksum(agent, key, value)
                total += checksum - sums.get(key, 0)
                new_sums.append((agent, key, checksum))
        seal = Seal(self.seal.commits + 1, total, is_in_use)
        saved.append((*_SEAL_ROW, _SEAL.pack(*seal)))
        with self._database as database:
            database.executemany(_SAVE, saved)
            if deleted:
                database.executemany("DELETE FROM saved WHERE agent = ? AND key = ?", deleted)
        self.seal = seal
        for agent, key, checksum in new_sums:
            sums = self._sums[agent]
            sums[key] = checksum
            if not checksum:
                del sums[key]
            if not sums:
                del self._sums[agent]

    def forget(self, agents: Collection[str]) -> None:
        self.commit({agent: dict.fromkeys(self._sums[agent]) for agent in self._with_their_own(agents)})
        self.mark()

    def compact(self) -> None:
        """Leave no trace of what was deleted."""
        self._database.execute("VACUUM")

    def was_written_by_another(self) -> bool:
        """Since this was last asked."""
        before = self._data_version
        self._data_version = self._database.execute("PRAGMA data_version").fetchone()[0]
        return bool(before != self._data_version)

    def check_again(self) -> None:
        """Read it as the next start would. Raises Damaged unless it holds just what was committed."""
        with closing(connect(self.path)) as database:
            try:
                if verify(database, self.path)[0] != self.seal:
                    raise Damaged(self.path, "was overwritten with another copy")
                database.execute("PRAGMA wal_checkpoint")  # a reader does not notice all damage to the log
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                raise Damaged(self.path, f"was cut or changed ({error})") from None

    def copy_to(self, path: Path) -> None:
        copy(self._database, path)

    def close(self) -> None:
        with suppress(sqlite3.Error):  # then it looks as after a crash
            self._write({}, is_in_use=False)
        self.let_go()

    def let_go(self) -> None:
        """Close it without another commit."""
        self._close_mark()
        self._held.close()

    def _close_mark(self) -> None:
        if self._mark:
            self._mark.close()


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def connect(path: Path) -> sqlite3.Connection:
    """Raises Damaged where SQLite would make a new database, and throw the log away."""
    require_sqlite()
    if not path.exists():
        raise Damaged(path, "is missing")
    if not path.stat().st_size:
        raise Damaged(path, "was cut to nothing")
    return sqlite3.connect(path, timeout=1)


def copy(database: sqlite3.Connection, path: Path) -> None:
    """As of one moment, even while another process commits."""
    path.unlink(missing_ok=True)
    path.touch(0o600)
    with closing(sqlite3.connect(path)) as target:
        database.backup(target)
        target.execute("PRAGMA journal_mode = DELETE")


def verify(database: sqlite3.Connection, path: Path) -> tuple[Seal, Sums]:
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise Damaged(path, f"was cut or changed ({verdict.splitlines()[-1]})")
    with suppress(TypeError, struct.error):  # damage can give a value any type
        [packed] = database.execute(_READ, _SEAL_ROW).fetchone()
        seal, sums = Seal(*_SEAL.unpack(packed)), _sums(database)
        if seal.total == _total(sums):
            return seal, sums
    raise Damaged(path, "was changed, by another program or a faulty disk: its checksum does not match")


def _sums(database: sqlite3.Connection) -> Sums:
    sums: Sums = defaultdict(dict)
    for agent, key, value in database.execute("SELECT agent, key, value FROM saved WHERE agent != ''"):
        sums[agent][key] = _checksum(agent, key, value)
    return sums


def _total(sums: Sums) -> int:
    return sum(sum(of_one.values()) for of_one in sums.values())


def _checksum(agent: str, key: str, value: bytes | int) -> int:
    """Never 0."""
    return 1 + crc32(b"%d" % value if isinstance(value, int) else value, crc32(f"{agent} {key}".encode()))


def _owner(database: sqlite3.Connection, path: Path, system: str | None) -> str:
    owner = str((database.execute("SELECT system FROM identity").fetchone() or [""])[0])
    if system not in (None, owner):
        raise UsageError(f"{path} belongs to the system {owner}, not {system}. Use another --state")
    return owner


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the errors that damage causes into Damaged."""
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)  # garbled text has no code
        if code & 0xFF in _SIGNS_OF_DAMAGE:
            raise Damaged(path, f"was cut or changed ({error})") from None
        raise


def _create(path: Path, system: str, durable: bool) -> None:
    """It appears whole, so that an empty file is never a new one."""
    require_sqlite()
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft)) as database, database:
        database.executescript(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}; PRAGMA journal_mode = OFF; BEGIN")
        for statement in TABLES:
            database.execute(statement)
        database.execute("INSERT INTO identity VALUES (?)", (system,))
        database.execute(_SAVE, (*_SEAL_ROW, _SEAL.pack(*Seal())))
    draft.replace(path)
