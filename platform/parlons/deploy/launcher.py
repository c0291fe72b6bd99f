"""`parlons run --broker`: a fresh system with one process per agent or group, removed afterwards."""

import asyncio
import json
import logging
import math
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from msgspec import Raw

from parlons.clocks.loops import on_stop_signal, run_briefly, stop_signals
from parlons.errors import UsageError
from parlons.host.stopping import STAGES, unhandled
from parlons.ports import Event
from parlons.scenario.plan import Ending, Plan
from parlons.scenario.text import Text
from parlons.trace.folders import LOCAL_BROKER, make_folder
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, remove, waiting
from parlons.transports.rabbit.topology import Topology
from parlons_protocols.encoding import encode
from parlons_protocols.groups import large_groups

from . import child
from .local import local_broker
from .recorder import Recorder
from .service import STOP_DEADLINE

MOST_CRASHES_A_MINUTE = 10
_POLL = 0.05
_PATIENCE = 10.0
"""Seconds for which the mail may fail to grow less, before its agents count as never falling quiet."""
_HURRIED = 1.0
log = logging.getLogger("parlons.platform")


def launch(plan: Plan, folder: Path, ends_at_ctrl_c: bool) -> Ending:
    url = plan.choices.broker
    assert url
    with ExitStack() as stack:
        if ends_at_ctrl_c:
            for number in stop_signals():
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        broker = Broker(stack.enter_context(_local_broker_for(folder)) if url == "local" else url)
        with broker.channel():
            system = f"run-{secrets.token_hex(4)}"
        stack.callback(remove, broker, system, plan.agents)
        admit(broker, system, plan.agents, groups=plan.scenario.groups.values())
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
        self.group = group
        self._report = folder / "agents" / f"{group}.failure"
        self._home = plan.home
        self._crashes: list[float] = []
        self._running: subprocess.Popen[bytes] | None = None
        overrides = (plan.choices.set or {}).items()
        # Through a pipe, so that the password is in no command line and no environment.
        self._orders = {
            "scenario": plan.scenario.name if plan.scenario.bundled else plan.scenario.path,
            "set": [(key, True, it.text) if isinstance(it, Text) else (key, False, it) for key, it in overrides],
            "broker": broker.url,
            "system": system,
            "seed": plan.choices.seed,
            "state": folder / "agents",
            "report": self._report,
            "path": sys.path,
        }

    def start(self) -> None:
        # A session or a process group of its own keeps Ctrl-C from it: the launcher stops everything in order.
        self._running = subprocess.Popen(
            [sys.executable, "-P", "-m", child.__name__, self.group],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._home,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._reports: SimpleQueue[child.Report] = SimpleQueue()
        threading.Thread(target=_listen, args=(self._running.stdout, self._reports), daemon=True).start()
        self._tell(encode(self._orders))

    def _tell(self, line: bytes) -> None:
        assert self._running and self._running.stdin
        with suppress(OSError):
            self._running.stdin.write(line + b"\n")
            self._running.stdin.flush()

    def report(self, stage: int) -> child.Report:
        while not self._reports.empty():  # they came too late
            self._reports.get()
        self._tell(b"%d" % stage)
        with suppress(Empty):
            return self._reports.get(timeout=_PATIENCE if self.status is None else 0)
        return child.Report()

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
        if self._running and self._running.stdin:
            with suppress(OSError):
                self._running.stdin.close()

    def kill(self) -> None:
        if self._running:
            self.ask_to_stop()
            self._running.kill()
            self._running.wait()


def _listen(stdout: IO[bytes], reports: SimpleQueue[child.Report]) -> None:
    with stdout:
        for line in stdout:
            with suppress(ValueError, TypeError):  # a start-up script of Python's may have printed something
                reports.put(child.Report(*json.loads(line)))
    reports.put(child.Report())  # for whoever still waits


class _Supervisor:
    def __init__(self, plan: Plan, broker: Broker, system: str, folder: Path, processes: list[_Process]) -> None:
        self._plan = plan
        self._broker = broker
        self._topology = Topology(system)
        self._folder = folder
        self._processes = processes
        self._results: dict[str, Any] = {}
        self._late: list[str] = []
        self._last_event = 0
        self._failure: str | None = None

    async def supervise(self, ends_at_ctrl_c: bool) -> Ending:
        plan = self._plan
        self._recorder = recorder = Recorder(self._broker, self._topology.system, self._folder, is_throwaway=True)
        about = {**plan.scenario.about, "seed": plan.choices.seed}
        with on_stop_signal(recorder.service.over.set if ends_at_ctrl_c else None):
            async with recorder.recording(about, light=plan.choices.trace == "light"):
                for process in self._processes:
                    process.start()
                with Trace(self._folder) as trace:
                    await self._watch(trace)
                    is_quiet = True
                    for stage in range(1, STAGES + 1):
                        is_quiet = await self._settle(stage, _PATIENCE if is_quiet else _HURRIED)
                    await self._stop_processes()
                    await self._until_recorded()
                    if not is_quiet:
                        await self._report_unhandled()
                    self._read_events(trace)
        failure, error = self._failure, recorder.service.error
        for process in self._processes:
            if process.status == child.WRONG_CALL and failure in (None, process.failure):
                raise UsageError(process.failure)
        failure = failure or next((process.failure for process in self._processes if process.failure), None)
        if not failure and isinstance(error, UsageError):
            raise error
        results = {name: self._results[name] for name in plan.agents if name in self._results}
        return Ending(results, failure or str(error or "") or None, sorted(set(self._late)))

    def _goes_on(self) -> bool:
        """Restart what has crashed. False once the run has failed or was interrupted."""
        self._failure = self._failure or next(filter(None, (process.revive() for process in self._processes)), None)
        return not (self._failure or self._recorder.service.over.is_set())

    async def _watch(self, trace: Trace) -> None:
        with_a_run = {name for name, agent in self._plan.agents.items() if "run" in agent._hooks}
        until, duration = math.inf, self._plan.choices.duration
        keeper, calendar = self._recorder.keeper, self._plan.scenario.calendar
        if duration is not None and calendar and calendar.counts_from_zero:
            keeper.until, duration = duration, None
        while time.monotonic() < until and self._goes_on() and not keeper.has_stopped:
            if with_a_run and with_a_run <= self._results.keys() and not keeper.in_lockstep:
                return
            await asyncio.sleep(_POLL)
            self._read_events(trace)
            if duration is not None and until == math.inf and all(it.is_up for it in await self._reports(0)):
                until = time.monotonic() + duration
        if stuck := ", ".join(keeper.stuck[:20]):
            self._failure = f"nothing can happen any more, and `run` has not returned in {stuck}"

    def _read_events(self, trace: Trace) -> None:
        for event in trace.events(after=self._last_event):
            self._last_event = event["n"]
            if event["kind"] == "result":
                self._results[event["agent"]] = event["detail"]["result"]
            elif event["kind"] == "stop" and event["detail"]["late"]:
                self._late.append(event["agent"])

    async def _reports(self, stage: int) -> list[child.Report]:
        running = [process for process in self._processes if process.status is None]
        return await asyncio.gather(*(asyncio.to_thread(process.report, stage) for process in running))

    async def _queued(self) -> dict[str, int]:
        """What waits in a shared mailbox goes by the name of its first agent."""
        groups = large_groups(self._plan.scenario.groups.values())
        apart = set(self._plan.agents).difference(*groups.values())
        queues = {name: self._topology.mailbox(name) for name in sorted(apart)}
        queues |= {members[0]: self._topology.mailbox(address) for address, members in groups.items()}
        return dict(zip(queues, await asyncio.to_thread(waiting, self._broker, queues.values()), strict=True))

    async def _settle(self, stage: int, patience: float) -> bool:
        """Take all to that stage of their stop, and let the mail be handled for as long as it grows less."""
        began = shrank = time.monotonic()
        least, quiet_at = math.inf, None
        while time.monotonic() < (shrank + patience if self._goes_on() else began + _HURRIED):
            reports = await self._reports(stage)
            if stage > 1:
                self._recorder.keeper.let_hooks_end()
            backlog = sum(report.backlog for report in reports) + sum((await self._queued()).values())
            if not backlog and quiet_at == reports:  # once could be a message on its way
                return True
            quiet_at = None if backlog else reports
            if 0 < backlog < least:
                least, shrank = backlog, time.monotonic()
            await asyncio.sleep(_POLL / 2)
        return False

    async def _report_unhandled(self) -> None:
        for name, count in (await self._queued()).items():
            if count and not self._recorder.service.error:
                detail = Raw(encode({"count": count, "reason": unhandled(count)}))
                self._recorder.writer.add([], [Event(None, "unhandled", time.time(), name, None, None, detail)])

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

    async def _until_recorded(self) -> None:
        recorder, seen = self._recorder, -1
        while not recorder.service.error:
            [queued] = await asyncio.to_thread(waiting, self._broker, [self._topology.trace])
            if not queued and seen == recorder.bodies:
                break
            seen = recorder.bodies
            await asyncio.sleep(2 * _POLL)
        recorder.commit()
