"""Interaction protocols, each a table of who may say what next.

A conversation has two parties and begins in the state "start". A state with no move out of it ends the
conversation, and its name is the outcome. Three rules hold in every table: either party may end an open
conversation with not-understood or with failure, and a cancel that crossed the last message changes nothing.
"""

from collections.abc import Iterable
from typing import Literal

from .message import PERFORMATIVES, Performative

Role = Literal["initiator", "participant"]
Move = tuple[str, Role, Performative, str]
"""In this state, this role may say this, which leads to that state."""

START = "start"
_ROLES: tuple[Role, ...] = ("initiator", "participant")
_ALWAYS: dict[Performative, str] = {"not-understood": "not understood", "failure": "failed"}


class ProtocolError(Exception):
    """A party said something that the table does not allow it at that point."""


class Protocol:
    """A table of who may say what next. Raises ValueError for a table that is ambiguous or has unreachable states.

    Each move is `(state, role, performative, next state)`, where the role is "initiator" or "participant". A
    conversation begins in "start", and a state with no move out of it is an outcome.
    """

    def __init__(self, name: str, moves: Iterable[Move]) -> None:
        self.name = name
        """As messages and the trace give it."""
        self.moves = tuple(moves)
        """The table's rows."""
        self.open_states = frozenset(state for state, *_ in self.moves)
        """The states that are no outcome."""
        self._next: dict[tuple[str, str, str], str] = {}
        for state, role, performative, then in self.moves:
            if role not in _ROLES:
                raise ValueError(f"{name}: a role is 'initiator' or 'participant', not {role!r}")
            if performative not in PERFORMATIVES:
                raise ValueError(f"{name}: {performative!r} is not a performative")
            if self._next.setdefault((state, role, performative), then) != then:
                raise ValueError(f"{name}: in {state!r}, the {role}'s {performative} leads to two states")
        self.initiator_says = frozenset(said for _, role, said, _ in self.moves if role == "initiator")
        """All that the initiator may ever say."""
        self.openers = frozenset(self.allowed(START, "initiator"))
        """What may begin a conversation."""
        if not self.openers:
            raise ValueError(f"{name}: the initiator has no move in the state {START!r}")
        reached = {then for *_, then in self.moves}
        if unreached := self.open_states - reached - {START}:
            raise ValueError(f"{name}: no move leads to the state {min(unreached)!r}")
        for role in _ROLES:
            for performative, outcome in _ALWAYS.items():
                for state in self.open_states - {START}:
                    self._next.setdefault((state, role, performative), outcome)
        for state in (reached | set(_ALWAYS.values())) - self.open_states:
            self._next[state, "initiator", "cancel"] = state

    def allowed(self, state: str, role: Role) -> list[Performative]:
        """What the table lets `role` say in `state`."""
        return [said for before, who, said, _ in self.moves if (before, who) == (state, role)]

    def step(self, state: str, role: Role, performative: str) -> str:
        """The next state. Raises ProtocolError."""
        try:
            return self._next[state, role, performative]
        except KeyError:
            allowed = " or ".join(self.allowed(state, role)) or "nothing"
            raise ProtocolError(
                f"in {self.name}, the {role} may not say {performative} in the state {state!r}; it may say {allowed}"
            ) from None

    def verdict(self, said: Iterable[tuple[Role, str]]) -> str:
        """The state after these moves: an outcome, or one of `open_states`. Raises ProtocolError."""
        state = START
        for role, performative in said:
            state = self.step(state, role, performative)
        return state

    def diagram(self) -> str:
        """The table as a Mermaid state diagram."""
        arrows: dict[tuple[str, str, str], list[str]] = {}
        for state, role, performative, then in self.moves:
            source = "[*]" if state == START else state.replace(" ", "_")
            arrows.setdefault((source, then.replace(" ", "_"), role), []).append(performative)
        lines = [f"    {a} --> {b}: {role[0].upper()} {', '.join(said)}" for (a, b, role), said in arrows.items()]
        return "\n".join(["stateDiagram-v2", "    direction LR", *lines])

    def __repr__(self) -> str:
        return f"<Protocol {self.name}>"


