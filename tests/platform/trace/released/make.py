"""Made the files beside it, with the release of commit 635ec45 on PYTHONPATH: `python make.py`, in this folder.

`simulated` and `recorded` are its traces of one scenario. `bodies.json` is what its recorder took from the broker.
Each `.jsonl` is what its `parlons trace --format jsonl` printed. In the one traceback, the folder was renamed.
"""

import gzip
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import parlons
from parlons import Agent, Failed, Refused, action, bid, variable

SCENARIO = """
[agents.taxi]
class = "make:Taxi"
count = 2

[agents.rider]
class = "make:Rider"
"""


class Taxi(Agent):
    free: bool = variable(True)

    @bid("drive")
    def quote(self) -> int:
        return 1

    @action(requires="free")
    def drive(self) -> None:
        self.free = False
        self.record(fares=1)

    @action
    def fly(self) -> float:
        return 1 / 0


class Rider(Agent):
    async def run(self) -> str:
        self.tags["episode"] = 1
        for _ in range(2):
            await self.contract_net(["taxi_1", "taxi_2"], "drive")
        for peer, job in (("taxi_1", "drive"), ("taxi_2", "fly"), ("bus", "drive")):
            with suppress(Refused, Failed):
                await self.request(peer, job)
        return "home"


def main() -> None:
    from parlons.rabbit.recorder import Recorder

    bodies, add = [], Recorder.add

    def copy_and_add(recorder: Recorder, author: str, body: bytes) -> None:
        bodies.append((author, body.decode()))
        add(recorder, author, body)

    Recorder.add = copy_and_add
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "taxis.toml").write_text(SCENARIO)
        for name, broker in (("simulated", None), ("recorded", "local")):
            run = parlons.run(Path(scratch) / "taxis.toml", broker=broker, out=Path(scratch) / name)
            Path(f"{name}.sqlite.gz").write_bytes(gzip.compress((run.folder / "trace.sqlite").read_bytes(), mtime=0))
    Path("bodies.json").write_text(json.dumps(bodies, indent=1) + "\n")


if __name__ == "__main__":
    main()
