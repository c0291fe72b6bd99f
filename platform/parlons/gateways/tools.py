"""Descriptions as a flat list of tools, which is how MCP and A2A name what can be done."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parlons_protocols import ActionDescription, Description
from parlons_protocols.contents import JsonSchema

LIST_AGENTS, WHAT_ORDER, READ_VARIABLES = "list_agents", "what_order", "read_variables"
WATCH_VARIABLES = "watch_variables"
_MOST_LISTED = 50
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Tool:
    name: str
    doc: str
    arguments: JsonSchema
    result: JsonSchema
    """Of the object `{"result": ...}`."""
    agents: frozenset[str] = frozenset()
    chooser: str = "agent"
    """The argument that names one of `agents`. It may be left out where there is only one."""
    action: str | None = None
    """None for the gateway's own tools, which change nothing."""


def tools_of(agents: Mapping[str, Description], can_watch: bool) -> dict[str, Tool]:
    """One for each action, whatever the number of agents that have it, and those that look at the agents."""
    tools = {it.name: it for it in _own_tools(agents, can_watch)}
    sharing: dict[tuple[str, str], list[str]] = defaultdict(list)
    for agent, description in agents.items():
        for action, declared in description.actions.items():
            sharing[action, declared.model_dump_json()].append(agent)
    for (action, _), names in sharing.items():
        stems = {re.sub(r"[\W_]*\d+$", "", name) for name in names} if len(names) > 1 else set(names)
        wanted = re.sub(r"[^A-Za-z0-9_]", "_", f"{stems.pop()}_{action}" if len(stems) == 1 else action)
        name = wanted[-_LONGEST_NAME:]
        number = 1
        while name in tools:
            number += 1
            name = f"{wanted[-_LONGEST_NAME:]}_{number}"
        tools[name] = _action_tool(name, action, agents[names[0]].actions[action], names)
    return tools


def _action_tool(name: str, action: str, declared: ActionDescription, agents: Sequence[str]) -> Tool:
    lines = [declared.doc or f"Have {agents[0] if len(agents) == 1 else 'an agent'} do {action}."]
    if declared.requires:
        lines.append(f"It is refused unless: {' and '.join(declared.requires)}.")
    if declared.effects:
        lines.append(f"Afterwards: {' and '.join(declared.effects)}.")
    chooser = "agent"
    while chooser in declared.parameters.get("properties", {}):
        chooser += "_name"
    arguments = _with_chooser({**declared.parameters, "type": "object"}, chooser, agents)
    return Tool(name, "\n".join(lines), arguments, _boxed(declared.result), frozenset(agents), chooser, action)


def _own_tools(agents: Mapping[str, Description], can_watch: bool) -> list[Tool]:
    def tool(name: str, doc: str, whose: Sequence[str], result: str, **properties: JsonSchema) -> Tool:
        arguments = {"type": "object", "properties": properties, "additionalProperties": False}
        return Tool(name, doc, _with_chooser(arguments, "agent", whose), _boxed({"type": result}), frozenset(whose))

    tools = [tool(LIST_AGENTS, "The agents, with what each is for, its actions and its variables.", [], "array")]
    if doers := [name for name, it in agents.items() if it.actions]:
        tools.append(tool(WHAT_ORDER, "The actions that an agent could do right now.", doers, "array"))
    if tellers := [name for name, it in agents.items() if it.variables]:
        known = list({variable: None for name in tellers for variable in agents[name].variables})
        names = {"type": "array", "items": {"type": "string", "enum": known}, "description": "Default: all."}
        tools.append(tool(READ_VARIABLES, "The values of an agent's variables.", tellers, "object", names=names))
        if can_watch:
            doc = "The values of an agent's variables, and again after each change, until the task is cancelled."
            tools.append(tool(WATCH_VARIABLES, doc, tellers, "object", names=names))
    return tools


def _with_chooser(arguments: JsonSchema, chooser: str, agents: Sequence[str]) -> JsonSchema:
    if len(agents) < 2:
        return arguments
    choice: JsonSchema = {"type": "string", "enum": list(agents)}
    if len(agents) > _MOST_LISTED:
        choice = {"type": "string", "description": f"One of {len(agents)}, such as {agents[0]}: see {LIST_AGENTS}."}
    properties = {chooser: choice, **arguments.get("properties", {})}
    return {**arguments, "properties": properties, "required": [chooser, *arguments.get("required", ())]}


def _boxed(schema: JsonSchema) -> JsonSchema:
    """References begin at the top of a schema, so their definitions move up."""
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    definitions: dict[str, Any] = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], **definitions}
