"""`parlons run --broker`: a fresh system with one process per agent or group, removed afterwards."""

import asyncio
import logging
import math
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from parlons.errors import UsageError
from parlons.clocks.loops import on_stop_signal, run_briefly, stop_signals
from parlons.running import Ending, Plan
from parlons.scenario.text import Text
from parlons.trace.folders import LOCAL_BROKER, make_folder
from parlons.trace.reader import Trace
from parlons_protocols.encoding import encode

from . import child
from .address import Broker
from .admission import admit, remove
from .local import local_broker
from .recorder import Recorder
from .service import STOP_DEADLINE
from .topology import Topology

MOST_CRASHES_A_MINUTE = 10
_POLL = 0.05
_PATIENCE = 10.0
log = logging.getLogger("parlons.platform")


def launch(plan: Plan, folder: Path, ends_at_ctrl_c: bool) -> Ending:
    assert plan.broker
    with ExitStack() as stack:
        if ends_at_ctrl_c:
            for number in stop_signals():
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        broker = Broker(stack.enter_context(_local_broker_for(folder)) if plan.broker == "local" else plan.broker)
        with broker.channel():
            system = f"run-{secrets.token_hex(4)}"
        stack.callback(remove, broker, system, plan.agents)
        admit(broker, system, plan.agents)
        processes = [_Process(group, plan, broker, system, folder) for group in plan.scenario.groups]
        for process in processes:
            stack.callback(process.kill)
        return run_briefly(_Supervisor(plan, broker, system, folder, processes).supervise(ends_at_ctrl_c))


@contextmanager
def _local_broker_for(folder: Path) -> Iterator[str]:
    with local_broker() as url:
        make_folder(folder)
        (file := folder / LOCAL_BROKER).touch(0o600)
        try:
            file.write_text(url)
            yield url
        finally:
            file.unlink(missing_ok=True)


class _Process:
    def __init__(self, group: str, plan: Plan, broker: Broker, system: str, folder: Path) -> None:
        self.group, self._report = group, folder / "agents" / f"{group}.failure"
        self._home = plan.home
        self._crashes: list[float] = []
        self._running: subprocess.Popen[bytes] | None = None
        overrides = plan.overrides.items()
        # Through a socket, so that the password is in no command line and no environment.
        self._orders = {
            "scenario": plan.scenario.name if plan.scenario.bundled else plan.scenario.path,
            "set": [(key, True, it.text) if isinstance(it, Text) else (key, False, it) for key, it in overrides],
            "broker": broker.url,
            "system": system,
            "seed": plan.seed,
            "state": folder / "agents",
            "report": self._report,
            "path": sys.path,
        }

    def start(self) -> None:
        # A session of its own keeps Ctrl-C from it: the launcher stops everything in order.
        command = [sys.executable, "-P", "-m", child.__name__, self.group]
        self._line, theirs = socket.socketpair()
        with theirs:
            self._running = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=2, cwd=self._home, start_new_session=True
            )
        self._line.settimeout(_PATIENCE)
        with suppress(OSError):
            self._line.sendall(encode(self._orders) + b"\n")

    def backlog(self) -> int:
        with suppress(OSError, IndexError):
            self._line.sendall(b"\n")
            return int(self._line.recv(1024).split()[-1])
        return 0

    @property
    def status(self) -> int | None:
        return self._running.poll() if self._running else 0

    @property
    def failure(self) -> str | None:
        if self.status not in (child.AGENT_FAILED, child.WRONG_CALL):
            return None
        return (self._report.exists() and self._report.read_text("utf-8")) or f"{self.group} could not go on"

    def revive(self) -> str | None:
        """Restart it if it has crashed. Returns why the run cannot go on, if so."""
        if (status := self.status) is None or self.failure:
            return self.failure
        how = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        self._crashes = [when for when in (*self._crashes, time.monotonic()) if when > time.monotonic() - 60]
        if len(self._crashes) > MOST_CRASHES_A_MINUTE:
            return f"{self.group} crashed {len(self._crashes)} times within a minute ({how})"
        log.warning("%s crashed (%s), and is restarted", self.group, how)
        self.kill()
        self.start()
        return None

    def ask_to_stop(self) -> None:
        if self._running:
            self._line.close()

    def kill(self) -> None:
        if self._running:
            self.ask_to_stop()
            self._running.kill()
            self._running.wait()


