"""Backups: a zip archive of checked copies of state files, and of their agents' own folders."""

import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from parlons.errors import UsageError, suggest
from parlons.ports import REPLACED, RESTORED
from parlons_protocols import is_name

from .file import Damaged, StateFile, connect, copy, log_of, reading
from .folder import claim, file_for, holders, locked
from .mark import mark_of, read_mark, write_mark

VERSION = 1
_LABEL = "backup.json"
_NEW_LIFE = {RESTORED: 1, REPLACED: None}
_SQLITE = b"SQLite format 3\0"


class Restored(NamedTuple):
    agents: list[str]
    replaced: Path | None
    """The folder that keeps what they had before, if they had anything."""


def back_up(folder: Path, names: Collection[str], out: IO[bytes]) -> list[str]:
    """Write the state of these agents, or of all in `folder`, while they may be running. Raises UsageError."""
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}. Name the one with the state files with --state")
    with tempfile.TemporaryDirectory(prefix="backup-", dir=folder) as scratch:
        with locked(folder):
            agents = _chosen(names, [name for found in holders(folder).values() for name in found], folder)
            copies = [_checked_copy(path, Path(scratch), agents) for path in holders(folder, agents)]
        with ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.writestr(_LABEL, json.dumps({"version": VERSION}))
            for path in copies:
                archive.write(path, path.name)
            for path in (path for name in agents for path in _all_below(folder / name)):
                with suppress(FileNotFoundError):  # its agent has just removed it
                    if path.is_file() or path.is_dir():
                        archive.write(path, path.relative_to(folder))
    return agents


def _all_below(folder: Path) -> list[Path]:
    """Also what lies in a linked folder."""
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(parent, name) for parent, folders, files in walk for name in folders + files)


def _chosen(names: Collection[str], present: list[str], where: object) -> list[str]:
    if not present:
        raise UsageError(f"{where} holds no agent's state")
    if absent := set(names).difference(present):
        raise UsageError(f"{where} holds no state of {min(absent)}. {suggest(min(absent), present, 'agents')}")
    return sorted(set(names or present))


def _checked_copy(path: Path, scratch: Path, agents: Collection[str]) -> Path:
    write_mark(scratch / path.name, read_mark(path).commits, ())  # first, as the file only moves on
    with closing(_open_a_copy(path, scratch)) as file:
        if others := set(file.agents).difference(agents):
            file.forget(others)
            file.compact()
    return file.path


def _open_a_copy(path: Path, scratch: Path) -> StateFile:
    try:
        with reading(path), closing(connect(path)) as database:
            copy(database, scratch / path.name)
        return StateFile(scratch / path.name, None)
    except Damaged as error:
        raise UsageError(f"the state file {path} {error.cause}") from None


def restore(backup: Path, names: Collection[str], folder: Path) -> Restored:
    """Put these agents, or all in `backup`, back into `folder`. Raises UsageError, also if one of them is running.

    `backup` is an archive or a state file. All of it is checked before anything changes.
    """
    with backup.open("rb") as data:
        is_a_state_file = data.read(len(_SQLITE)) == _SQLITE
    with locked(folder), tempfile.TemporaryDirectory(prefix="restore-", dir=folder) as temporary:
        unpacked = Path(temporary, "unpacked")
        unpacked.mkdir()
        with ExitStack() as stack:
            if is_a_state_file:
                files = [stack.enter_context(closing(_open_a_copy(backup, unpacked)))]
            else:
                files = [stack.enter_context(closing(StateFile(path, None))) for path in _unpack(backup, unpacked)]
            sources = {agent: file for file in files for agent in file.agents if is_name(agent)}
            agents = _chosen(names, list(sources), "the backup")
            system = sources[agents[0]].system
            with closing(StateFile.open_or_create(file_for(Path(temporary), agents), system)) as fresh:
                for file in files:
                    states = file.states(agent for agent in agents if sources[agent] is file)
                    fresh.commit({agent: state | _NEW_LIFE for agent, state in states.items()})
        return Restored(agents, _install(fresh, None if is_a_state_file else unpacked, folder))


def reset(agents: Collection[str], folder: Path, system: str) -> Path | None:
    """As `restore` from a backup that holds nothing. Returns the folder that keeps what they had."""
    with locked(folder), tempfile.TemporaryDirectory(prefix="restore-", dir=folder) as temporary:
        with closing(StateFile.open_or_create(file_for(Path(temporary), agents), system)) as fresh:
            fresh.commit(dict.fromkeys(agents, _NEW_LIFE))
        return _install(fresh, None, folder)


def _unpack(backup: Path, folder: Path) -> list[Path]:
    try:
        with ZipFile(backup) as archive:
            version = json.loads(archive.read(_LABEL))["version"]
            for member in archive.infolist() if version == VERSION else ():
                mode = member.external_attr >> 16 & 0o777 | (0o700 if member.is_dir() else 0o600)
                Path(archive.extract(member, folder)).chmod(mode)
    except (BadZipFile, KeyError, ValueError, EOFError, zlib.error) as error:
        raise UsageError(f"that is not a whole backup from `parlons backup`, nor a state file ({error})") from None
    if version != VERSION:
        raise UsageError(f"that is a backup of version {version}, and this Parlons reads {VERSION}")
    return sorted(folder.glob("*.sqlite"))


def _install(fresh: StateFile, own_folders: Path | None, folder: Path) -> Path | None:
    """If this is cut short, the agents have a lost state or two, and never none: they do not start."""
    agents, target = fresh.agents, folder / fresh.path.name
    earlier = {target: agents} | holders(folder, agents)
    with ExitStack() as claims:
        for path, held in earlier.items():
            claims.enter_context(claim(path, held[0]))
        replaced = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=folder))
        if own_folders:
            for name in agents:
                _move_if_there(folder / name, replaced)
                _move_if_there(own_folders / name, folder)
        write_mark(target, 0, agents)
        _set_aside(target, replaced)
        fresh.path.replace(target)
        for path in earlier.keys() - {target}:
            _take_out(path, agents, replaced)
    if any(replaced.iterdir()):
        return replaced
    replaced.rmdir()
    return None


def _take_out(path: Path, agents: list[str], replaced: Path) -> None:
    """The others in that file keep their state, or the news that it is lost."""
    try:
        with closing(StateFile(path, None)) as file:
            if set(file.agents).difference(agents):
                file.copy_to(replaced / path.name)
                file.forget(agents)
                return
        others = set()
    except Damaged:
        others = set(read_mark(path).agents).difference(agents)
    if others:
        write_mark(path, read_mark(path).commits, sorted(others))
    else:
        mark_of(path).unlink(missing_ok=True)
    _set_aside(path, replaced)


def _set_aside(path: Path, replaced: Path) -> None:
    _move_if_there(path, replaced)
    _move_if_there(log_of(path), replaced)
    path.with_name(f"{path.name}-shm").unlink(missing_ok=True)


def _move_if_there(path: Path, folder: Path) -> None:
    if path.exists():
        shutil.move(path, folder / path.name)
