"""A system as it is deployed: `parlons record`, and a `parlons agent` for each process."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from parlons.scenario.file import load
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, remove

PARLONS = Path(sys.executable).with_name("parlons")


def new_system() -> str:
    return f"bench-{secrets.token_hex(4)}"


@contextmanager
def services(scenario: Path, processes: list[list[str]], broker: str, system: str = "") -> Iterator[IO[bytes]]:
    """Gives what the last of them prints. The files lie beside the scenario, as those of a run do."""
    system = system or new_system()
    folder = scenario.parent
    environment = os.environ | {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}
    with ExitStack() as stack:

        def start(*words: str | Path) -> IO[bytes]:
            process = stack.enter_context(subprocess.Popen([PARLONS, *words], env=environment, stdout=subprocess.PIPE))
            stack.callback(process.terminate)
            assert process.stdout
            return process.stdout

        loaded = load(str(scenario), {})
        names = list(loaded.agents)
        admit(Broker(broker), system, names, groups=loaded.groups.values())
        stack.callback(remove, Broker(broker), system, names)
        start("record", "--out", folder)
        # It ends once the recorder answers, whose start must not be timed.
        subprocess.run([PARLONS, "agents"], env=environment, check=True, stdout=subprocess.DEVNULL)
        state = "--state", folder / "agents"
        yield [start("agent", scenario, *some, *state, "--wait-for-peers") for some in processes][-1]