def _doing(asked: str) -> list[Move]:
    """From the order to do an action to its result."""
    return [
        (asked, "participant", "impossible", "refused"),
        (asked, "participant", "refuse", "refused"),
        (asked, "participant", "inform", "done"),
        (asked, "participant", "agree", "agreed"),
        ("agreed", "participant", "inform", "done"),
        (asked, "initiator", "cancel", "cancelling"),
        ("agreed", "initiator", "cancel", "cancelling"),
        ("cancelling", "participant", "confirm", "cancelled"),
        # These were on their way when the cancel left.
        ("cancelling", "participant", "agree", "cancelling"),
        ("cancelling", "participant", "impossible", "refused"),
        ("cancelling", "participant", "refuse", "refused"),
        ("cancelling", "participant", "inform", "done"),
    ]


WHAT_ORDER = Protocol(
    "what-order",
    [
        (START, "initiator", "what-order", "asked"),
        ("asked", "participant", "assert-order", "answered"),
    ],
)
QUERY = Protocol(
    "query",
    [
        (START, "initiator", "query", "asked"),
        ("asked", "participant", "inform", "answered"),
        ("asked", "participant", "unknown", "unknown"),
        ("asked", "participant", "refuse", "refused"),
        ("asked", "participant", "agree", "agreed"),
        ("agreed", "participant", "inform", "answered"),
    ],
)
DESCRIBE = Protocol(
    "describe",
    [
        (START, "initiator", "query-ref", "asked"),
        ("asked", "participant", "inform", "answered"),
    ],
)
REQUEST = Protocol("request", [(START, "initiator", "request", "asked"), *_doing("asked")])
DELEGATE = Protocol(
    "delegate",
    [
        (START, "initiator", "request", "asked"),
        ("asked", "participant", "agree", "agreed"),
        ("asked", "participant", "impossible", "refused"),
        ("asked", "participant", "refuse", "refused"),
    ],
)
SUBSCRIBE = Protocol(
    "subscribe",
    [
        (START, "initiator", "subscribe", "asked"),
        ("asked", "participant", "unknown", "unknown"),
        ("asked", "participant", "refuse", "refused"),
        ("asked", "participant", "agree", "subscribed"),
        ("asked", "participant", "inform", "subscribed"),
        ("subscribed", "participant", "inform", "subscribed"),
        # A subscriber that was taken for dead says it again.
        ("asked", "initiator", "subscribe", "asked"),
        ("subscribed", "initiator", "subscribe", "subscribed"),
        ("subscribed", "participant", "agree", "subscribed"),
        ("subscribed", "participant", "refuse", "refused"),
        ("asked", "initiator", "cancel", "cancelling"),
        ("subscribed", "initiator", "cancel", "cancelling"),
        ("cancelling", "participant", "inform", "cancelling"),
        ("cancelling", "initiator", "cancel", "cancelling"),
        ("cancelling", "participant", "agree", "cancelling"),
        ("cancelling", "participant", "unknown", "unknown"),
        ("cancelling", "participant", "refuse", "refused"),
        ("cancelling", "participant", "confirm", "cancelled"),
    ],
)
CONTRACT_NET = Protocol(
    "contract-net",
    [
        (START, "initiator", "cfp", "called"),
        ("called", "participant", "refuse", "declined"),
        ("called", "participant", "propose", "proposed"),
        ("proposed", "initiator", "reject-proposal", "rejected"),
        ("proposed", "initiator", "accept-proposal", "awarded"),
        *_doing("awarded"),
    ],
)
CANCEL_WORK = Protocol(
    "cancel-work",
    [
        (START, "initiator", "request", "asked"),
        ("asked", "participant", "inform", "done"),
        ("asked", "participant", "refuse", "refused"),
    ],
)
BUILT_IN = {
    table.name: table
    for table in (WHAT_ORDER, QUERY, DESCRIBE, REQUEST, DELEGATE, SUBSCRIBE, CONTRACT_NET, CANCEL_WORK)
}
