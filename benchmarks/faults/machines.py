"""What happens to real machines: a power cut, a broker's disk put back, and a clock that is wrong.

python -m faults.machines SECONDS ARGUMENT...     is `parlons ARGUMENT...` on a clock that is so far ahead
"""

import runpy
import shutil
import sqlite3
import struct
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from parlons.deploy.local import ProcessNode
from parlons.stores.file import log_of, verify
from parlons.stores.mark import read_mark


def drop_what_was_not_synced(state: Path) -> int:
    """Cut those commits off the log of a state file whose process is dead, and return how many they were.

    The layout of the log and of its index is that of https://sqlite.org/walformat.html.
    """
    log, index = log_of(state), state.with_name(state.name + "-shm")
    if not (log.exists() and index.exists() and log.stat().st_size > 32 and index.stat().st_size > 132):
        return 0
    with TemporaryDirectory() as folder:
        for file in (state, log):
            shutil.copy(file, folder)
        with closing(sqlite3.connect(Path(folder, state.name))) as copy:
            unsynced = verify(copy, state)[0].commits - read_mark(state).commits
    data = log.read_bytes()
    frame = 24 + int.from_bytes(data[8:12])
    [checkpointed] = struct.unpack_from("I", index.read_bytes(), 128)  # a checkpoint syncs the log first
    ends = [32 + checkpointed * frame]
    for start in range(ends[0], len(data) - frame + 1, frame):
        if data[start + 8 : start + 16] == data[16:24] and any(data[start + 4 : start + 8]):
            ends.append(start + frame)
    dropped = max(0, min(unsynced, len(ends) - 1))
    log.write_bytes(data[: ends[-1 - dropped]])
    index.unlink()
    return dropped


def copy_data(node: ProcessNode, to: Path) -> None:
    """While the node is down."""
    shutil.rmtree(to, ignore_errors=True)
    shutil.copytree(node._folder / "data", to)


def put_data_back(node: ProcessNode, copy: Path) -> None:
    shutil.rmtree(node._folder / "data")
    shutil.copytree(copy, node._folder / "data")


if __name__ == "__main__":
    ahead, true_time = float(sys.argv.pop(1)), time.time
    time.time = lambda: true_time() + ahead
    runpy.run_module("parlons", run_name="__main__")
