"""The calls that a connection has and an agent has not."""

from parlons.actor.conversations import DEFAULT_TIMEOUT, read
from parlons.agent import Agent
from parlons.times.durations import Duration
from parlons_protocols import DIRECTORY, Description
from parlons_protocols.contents import ACTIVITY, Activity, Result
from parlons_protocols.tables import CANCEL_WORK


async def agents(agent: Agent, *, timeout: Duration = DEFAULT_TIMEOUT) -> dict[str, Description]:
    """The live agents, by name, with what each can do. Raises TimeoutError if the directory does not answer."""
    alive = {}
    for kind in await Agent.request(agent, DIRECTORY, "catalogue", timeout=timeout):
        alive.update(dict.fromkeys(kind["names"], Description.model_validate(kind["description"])))
    return alive


async def activity(agent: Agent, peer: str, *, timeout: Duration = DEFAULT_TIMEOUT) -> Activity:
    """The progress of `peer`, its running work with what each piece waits for, and its pending timers.

    A connection with a `name` sees the progress, and only the work that it asked for.
    """
    return Activity.model_validate(await Agent.query(agent, peer, ACTIVITY, timeout=timeout))


async def cancel(
    agent: Agent, peer: str, id: str | None = None, *, key: str | None = None, timeout: Duration = DEFAULT_TIMEOUT
) -> bool:
    """Cancel running work of `peer`, by the `id` that `activity` shows or the `key` under which it was asked for.

    It waits until the work has cleaned up, and returns False if the work ended in another way. Whoever asked for
    the work gets `Failed` with the code "cancelled".

    Raises Refused if no such work runs, or if this connection may not cancel it. Its asker always may, and so may the
    broker's administrator. Another visitor may if the action's conditions on `sender` hold for it.
    """
    if (id is None) == (key is None):
        raise TypeError("name the work by its id, or else by key=")
    answer = await agent._parlons.conversations.call(peer, CANCEL_WORK, "request", {"id": id, "key": key}, timeout)
    return bool(read(answer, Result).result)
