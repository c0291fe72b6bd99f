"""A process that `parlons run --broker` starts. Its orders come on stdin, and it stops when that closes."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

WRONG_CALL, AGENT_FAILED = 71, 70
"""Any other exit status but 0 is a crash."""


def main() -> int:
    orders = json.loads(sys.stdin.buffer.readline())
    sys.path[:] = orders["path"]

    from parlons.errors import AgentFailed, UsageError
    from parlons.output import log_to_stderr, printable
    from parlons.scenario.file import load
    from parlons.scenario.text import Text

    from .address import Broker
    from .service import serve_agents

    log_to_stderr()
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    overrides = {key: Text(value, "--set") if typed else value for key, typed, value in orders["set"]}
    try:
        scenario = load(orders["scenario"], overrides)
        names, broker, folder = scenario.groups[sys.argv[1]], Broker(orders["broker"]), Path(orders["state"])
        serve_agents(scenario, names, broker, orders["system"], folder, orders["seed"], True, quiet=True)
    except UsageError as error:
        print(printable(f"{sys.argv[1]}: {error}"), file=sys.stderr)
        return WRONG_CALL
    except AgentFailed as error:
        Path(orders["report"]).write_text(printable(str(error)), "utf-8")
        return AGENT_FAILED
    return 0


def _stop_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # offloaded code may still be running
