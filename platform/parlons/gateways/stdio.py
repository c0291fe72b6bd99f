"""MCP's lines on stdin and stdout, within the gateway's limits, and out of the reach of the agents' `print`."""

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, cast

import anyio
import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from parlons_protocols.encoding import decode

from .limits import MAX_BYTES, Rate

_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,15}|0|"[ !#-\[\]-~]{0,100}")'
_FIRST_ID, _LAST_ID = re.compile(rb"^\s*{[^{]*?" + _ID), re.compile(_ID + rb"[^}]*}\s*$")


class Pipes:
    """Takes stdin and stdout for good. Make it before any agent's module is imported."""

    def __init__(self) -> None:
        self.incoming: BinaryIO = os.fdopen(os.dup(0), "rb")
        self.outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(sys.stderr.fileno(), 1)


@asynccontextmanager
async def speaking(pipes: Pipes, rate: int) -> AsyncIterator[tuple[Any, Any]]:
    """The library's two streams. Lines that come faster than `rate` wait, and one that is too long gets an error."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str | types.JSONRPCError | None] = asyncio.Queue()
    room = threading.Semaphore(4)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            for line in _lines(pipes.incoming, Rate(rate)):
                room.acquire()
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, None)

    async def sound_lines() -> AsyncIterator[str]:
        while (line := await lines.get()) is not None:
            room.release()
            if isinstance(line, str):
                yield line
            else:
                await outgoing.send(SessionMessage(line))

    # A daemon, since nothing can interrupt its reading when the gateway is told to stop.
    threading.Thread(target=read, name="parlons-stdin", daemon=True).start()
    async with stdio_server(cast(Any, sound_lines()), anyio.wrap_file(pipes.outgoing)) as (incoming, outgoing):
        yield incoming, outgoing


def _lines(file: BinaryIO, rate: Rate) -> Iterator[str | types.JSONRPCError]:
    while line := file.readline(MAX_BYTES + 1):
        while not rate.allows_one():
            time.sleep(1 / rate.per_second)
        if len(line) <= MAX_BYTES:
            yield line.decode(errors="replace")
            continue
        start, end = line[:500], line[-500:]
        while not end.endswith(b"\n") and (more := file.readline(MAX_BYTES)):
            end = (end + more)[-500:]
        found = _FIRST_ID.search(start) or _LAST_ID.search(end)
        error = types.ErrorData(code=types.INVALID_REQUEST, message=f"A request may have {MAX_BYTES:,} bytes.")
        yield types.JSONRPCError(jsonrpc="2.0", id=decode(found[1]) if found else None, error=error)
