"""`parlons agents`."""

import json
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parlons.errors import AgentFailed, Failed, Refused, UsageError, suggest

from .options import DEFAULT_SYSTEM, BrokerOption, JsonOption, SystemOption
from .schemas import alternatives

if TYPE_CHECKING:
    from parlons.agent import Agent
    from parlons.connection import Connection
    from parlons_protocols import ActionDescription, Description
    from parlons_protocols.contents import Activity

_MOST_ASKED = 1000
_IDLE = {"mailbox": 0, "outbox_age": 0.0, "turn": 0.0}
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}


def agents(
    names: Annotated[list[str] | None, typer.Argument(metavar="[AGENT]...", help="Default: all.")] = None,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    cancel: Annotated[
        str | None, typer.Option(metavar="ID", help="Cancel this running work of AGENT, and wait until it has ended.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the agents that are alive, what each can do, and its running work and pending timers.

    An agent that is not idle also shows its load: how much waits in its mailbox, for how long the oldest mail in its
    service's outbox has waited, and its service's longest turn in the last minute. A large group has one mailbox.
    """
    from parlons.connection import connect
    from parlons.output import printable
    from parlons_protocols import DIRECTORY

    if cancel is not None and len(names or ()) != 1:
        raise UsageError("name the one agent whose work it is: parlons agents AGENT --cancel ID")
    with connect(broker, system) as visitor:
        if names and cancel is not None:
            print(printable(_cancel(visitor, names[0], cancel)))
            return
        alive = _alive(visitor, system, names)
        loads = visitor.request(DIRECTORY, "loads", timeout=10)
        is_crowd = not names and len(alive) > _MOST_ASKED
        doing = {} if is_crowd else visitor.run(_activities(visitor.agent, list(alive)))
    if as_json:
        records = {
            name: description.model_dump(mode="json") | {"load": loads.get(name, _IDLE)}
            for name, description in alive.items()
        }
        print(json.dumps({name: records[name] | (doing[name].model_dump() if name in doing else {}) for name in alive}))
        return
    kinds = [list(alike) for _, alike in groupby(alive, key=lambda name: id(alive[name]))]
    entries = [_entry(alike, alive[alike[0]]) for alike in kinds]
    busy = groupby((name for name in alive if name in loads), key=loads.get)
    entries += filter(None, ["\n".join(_load(list(alike), load) for load, alike in busy)])
    entries += [_activity(name, it) for name, it in doing.items() if it.work or it.timers]
    if is_crowd:
        entries.append(f"Of more than {_MOST_ASKED:,} agents, name those whose work and timers you want to see.")
    print(printable("\n\n".join(entries)) or f"No agent is alive in the system {system}.")


def _alive(visitor: "Connection", system: str, names: list[str] | None) -> dict[str, "Description"]:
    try:
        alive = visitor.agents(timeout=10)
    except TimeoutError:
        raise AgentFailed(f"the directory of {system} does not answer. Is `parlons record` running?") from None
    for name in names or ():
        if name not in alive:
            raise UsageError(f"no agent named {name} is alive. {suggest(name, alive, 'live agents')}")
    return {name: alive[name] for name in names} if names else alive


async def _activities(visitor: "Agent", names: list[str]) -> dict[str, "Activity"]:
    """An agent in another language does not tell, and nor does one that has just died."""
    import asyncio

    from parlons.connection.calls import activity

    answers = await asyncio.gather(*(activity(visitor, name, timeout=2) for name in names), return_exceptions=True)
    return {name: it for name, it in zip(names, answers, strict=True) if not isinstance(it, BaseException)}


def _cancel(visitor: "Connection", name: str, work: str) -> str:
    try:
        return "Cancelled." if visitor.cancel(name, work) else "It ended before it could be cancelled."
    except (Refused, Failed, TimeoutError) as error:
        raise AgentFailed(str(error)) from None


def _activity(name: str, activity: "Activity") -> str:
    from parlons.trace.wording import duration

    now, lines = activity.now, [f"{name} is busy with:" if activity.work else f"{name} will do:"]
    for work in activity.work:
        asked = f" for {work.sender}, asked {duration(now - work.since)} ago," if work.since else ""
        left = f", {duration(work.until - now)} more" if work.until else ""
        place = f" at {work.where}" if work.where else ""
        handle = f"  (id {work.id})" if work.id else ""
        lines.append(f"  {work.name}{asked} waits{place}: {work.waits_for}{left}{handle}")
    lines += [f"  and {activity.more_work:,} more"] if activity.more_work else []
    for timer in activity.timers:
        lines.append(f"  {timer.action} in {duration(timer.at - now)}  (key {timer.key})")
    lines += [f"  and {activity.more_timers:,} more timers"] if activity.more_timers else []
    return "\n".join(lines)


def _load(names: list[str], load: dict[str, float]) -> str:
    from parlons.output import listed

    figures = f"mailbox {load['mailbox']:,}, outbox {load['outbox_age']:,.1f} s, turn {load['turn'] * 1000:,.0f} ms"
    return f"{listed(names)}  load: {figures}"


def _entry(names: list[str], description: "Description") -> str:
    lines = [f"{', '.join(names)}  {_first_line(description.doc)}".rstrip()]
    for name, action in description.actions.items():
        requires = f"  requires {' and '.join(action.requires)}" if action.requires else ""
        lines.append(f"  {name}({_parameters(action)}){requires}  {_first_line(action.doc)}".rstrip())
    for label, items in (
        ("variables", description.variables),
        ("topics", description.topics),
        ("bids", description.bids),
    ):
        lines += [f"  {label}: {', '.join(items)}"] if items else []
    return "\n".join(lines)


def _first_line(doc: str) -> str:
    return f"# {doc.splitlines()[0]}" if doc.strip() else ""


def _parameters(action: "ActionDescription") -> str:
    def shown(name: str, schema: dict[str, Any]) -> str:
        default = f" = {json.dumps(schema['default'])}" if "default" in schema else ""
        return f"{name}: {kind(schema)}{default}"

    def kind(schema: dict[str, Any]) -> str:
        options = alternatives(schema, action.parameters)
        choices = list(dict.fromkeys(choice for option in options for choice in _choices(option)))
        return " | ".join(choices[:8]) + (" | ..." if len(choices) > 8 else "")

    return ", ".join(shown(name, schema) for name, schema in action.parameters.get("properties", {}).items())


def _choices(schema: dict[str, Any]) -> list[str]:
    kind = str(schema.get("type", "any"))
    return [json.dumps(value) for value in schema.get("enum", ())] or [_TYPES.get(kind, kind)]
