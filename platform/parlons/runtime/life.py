"""An agent's life: restore, `on_start`, then mail, periodic work and `run`; at the end `on_stop`."""

import asyncio
import itertools
import math
import re
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from parlons.errors import AgentFailed, Failed, Refused
from parlons.exits import exit_failure, is_from_a_signal
from parlons.masking import mask
from parlons_protocols.wire import WireError, encode

from .endpoint import Endpoint
from .seam import MAX_RECORD_BYTES, OWNER, Host, Mailbox

if TYPE_CHECKING:
    from parlons.agent import Agent

STOP_DEADLINE = 5.0
_NEVER_AWAITED = re.compile(r"coroutine '(?:.*\.)?(\w+)' was never awaited")
_SHOWN_ORDERS, _SHOWN_ITEMS, _SHOWN_BYTES, _PICTURE_BYTES = 100, 1000, 20_000, 2**20


def start(
    name: str,
    agent: "Agent",
    host: Host,
    mailbox: Mailbox,
    life_tag: str = "",
    before_run: Callable[[], Awaitable[None]] | None = None,
) -> Endpoint:
    endpoint = agent._running = Endpoint(name, agent, host, mailbox, life_tag)
    agent.name, saved = name, mailbox.load()
    endpoint.restore(saved)
    endpoint.event("start", life=endpoint.life, type=agent._blueprint.name, runs="run" in agent._hooks)
    if saved:
        endpoint.responder.interrupt(saved, f"a crash of {name}")
    if "on_start" in agent._hooks or "run" in agent._hooks or agent._blueprint.periodic:
        endpoint.main = endpoint.spawn(_live(endpoint, before_run))
    else:
        endpoint.open = True
    return endpoint


def describe(endpoint: Endpoint) -> None:
    """Put the description of the agent's class into the trace. Once for each class is enough."""
    blueprint = endpoint.variables.blueprint
    endpoint.event("description", type=blueprint.name, description=blueprint.description)


async def _live(endpoint: Endpoint, before_run: Callable[[], Awaitable[None]] | None) -> None:
    agent = endpoint.agent
    await _call(agent.on_start)
    endpoint.resume()
    if before_run and endpoint.life == 1 and ("run" in agent._hooks or agent._blueprint.periodic):
        await before_run()
    for method, period in agent._blueprint.periodic:
        seconds = getattr(agent, period) if isinstance(period, str) else period
        endpoint.periodic += (endpoint.spawn(_repeat(endpoint, method, seconds)),)
    if "run" in agent._hooks:
        value = await _call(agent.run)
        if endpoint.dead:
            return
        try:
            data = encode(value, nan_as_null=True)
            if len(data) > MAX_RECORD_BYTES and not endpoint.host.simulated:
                raise WireError(f"it has {len(data):,} bytes, and the limit is {MAX_RECORD_BYTES:,}. Write a file")
            result = mask(from_json(data))
        except WireError as error:
            raise Failed(f"cannot report the result of run: {error}") from None
        endpoint.event("result", result=result)
        endpoint.host.finished(endpoint.name, result)


async def _call(hook: Callable[..., Any], *args: Any) -> Any:
    try:
        value = hook(*args)
        return await value if isawaitable(value) else value
    except SystemExit as error:
        raise (error if is_from_a_signal(error) else exit_failure(error)) from None


async def _repeat(endpoint: Endpoint, method: Callable[..., Any], period: float) -> None:
    if not period > 0:
        raise Failed(f"the period of {method.__name__} must be above 0, not {period}")
    began, beat = endpoint.loop.time(), 0
    while True:
        # Beats stay on one grid, and those that a slow call overran are skipped.
        beat = max(beat + 1, math.ceil((endpoint.loop.time() - began) / period))
        await asyncio.sleep(began + beat * period - endpoint.loop.time())
        try:
            await _call(method, endpoint.agent)
        except* (Refused, Failed, TimeoutError) as errors:
            error = errors.exceptions[0]
            endpoint.log.warning("%s: %s", method.__name__, endpoint.note_error(error, method.__name__))


