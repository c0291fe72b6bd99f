"""`sys.exit` in an agent's code is that agent's failure. Left alone, asyncio would end the whole process."""

import asyncio
import signal
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

from .agent import Agent
from .errors import AgentFailed
from .runtime.endpoint import Endpoint

T = TypeVar("T")


def exit_failure(error: SystemExit) -> AgentFailed:
    call = traceback.extract_tb(error.__traceback__)[-1]
    return AgentFailed(
        f"{call.filename}, line {call.lineno}: sys.exit({'' if error.code is None else repr(error.code)}) was called. "
        "An agent ends by returning from run, or by raising Failed"
    )


def is_from_a_signal(error: SystemExit) -> bool:
    """Then the program that hosts the run was told to end, whichever agent was running."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def run_despite_exits(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Catching an exit here, outside the loop, covers actions, handlers and callbacks at no cost for each."""
    task = loop.create_task(work)
    while True:
        try:
            return loop.run_until_complete(task)
        except SystemExit as error:
            if is_from_a_signal(error):
                raise
            owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
            culprit = next(filter(None, map(_endpoint_of, owners)), None)
            if culprit is None or task.done():
                raise exit_failure(error) from None
            culprit.abort(exit_failure(error))


def _endpoint_of(owner: object) -> Endpoint | None:
    return owner._running if isinstance(owner, Agent) else owner if isinstance(owner, Endpoint) else None
