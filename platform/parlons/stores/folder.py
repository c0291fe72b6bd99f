"""A folder of state files: NAME.sqlite for one agent, and group-DIGEST.sqlite for several.

An agent's state is in one file. A move copies it and then deletes it, so one that was cut short leaves two equal
states, and the next move ends it.
"""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from parlons.errors import UsageError
from parlons_protocols import home, is_name

from .file import Damaged, StateFile, connect, log_of, reading
from .mark import SUFFIX, mark_of, read_mark


class InUse(UsageError):
    """Another process has the state file."""


def file_for(folder: Path, names: Collection[str]) -> Path:
    """The file of a host that has just these agents."""
    first, *others = sorted(names)
    digest = hashlib.sha256(" ".join([first, *others]).encode()).hexdigest()[:16]
    return folder / f"{f'group-{digest}' if others else first}.sqlite"


def holders(folder: Path, names: Collection[str] | None = None) -> dict[Path, list[str]]:
    """The files that hold a state of these agents, or of any, and whose. A file that is lost counts too."""
    paths = {*folder.glob("*.sqlite"), *(mark.with_suffix("") for mark in folder.glob(f"*.sqlite{SUFFIX}"))}
    wanted = None if names is None else set(names)
    found = {path: [name for name in _agents_in(path) if wanted is None or name in wanted] for path in sorted(paths)}
    return {path: agents for path, agents in found.items() if agents}


def _agents_in(path: Path) -> Collection[str]:
    if not path.stem.startswith("group-"):
        return [path.stem] if is_name(path.stem) else []
    marked = read_mark(path).agents
    with suppress(Damaged), reading(path), closing(connect(path)) as database:
        rows = database.execute("SELECT DISTINCT agent FROM saved WHERE agent != ''")
        return sorted({*marked, *(home(str(agent)) for (agent,) in rows)})
    if marked:
        return marked
    raise Damaged(path, "cannot be read, and nothing says whose state it held")


@contextmanager
def locked(folder: Path, file: Path | None = None) -> Iterator[None]:
    """For as long as files are looked for, made and moved. Makes the folder, and explains what goes wrong in it."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(folder / "folder.lock", mode=0o600):
            yield
    except (sqlite3.Error, OSError) as error:
        what = f"the state file {file}" if file else f"a state file in {folder}"
        if "locked" in str(error):
            raise InUse(f"{what} is in use: another process holds it") from None
        raise UsageError(f"cannot open {what}: {error}. Name a folder with --state") from None


def claim(path: Path, name: str) -> AbstractContextManager[object]:
    """The right to write that file, which holds the state of `name`. Raises InUse."""
    try:
        return FileLock(path.with_suffix(".sqlite.lock"), mode=0o600, timeout=1).acquire()
    except Timeout:
        raise InUse(f"the name {name} is in use: another process holds {path}") from None


def gather(target: StateFile, sources: Mapping[Path, list[str]], durable: bool = True) -> None:
    """Move those agents' states out of those files, and delete each file that is left empty."""
    for path, agents in sources.items():
        if path != target.path:
            with claim(path, agents[0]):
                with closing(StateFile(path, target.system, durable)) as source:
                    _move(source, target, agents)
                if not source.agents:
                    for file in (mark_of(path), log_of(path), path):
                        file.unlink(missing_ok=True)


def _move(source: StateFile, target: StateFile, agents: list[str]) -> None:
    states = source.states(agents)
    for agent, state in states.items():
        if target.load(agent) not in ({}, state):
            raise UsageError(
                f"both {source.path} and {target.path} hold a state of {agent}. "
                "Move the outdated file away, with those whose names begin like it"
            )
    target.commit(states)
    target.mark()
    source.forget(agents)


def bring_together(folders: Collection[Path], groups: Mapping[Path, Collection[str]], system: str) -> list[str]:
    """Give each group's folder all that its agents left in any of `folders`. Returns those that were moved."""
    folder_of = {name: folder for folder, names in groups.items() for name in names}
    moved: dict[str, None] = {}
    for folder in folders:
        strays = [name for name, its_folder in folder_of.items() if its_folder != folder]
        with locked(folder):
            for path, agents in holders(folder, strays).items():
                for target in dict.fromkeys(folder_of[name] for name in agents):
                    leaving = [name for name in agents if folder_of[name] == target]
                    _send(path, leaving, file_for(target, groups[target]), system)
                moved.update(dict.fromkeys(agents))
    return list(moved)


def _send(source: Path, agents: list[str], target: Path, system: str) -> None:
    with locked(target.parent), claim(target, agents[0]):
        with claim(source, agents[0]):
            for name in agents:
                _move_own_folder(source.parent / name, target.parent / name)
        with closing(StateFile.open_or_create(target, system)) as file:
            gather(file, {source: agents})


def _move_own_folder(source: Path, target: Path) -> None:
    """Between two disks, in steps that can be repeated."""
    leaving, arriving = source.with_suffix(".leaving"), target.with_suffix(".arriving")
    if source.is_dir():
        if target.exists():
            raise UsageError(f"both {source} and {target} are the folder of {source.name}. Move the outdated one away")
        source.rename(leaving)
    if leaving.exists():
        if not target.exists():
            shutil.rmtree(arriving, ignore_errors=True)
            shutil.copytree(leaving, arriving, symlinks=True, copy_function=_copy_and_sync)
            arriving.rename(target)
        shutil.rmtree(leaving)


def _copy_and_sync(source: str, target: str) -> None:
    with Path(source).open("rb") as original, Path(target).open("wb") as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fsync(copy.fileno())
    shutil.copystat(source, target)