async def stop(endpoints: Collection[Endpoint], deadline: float = STOP_DEADLINE) -> list[str]:
    """Stop agents together, so that each can still answer the others' `on_stop`. Returns who was late."""
    loop = asyncio.get_running_loop()
    until = loop.time() + deadline
    for endpoint in endpoints:
        endpoint.stopping = True
    own_work = {task: e.name for e in endpoints for task in (e.main, *e.periodic) if task and task.cancel()}
    late = await _outlasting(own_work, deadline / 2)
    hooks = {e.spawn(_on_stop(e)): e.name for e in endpoints if (e.open or e.paused) and "on_stop" in e.agent._hooks}
    late += await _outlasting(hooks, until - loop.time())
    for endpoint in endpoints:
        endpoint.open, endpoint.ending = False, True
    the_rest = {task: e.name for e in endpoints for task in list(e.tasks) if task.cancel()}
    late += await _outlasting(the_rest, max(until - loop.time(), 0.1))
    for endpoint in endpoints:
        endpoint.responder.interrupt({}, f"the stop of {endpoint.name}")
        endpoint.trace(status(endpoint))
        endpoint.event("stop", late=endpoint.name in late)
        endpoint.commit()
        endpoint.dead = True
    return sorted(set(late))


async def _on_stop(endpoint: Endpoint) -> None:
    await _call(endpoint.agent.on_stop)


async def _outlasting(tasks: dict[asyncio.Task[Any], str], seconds: float) -> list[str]:
    return [tasks[task] for task in (await asyncio.wait(tasks, timeout=seconds))[1]] if tasks else []


@contextmanager
def catching_forgotten_awaits() -> Iterator[None]:
    """Python only warns of a call that was never awaited. In an agent that is a message never sent: fail it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", _NEVER_AWAITED.pattern, RuntimeWarning)
        show = warnings.showwarning

        def show_or_fail(
            message: Warning | str, category: type[Warning], filename: str, lineno: int, *more: Any
        ) -> None:
            endpoint, forgotten = OWNER.get(), _NEVER_AWAITED.match(str(message))
            if not (endpoint and forgotten):
                show(message, category, filename, lineno, *more)
            elif not endpoint.ending:
                mistake = f"{forgotten[1]}(...) was not awaited, so it did nothing. Write `await` before it"
                endpoint.fail(AgentFailed(f"{filename}, near line {lineno}: {mistake}"))

        warnings.showwarning = show_or_fail  # type: ignore[assignment]
        yield


def status(endpoint: Endpoint) -> bytes:
    """What the console shows of an agent: its variables, which conditions hold, its progress and its picture."""
    agent, values, blueprint = endpoint.agent, endpoint.variables.values, endpoint.variables.blueprint
    detail: dict[str, Any] = {
        "variables": {name: _shown(values[name]) for name in blueprint.public},
        "conditions": {
            condition.text: condition.holds(values)
            for condition in itertools.chain.from_iterable(action.requires for action in blueprint.actions.values())
            if all(name in values for name in condition.names)
        },
        "orders": list(itertools.islice(blueprint.orders(values), _SHOWN_ORDERS)),
        "progress": agent._progress,
    }
    if "picture" in agent._hooks and (endpoint.open or endpoint.paused or endpoint.ending):
        try:
            detail["picture"] = picture = agent.picture()
            if len(encode(picture)) > _PICTURE_BYTES:
                raise ValueError(f"a picture has at most {_PICTURE_BYTES:,} bytes")
        except Exception as error:
            detail["picture"] = {"text": f"picture() raised {error!r}", "svg": None}
    record = {"kind": "status", "at": endpoint.host.now(), "agent": endpoint.name, "detail": detail}
    return encode(record, nan_as_null=True)


def _shown(value: Any) -> Any:
    if isinstance(value, list | dict | set | tuple) and len(value) > _SHOWN_ITEMS:
        return f"(too large to show: {len(value):,} items)"
    try:
        size = 0 if value is None or isinstance(value, int | float) else len(encode(value, nan_as_null=True))
    except WireError as error:
        return f"(cannot be shown: {error})"
    return value if size <= _SHOWN_BYTES else f"(too large to show: {size:,} bytes)"
