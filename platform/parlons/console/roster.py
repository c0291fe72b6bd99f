"""What the trace knows of each agent: whether it lives, its variables, its actions and its picture."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from parlons.errors import UsageError
from parlons.scenario.record import RunRecord
from parlons.trace.folders import RECORD
from parlons.trace.reader import Record, Trace, parse
from parlons.trace.wording import call, concerned, shorten
from parlons_protocols import VISITOR_PREFIX, Description
from parlons_protocols.contents import Activity

from .messages import pretty

_STATES = {
    "start": "alive", "back": "alive", "heal": "alive", "stop": "stopped", "crash": "crashed", "failed": "failed",
    "power-cut": "crashed", "gone": "gone", "partition": "cut off",
}  # fmt: skip
_FOLLOWS = {"back": ("gone",), "heal": ("cut off", "gone"), "gone": ("alive", "cut off"), "partition": ("alive",)}
"""The only states that these events change: the lease of an agent that stopped lapses too, for one."""


@dataclass(slots=True)
class _Entry:
    state: str = "alive"
    since: float = float("-inf")
    type: str = ""
    lives: int = 1


class Roster:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._events = 0
        self._tables: dict[str, str] | None = None

    def populations(self, trace: Trace) -> dict[str, list[str]]:
        """Two or more agents of one table of the scenario. Where no run.json names their table, of one class."""
        self.read(trace)
        if self._tables is None:
            self._tables = {}
            with suppress(UsageError):
                tables = RunRecord.read(trace.folder / RECORD).tables
                self._tables = {agent: name for name, table in tables.items() for agent in table.agents}
        members: dict[str, list[str]] = {}
        for name, entry in self._entries.items():
            if entry.type and not name.startswith(VISITOR_PREFIX):
                members.setdefault(self._tables.get(name) or entry.type.rpartition(":")[2], []).append(name)
        return {name: agents for name, agents in members.items() if len(agents) > 1}

    def read(self, trace: Trace) -> None:
        for event in trace.events_where(f"kind IN {tuple(_STATES)}", {}, self._events):
            self._events, kind, detail = event["n"], event["kind"], event["detail"]
            for name in concerned(event):
                entry = self._entries.setdefault(name, _Entry())
                if kind == "start":
                    entry.type = str(detail.get("type", ""))
                    entry.lives = max(entry.lives, detail["life"] if type(detail.get("life")) is int else 1)
                may_follow = kind not in _FOLLOWS or entry.state in _FOLLOWS[kind]
                if event["at"] >= entry.since and may_follow and (kind, entry.state) != ("stop", "failed"):
                    entry.state, entry.since = _STATES[kind], event["at"]

    def agents(self, trace: Trace) -> list[Record]:
        """Without the visitors that have left: each `parlons ask` is one."""
        self.read(trace)
        is_live = trace.state() == "live"
        return [
            {
                "name": name,
                "type": entry.type,
                "state": entry.state if is_live or entry.state != "alive" else "not recorded",
                "lives": entry.lives,
            }
            for name, entry in self._entries.items()
            if not name.startswith(VISITOR_PREFIX)
        ]


def loads(trace: Trace, name: str | None = None) -> list[Any]:
    """The mailbox depth, outbox age and turn time of those that are not idle, while the recorder runs."""
    if trace.version == 1 or trace.state() != "live":
        return []
    return trace.rows("SELECT mailbox, outbox_age, turn FROM loads WHERE agent = coalesce(?, agent)", (name,))


def portrait(trace: Trace, name: str) -> Record:
    status = next((parse(row[0]) for row in trace.rows("SELECT detail FROM statuses WHERE agent = ?", (name,))), {})
    variables, holding = (_mapping(status.get(key)) for key in ("variables", "conditions"))
    description, result = _description(trace, name), _latest(trace, "result", name)
    orders = []
    with suppress(AttributeError, KeyError, TypeError):
        orders = [(order["action"], call(order)) for order in status["orders"]]
    return {
        "doc": description.doc,
        "variables": [
            [key, json.dumps(variables[key], ensure_ascii=False) if key in variables else None]
            for key in {**description.variables, **variables}
        ],
        "settings": [[key, json.dumps(value, ensure_ascii=False)] for key, value in _settings(trace, name).items()],
        "actions": [
            {
                "name": action,
                "doc": about.doc,
                "parameters": _parameters(about.parameters),
                "requires": [{"text": text, "holds": holding.get(text)} for text in about.requires],
                "effects": about.effects,
                "orders": [text for of, text in orders if of == action] if "orders" in status else None,
            }
            for action, about in description.actions.items()
        ],
        "progress": status.get("progress"),
        "load": next(iter(loads(trace, name)), None),
        "activity": _activity(status, trace.began()),
        "picture": _picture(status.get("picture")),
        "result": pretty(result.get("result")) if result is not None else None,
    }


def _activity(status: Record, began: float) -> Record:
    try:
        return Activity.model_validate(status).model_dump(exclude={"progress"}) | {"began": began}
    except ValidationError:
        return Activity().model_dump()


def _settings(trace: Trace, name: str) -> Record:
    rows = trace.rows("SELECT detail FROM settings WHERE agent = ?", (name,)) if trace.version > 1 else []
    return parse(rows[0][0]) if rows else {}


def log_lines(trace: Trace, name: str, low: float, high: float, most: int) -> list[Record]:
    """The latest first."""
    clauses = "WHERE kind = 'log' AND agent = ? AND at BETWEEN ? AND ? ORDER BY n DESC LIMIT ?"
    began = trace.began()
    return [
        {"time": it["at"] - began, "level": str(it["detail"].get("level")), "text": str(it["detail"].get("text"))}
        for it in trace.some_events(clauses, (name, low, high, most))
    ]


def _description(trace: Trace, name: str) -> Description:
    """A process describes each of its classes once, under the name of one of its agents."""
    found = trace.some_events(
        "WHERE kind = 'description' AND json_extract(detail, '$.type') = ? ORDER BY agent = ? DESC, n DESC LIMIT 1",
        (str((_latest(trace, "start", name) or {}).get("type")), name),
    )
    with suppress(IndexError, KeyError, ValidationError):
        return Description.model_validate(found[0]["detail"]["description"])
    return Description()


def _latest(trace: Trace, kind: str, name: str) -> Record | None:
    found = trace.some_events("WHERE kind = ? AND agent = ? ORDER BY n DESC LIMIT 1", (kind, name))
    return found[0]["detail"] if found else None


def _parameters(schema: Record) -> list[Record]:
    """The fields of the form. Choices and defaults are JSON."""
    parameters = []
    for name, about in _mapping(schema.get("properties")).items():
        own = _mapping(about)
        options = [_resolved(schema, option) for option in _items(own.get("anyOf")) or [own]]
        kinds = [str(option.get("type", "any")) for option in options]
        choices = [_choices(option) for option in options]
        parameters.append(
            {
                "name": name,
                "type": " or ".join(kinds),
                "is_text": set(kinds) - {"null"} == {"string"},
                "choices": [json.dumps(it, ensure_ascii=False) for some in choices for it in some] * all(choices),
                "default": json.dumps(own["default"], ensure_ascii=False) if "default" in own else None,
                "required": name in _items(schema.get("required")),
            }
        )
    return parameters


def _resolved(schema: Record, option: object) -> Record:
    reference = str(_mapping(option).get("$ref", "")).rpartition("/")[2]
    return _mapping(_mapping(schema.get("$defs")).get(reference, option))


def _choices(option: Record) -> list[object]:
    by_type: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}
    return (
        [option["const"]]
        if "const" in option
        else _items(option.get("enum")) or by_type.get(str(option.get("type")), [])
    )


def pictures(trace: Trace, most: int) -> list[Record]:
    drawn = [(agent, _picture(picture)) for agent, picture in trace.latest("picture", most).items()]
    return [{"agent": agent, **picture} for agent, picture in drawn if picture]


def _picture(picture: object) -> Record | None:
    svg, text = (str(_mapping(picture).get(key) or "") for key in ("svg", "text"))
    return {"svg": svg, "text": shorten(text, 20_000)} if svg or text else None


# Another process wrote these records, so any part of one may have another shape.
def _mapping(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else []
