"""A process that `parlons run --broker` starts.

Its stdin is a socket. The first line holds its orders; each further line asks how much mail it has not yet
handled; and it stops when the socket closes.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

WRONG_CALL, AGENT_FAILED = 71, 70
"""Any other exit status but 0 is a crash."""


def main() -> int:
    parent = socket.socket(fileno=os.dup(0)).makefile("rwb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    orders = json.loads(parent.readline())
    sys.path[:] = orders["path"]

    from parlons.errors import AgentFailed, UsageError
    from parlons.output import log_to_stderr, printable
    from parlons.scenario.file import load
    from parlons.scenario.text import Text

    from .address import Broker
    from .service import serve_agents

    log_to_stderr()
    stations: list[Any] = []
    threading.Thread(target=_attend, args=(parent, stations), daemon=True).start()
    overrides = {key: Text(value, "--set") if typed else value for key, typed, value in orders["set"]}
    try:
        scenario = load(orders["scenario"], overrides)
        names, broker, folder = scenario.groups[sys.argv[1]], Broker(orders["broker"]), Path(orders["state"])
        serve_agents(scenario, names, broker, orders["system"], folder, orders["seed"], True, stations.append)
    except (UsageError, AgentFailed) as error:
        try:
            Path(orders["report"]).write_text(printable(str(error)), "utf-8")
        except OSError:  # a full disk must not hide the cause
            print(printable(f"{sys.argv[1]}: {error}"), file=sys.stderr)
        return WRONG_CALL if isinstance(error, UsageError) else AGENT_FAILED
    return 0


def _attend(parent: IO[bytes], stations: list[Any]) -> None:
    with suppress(OSError):
        while parent.readline():
            parent.write(b"%d\n" % sum(station.backlog for station in stations))
            parent.flush()
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # offloaded code may still be running
