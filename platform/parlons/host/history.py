"""What the trace keeps of agents' fields: their settings at each start, and their public variables as they change."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from parlons.actor.turn import Output
from parlons.declare.showing import PLAIN, shown, shown_settings
from parlons.ports import Event
from parlons_protocols import DIRECTORY, VISITOR_PREFIX
from parlons_protocols.encoding import encode

_MOST_ITEMS, _MOST_BYTES = 32, 300


class History:
    def __init__(self, is_mailed: bool) -> None:
        """A recorder takes an event only about its own author. Without one, a host's changes share one event."""
        self._is_mailed = is_mailed
        self._known: set[str] = set()
        self._new: list[Output] = []
        self._changed: defaultdict[str, dict[Output, None]] = defaultdict(dict)
        self._large: set[tuple[str, str]] = set()
        """Only the length of these is kept, so that a small change to a large variable stays cheap."""

    def note(self, unsaved: Iterable[Output]) -> None:
        """Before each save."""
        for output in unsaved:
            variables = output.variables
            if output.name == DIRECTORY:  # it begins before it knows the system's calendar
                continue
            if output.name in self._known:
                names: Iterable[str] = variables.unsaved
            else:
                names = variables.blueprint.public
                self._known.add(output.name)
                self._new.append(output)
            for name in names:
                self._changed[name][output] = None

    def forget(self, agent: str) -> None:
        self._known.discard(agent)

    def take(self, at: float) -> list[Event]:
        """The values that were noted, as they are now."""
        events = [event for output in self._new if (event := _settings(output, at))]
        columns: dict[str, dict[str, Any]] = {}
        for name, outputs in self._changed.items():
            column = {}
            for output in outputs:
                variables = output.variables
                if name in variables.blueprint.public:
                    value = variables.values[name]
                    column[output.name] = value if type(value) in PLAIN else self._brief(output.name, name, value)
            if column:
                columns[name] = column
        self._new = []
        self._changed.clear()
        if self._is_mailed:
            own: defaultdict[str, dict[str, Any]] = defaultdict(dict)
            for name, column in columns.items():
                for agent, value in column.items():
                    own[agent][name] = {agent: value}
            events += [_event("history", at, agent, detail) for agent, detail in own.items()]
        elif columns:
            events.append(_event("history", at, "", columns))
        return events

    def _brief(self, agent: str, name: str, value: Any) -> Any:
        if isinstance(value, str):
            return shown(value, most_bytes=_MOST_BYTES)
        if (agent, name) not in self._large:
            if shown(value, _MOST_ITEMS, _MOST_BYTES) is value:
                return value
            self._large.add((agent, name))
        return f"({len(value):,} items)" if isinstance(value, list | dict | set | tuple) else "(too large to keep)"


def _settings(output: Output, at: float) -> Event | None:
    blueprint = output.variables.blueprint
    if len(blueprint.fields) == len(blueprint.variables) or output.name.startswith(VISITOR_PREFIX):
        return None
    names = (name for name in blueprint.fields if name not in blueprint.variables)
    return _event("settings", at, output.name, shown_settings(blueprint, output.variables.values, names))


def _event(kind: str, at: float, agent: str, detail: dict[str, Any]) -> Event:
    return Event(None, kind, at, agent, None, None, Raw(encode(detail, nan_as_null=True)))