class _Supervisor:
    def __init__(self, plan: Plan, broker: Broker, system: str, folder: Path, processes: list[_Process]) -> None:
        self._plan, self._broker, self._system, self._folder = plan, broker, system, folder
        self._processes = processes
        self._with_a_run = {name for name, make in plan.agents.items() if "run" in make()._hooks}
        self._results: dict[str, Any] = {}
        self._late: list[str] = []
        self._last_event = self._times_empty = 0
        self._least_mail, self._mail_shrank = math.inf, 0.0

    async def supervise(self, ends_at_ctrl_c: bool) -> Ending:
        recorder = Recorder(self._broker, self._system, self._folder)
        with on_stop_signal(recorder.station.over.set if ends_at_ctrl_c else None):
            async with recorder.recording({"scenario": self._plan.scenario.name, "seed": self._plan.seed}):
                for process in self._processes:
                    process.start()
                with Trace(self._folder) as trace:
                    failure = await self._watch(recorder, trace)
                    await self._stop_processes()
                    await self._until_recorded(recorder)
                    self._read_events(trace)
        for process in self._processes:
            if process.status == child.WRONG_CALL and failure in (None, process.failure):
                raise UsageError(process.failure)
        failure = failure or next((process.failure for process in self._processes if process.failure), None)
        if not failure and isinstance(recorder.station.error, UsageError):
            raise recorder.station.error
        failure = failure or str(recorder.station.error or "")
        results = {name: self._results[name] for name in self._plan.agents if name in self._results}
        return Ending(results, failure or None, sorted(set(self._late)))

    async def _watch(self, recorder: Recorder, trace: Trace) -> str | None:
        until = math.inf
        while time.monotonic() < until and not recorder.station.over.is_set():
            await asyncio.sleep(_POLL)
            self._read_events(trace)
            if self._with_a_run and self._with_a_run <= self._results.keys() and await self._mail_is_taken():
                break
            if failure := next(filter(None, (process.revive() for process in self._processes)), None):
                return failure
            everyone_is_up = len(recorder.directory.alive) >= len(self._plan.agents)
            if self._plan.duration is not None and until == math.inf and everyone_is_up:
                until = time.monotonic() + self._plan.duration
        return None

    def _read_events(self, trace: Trace) -> None:
        for event in trace.events(after=self._last_event):
            self._last_event = event["n"]
            if event["kind"] == "result":
                self._results[event["agent"]] = event["detail"]["result"]
            elif event["kind"] == "stop" and event["detail"]["late"]:
                self._late.append(event["agent"])

    def _waiting(self, queues: list[str]) -> int:
        with self._broker.channel() as channel:
            return sum(channel.queue_declare(queue, passive=True).method.message_count or 0 for queue in queues)

    def _unhandled(self) -> int:
        queued = self._waiting([Topology(self._system).mailbox(name) for name in self._plan.agents])
        return queued + sum(process.backlog() for process in self._processes)

    async def _mail_is_taken(self) -> bool:
        """What was sent before the last `run` returned is still handled, for as long as it grows less."""
        unhandled = await asyncio.to_thread(self._unhandled)
        self._times_empty = 0 if unhandled else self._times_empty + 1
        if 0 < unhandled < self._least_mail:
            self._least_mail, self._mail_shrank = unhandled, time.monotonic()
        elif unhandled and time.monotonic() - self._mail_shrank > _PATIENCE:
            log.warning("the run ends with %s messages that were not handled", f"{unhandled:,}")
            return True
        return self._times_empty >= 2  # once could be a message on its way

    async def _stop_processes(self) -> None:
        for process in self._processes:
            process.ask_to_stop()
        until = time.monotonic() + STOP_DEADLINE + 1
        while time.monotonic() < until and any(process.status is None for process in self._processes):
            await asyncio.sleep(_POLL / 5)
        for process in self._processes:
            if process.status in (None, 1):
                self._late += self._plan.scenario.groups[process.group]
            process.kill()

    async def _until_recorded(self, recorder: Recorder) -> None:
        seen, queue = -1, Topology(self._system).trace
        while not recorder.station.error:
            if not await asyncio.to_thread(self._waiting, [queue]) and seen == recorder.bodies:
                break
            seen = recorder.bodies
            await asyncio.sleep(2 * _POLL)
        recorder.commit()
