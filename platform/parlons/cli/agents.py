"""`parlons agents`."""

import json
from itertools import groupby
from typing import TYPE_CHECKING, Any

from parlons.errors import AgentFailed

from .options import DEFAULT_SYSTEM, BrokerOption, JsonOption, SystemOption
from .schemas import alternatives

if TYPE_CHECKING:
    from parlons_protocols import ActionDescription, Description

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}


def agents(broker: BrokerOption = None, system: SystemOption = DEFAULT_SYSTEM, as_json: JsonOption = False) -> None:
    """List the agents that are alive, and what each can do."""
    from parlons.connection import connect
    from parlons.output import printable

    with connect(broker, system) as visitor:
        try:
            alive = visitor.agents(timeout=10)
        except TimeoutError:
            raise AgentFailed(f"the directory of {system} does not answer. Is `parlons record` running?") from None
    if as_json:
        print(json.dumps({name: description.model_dump(mode="json") for name, description in alive.items()}))
        return
    kinds = [list(names) for _, names in groupby(alive, key=lambda name: id(alive[name]))]
    entries = [_entry(names, alive[names[0]]) for names in kinds]
    print(printable("\n\n".join(entries)) or f"No agent is alive in the system {system}.")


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
