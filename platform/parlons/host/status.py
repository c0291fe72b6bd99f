"""What the console shows of an agent: its variables, which conditions hold, its progress and its picture."""

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Raw

from parlons.actor.activity import activity
from parlons.actor.actor import Actor
from parlons.actor.lifecycle import Life
from parlons.actor.turn import Output
from parlons.declare.actions import unmet
from parlons.declare.showing import shown
from parlons.ports import Event
from parlons.state.variables import Owner
from parlons_protocols import DIRECTORY
from parlons_protocols.encoding import encode
from parlons_protocols.envelope import Envelope

_SENDER, _RECEIVER = attrgetter("sender"), attrgetter("receiver")
_PERIOD = 0.25
_AT_ONCE = 200
_SHOWN_ORDERS, _PICTURE_BYTES = 100, 2**20


class Statuses:
    """Reports on the actors that have been active, a few times a second."""

    def __init__(self, actors: Mapping[str, Actor]) -> None:
        self._actors = actors
        self.active: set[str] = set()
        self._last: dict[str, int] = {}
        self._due = time.monotonic() + _PERIOD

    def forget(self, name: str) -> None:
        self._last.pop(name, None)

    def take(self, said: Sequence[Envelope], changed: Iterable[Output]) -> Iterable[Event]:
        if not self._actors.keys() <= self.active:
            self.active.update(map(_SENDER, said), map(_RECEIVER, said), (output.name for output in changed))
        began, events = time.monotonic(), []
        if began < self._due:
            return ()
        for _ in range(min(len(self.active), _AT_ONCE)):
            actor = self._actors.get(self.active.pop())
            if actor and actor.output.life is not Life.OVER:
                event = status(actor)
                # Tracing a status is activity too, so an idle agent must not repeat it.
                if self._last.get(event.agent) != (digest := hash(bytes(event.detail))):
                    self._last[event.agent] = digest
                    events.append(event)
        # With costly pictures, reporting takes a small share of the time, not a fixed period.
        self._due = time.monotonic() + max(_PERIOD, 30 * (time.monotonic() - began))
        return events


class _Onlooker(Owner):
    def begin_changes(self) -> bool:
        return False


def status(actor: Actor) -> Event:
    output, variables = actor.output, actor.output.variables
    # This goes by the wall clock, so it must begin no turn, or one seed would not give one run.
    variables.owner = _Onlooker()
    try:
        detail = _detail(actor)
    except Exception as error:
        detail = encode({"picture": {"text": f"its status cannot be shown: {error!r}", "svg": None}})
    finally:
        variables.owner = actor
    return Event(None, "status", output.turn.now(), output.name, None, None, Raw(detail))


def _without_schemas(order: dict[str, Any]) -> dict[str, Any]:
    """The class's description has them, once for all its agents."""
    if "open" not in order:
        return order
    return {"action": order["action"], "args": order["args"], "open": list(order["open"])}


def _detail(actor: Actor) -> bytes:
    agent, values, blueprint = actor.output.agent, actor.output.variables.values, actor.output.variables.blueprint
    detail: dict[str, Any] = {
        "variables": {name: shown(values[name]) for name in blueprint.public},
        "conditions": {
            condition.text: not unmet([condition], values, {})
            for action in blueprint.actions.values()
            for condition in action.requires
            if all(name in blueprint.fields for name in condition.names)
        },
        "orders": list(map(_without_schemas, itertools.islice(blueprint.orders(values), _SHOWN_ORDERS))),
        **activity(actor).model_dump(exclude={"now"}, exclude_defaults=True),
        "progress": actor.progress,
    }
    if actor.output.name == DIRECTORY:  # each agent's description is in the trace already
        detail["variables"]["agents"] = shown(list(values["agents"]))
    if "picture" in agent._hooks and actor.output.life not in (Life.STARTING, Life.GIVING_UP):
        try:
            detail["picture"] = picture = agent.picture()
            if len(encode(picture)) > _PICTURE_BYTES:
                raise ValueError(f"a picture has at most {_PICTURE_BYTES:,} bytes")
        except Exception as error:
            detail["picture"] = {"text": f"picture() raised {error!r}", "svg": None}
    return encode(detail, nan_as_null=True)
