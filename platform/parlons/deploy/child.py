"""A process that `parlons run --broker` starts.

The first line of its stdin holds its orders. Each further line says up to which stage it is to stop, and is answered
with a `Report` on its stdout. It stops altogether when its stdin closes. Its agents get neither of the two.
"""

import asyncio
import atexit
import io
import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, NoReturn, cast

from parlons.errors import AgentFailed, UsageError
from parlons.output import flush_open_files, log_to_stderr, printable
from parlons.scenario.build import build
from parlons.scenario.file import load
from parlons.scenario.text import Text
from parlons.transports.rabbit.address import Broker

from .service import Service, Site, serve_agents

WRONG_CALL, AGENT_FAILED = 71, 70
"""Any other exit status but 0 is a crash."""
_BLOCKED_AFTER = 0.5
_WAIT_FOR_THREADS = 1.0


class Report(NamedTuple):
    is_up: bool = False
    backlog: int = 1
    """What it has yet to handle, send or stop."""
    arrivals: int = 0


def main(services: list[Service]) -> int:
    parent, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    orders = json.loads(parent.readline())
    sys.path[:] = orders["path"]
    log_to_stderr()
    logging.getLogger("parlons.scenario.rows").disabled = True  # the launcher has named the skipped columns
    threading.Thread(target=_attend, args=(parent, reports, services), daemon=True).start()
    overrides = {key: Text(value, "--set") if typed else value for key, typed, value in orders["set"]}
    try:
        scenario = load(orders["scenario"], overrides)
        where = Broker(orders["broker"]), orders["system"], Path(orders["state"])
        site = Site(
            *where,
            orders["seed"],
            known=scenario.agents,
            groups=list(scenario.groups.values()),
            waits_for_peers=True,
            is_throwaway=True,
            scenario=scenario,
        )
        serve_agents(site, build(scenario, scenario.groups[sys.argv[1]]), services.append)
    except (UsageError, AgentFailed) as error:
        try:
            Path(orders["report"]).write_text(printable(str(error)), "utf-8")
        except OSError:  # a full disk must not hide the cause
            print(printable(f"{sys.argv[1]}: {error}"), file=sys.stderr)
        return WRONG_CALL if isinstance(error, UsageError) else AGENT_FAILED
    return 0


def _attend(parent: IO[bytes], reports: IO[bytes], services: list[Service]) -> None:
    with suppress(OSError, RuntimeError):  # the loop may have closed
        while line := parent.readline():
            report = _report(services[0], int(line)) if services and services[0].is_up else Report()
            reports.write(json.dumps(report).encode() + b"\n")
    if sys.platform == "win32":  # where os.kill would end the process on the spot
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)


def _report(service: Service, stage: int) -> Report:
    host, link = service.host, service.transport.link
    asyncio.run_coroutine_threadsafe(service.stop.go_on_to(stage), host.turn.loop)

    async def look() -> int:
        host.commit()
        unconfirmed = len(host.outbox.senders()) if link and not link.is_blocked else 0
        return host.backlog + unconfirmed + (service.stop.stages_done < stage)

    try:
        backlog = asyncio.run_coroutine_threadsafe(look(), host.turn.loop).result(_BLOCKED_AFTER)
    except TimeoutError:
        backlog = 1 + host.backlog + (link.unseen().total() if link else 0)
    return Report(True, backlog, service.transport.arrivals)


def _end(status: int) -> NoReturn:
    """As any Python program ends, except that offloaded code which is still running cannot hold it up."""

    def leave_threads_behind() -> None:
        atexit._run_exitfuncs()
        os._exit(status)

    signal.signal(signal.SIGTERM, lambda *_: None)  # the launcher may yet ask it to stop
    timer = threading.Timer(_WAIT_FOR_THREADS, leave_threads_behind)
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)  # Python runs the last hook first, once the threads have ended
    sys.exit(status)


if __name__ == "__main__":
    # It leads to the launcher's stderr.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace", line_buffering=os.isatty(2))
    atexit.register(flush_open_files)  # after the agents' own hooks
    served: list[Service] = []  # held here, so that the agents' files are still open then
    _end(main(served))
