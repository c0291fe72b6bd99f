"""A gateway as one of a stack's services."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from parlons.deploy.accounts import Account
from parlons.errors import UsageError

_PORTS = {"mcp": 8000, "a2a": 9999, "fipa": 7779}
_OURS = ("--port", "--host", "--token-file", "--state", "--broker", "--system")


@dataclass(frozen=True)
class Gateway:
    kind: str
    """Its command, and the name of its service, its account and its extra."""
    options: tuple[str, ...]

    @property
    def account(self) -> Account:
        return Account(self.kind, (self.kind,))

    @property
    def port(self) -> str:
        return f"${{PARLONS_{self.kind.upper()}_PORT:-{_PORTS[self.kind]}}}"

    @property
    def listening(self) -> tuple[str, ...]:
        """The options that make it reachable at the port, which is published on loopback only."""
        if self.kind == "fipa":
            return "--host", "0.0.0.0", "--port", self.port, "--url", f"http://127.0.0.1:{self.port}/acc"
        return "--host", "0.0.0.0", "--port", self.port, "--token-file", "/state/token"


def read_gateways(commands: Sequence[str], taken: Collection[str]) -> list[Gateway]:
    """From texts such as `mcp --expose kettle`. `taken` are the scenario's names. Raises UsageError."""
    gateways: dict[str, Gateway] = {}
    for command in commands:
        try:
            kind, *options = shlex.split(command)
        except ValueError:
            kind, options = "", []
        given = {word.partition("=")[0] for word in options}
        if kind not in _PORTS or ("--platform" if kind == "fipa" else "--expose") not in given:
            examples = "'mcp --expose kettle', 'a2a --expose kettle' or 'fipa --platform NAME=URL'"
            raise UsageError(f"--gateway takes a command in quotes, such as {examples}, and not {command!r}")
        if fixed := given.intersection(_OURS if kind == "fipa" else (*_OURS, "--name")):
            advice = f"To change its port, set PARLONS_{kind.upper()}_PORT"
            raise UsageError(f"the stack itself gives the gateway {kind} its {min(fixed)}. {advice}")
        if kind in taken or kind in gateways:
            raise UsageError(f"the gateway {kind} needs that name, which an agent, a group or another gateway has")
        gateways[kind] = Gateway(kind, tuple(options))
    return list(gateways.values())
