"""One run of a sweep, as an executor's task. The task hands it to a worker process, wherever the executor puts it."""

import atexit
import io
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parlons.errors import UsageError
from parlons.trace.folders import make_folder

from .outcome import OUTCOME, Outcome

OUTPUT, CHANGED = "output.txt", "changed.txt"


class Changed(UsageError):
    """A run would be made from other code than the sweep's earlier ones."""


@dataclass(frozen=True)
class Order:
    call: str
    """Differs for each call of `sweep`."""
    home: Path
    search_path: list[str]
    scenario: str | Path
    seed: int
    options: bytes
    """For `make_plan`. They stay pickled until the run begins, since a value's class may be the scenario's own."""
    folder: Path
    columns: dict[str, Any]
    """What tells the run from the others in a table."""
    recorded: dict[str, Any]
    """What its run.json says of where the scenario is."""
    paths: dict[str, Path]
    digests: dict[str, str]
    versions: dict[str, str]

    @property
    def project(self) -> Path:
        return self.scenario.parent if isinstance(self.scenario, Path) else self.home


def fulfil(order: Order, files: dict[str, bytes]) -> bytes | None:
    """Make the run in its folder. A machine that does not share that folder works on `files`, and returns a zip."""
    if order.folder.parent.is_dir() and (not files or all(path.exists() for path in order.paths.values())):
        _run(order)
        return None
    with tempfile.TemporaryDirectory(prefix="parlons-") as scratch:
        moved = _moved(order, Path(scratch).resolve())
        for name, content in files.items():
            make_folder(moved.paths[name].parent)
            moved.paths[name].write_bytes(content)
        make_folder(moved.home)
        _run(moved)
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in sorted(moved.folder.rglob("*"), key=lambda it: it.name == OUTCOME):
                archive.write(file, file.relative_to(moved.folder))
        return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)


def _moved(order: Order, root: Path) -> Order:
    def under(path: Path) -> Path:
        return root.joinpath(*Path(os.path.normpath(order.home / path)).parts[1:])

    return replace(
        order,
        home=under(order.home),
        search_path=[str(under(Path(entry))) for entry in order.search_path],
        scenario=under(order.scenario) if isinstance(order.scenario, Path) else order.scenario,
        folder=under(order.folder),
        paths={name: under(path) for name, path in order.paths.items()},
    )


def _run(order: Order) -> None:
    shutil.rmtree(order.folder, ignore_errors=True)
    make_folder(order.folder)
    status = _workers.run(order)
    if (order.folder / CHANGED).exists():
        raise Changed((order.folder / CHANGED).read_text("utf-8"))
    output = order.folder / OUTPUT
    if not (order.folder / OUTCOME).exists():
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        last_lines = output.read_text("utf-8", errors="replace").splitlines()[-1:] if output.exists() else []
        Outcome(error=": ".join([f"its process {how}", *last_lines])).write(order.folder / OUTCOME)
    if output.exists() and not output.stat().st_size:
        output.unlink()


class _Workers:
    """Those that this process has started. A call of `sweep` has its own, which got the environment of that time."""

    def __init__(self) -> None:
        self._calls: dict[subprocess.Popen[bytes], str] = {}
        self._idle: list[subprocess.Popen[bytes]] = []
        self._ended: set[str] = set()
        self._lock = threading.Lock()

    def run(self, order: Order) -> int:
        worker = self._take(order.call)
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(pickle.dumps(order))
            worker.stdin.flush()
            status = int(worker.stdout.readline())
            self._idle.append(worker)
        except (OSError, ValueError):  # it has ended
            status = self._end(worker)
        self._check(order.call)
        return status

    def _check(self, call: str) -> None:
        if call in self._ended:
            raise UsageError("the sweep has stopped")

    def _take(self, call: str) -> subprocess.Popen[bytes]:
        with self._lock:
            self._check(call)
            while self._idle:
                worker = self._idle.pop()
                if self._calls.get(worker) == call and worker.poll() is None:
                    return worker
                self._end(worker)
            environment = os.environ | {"PYTHONHASHSEED": "0"}  # as under `parlons run`: a set has one order
            command = [sys.executable, "-P", "-m", "parlons.studies.worker"]
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
            self._calls[worker] = call
            return worker

    def _end(self, worker: subprocess.Popen[bytes]) -> int:
        assert worker.stdin and worker.stdout
        self._calls.pop(worker, None)
        with suppress(OSError):
            worker.stdin.close()
        status = worker.wait()
        worker.stdout.close()
        return status

    def end(self, call: str | None = None) -> None:
        """End one call's workers, or all, with the runs that they are making."""
        with self._lock:
            self._ended.add(call or "")
            for worker in [worker for worker, its_call in self._calls.copy().items() if call in (None, its_call)]:
                self._end(worker)


_workers = _Workers()
end_workers = _workers.end
atexit.register(end_workers)
