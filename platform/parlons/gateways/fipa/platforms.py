"""Who is where: this platform, and those that it was told to talk to."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from parlons import UsageError
from parlons_protocols.acl import AgentId


@dataclass(frozen=True)
class Platforms:
    name: str
    url: str
    peers: Mapping[str, str]
    """Addresses, by their platforms' names. An address that a message gives is never used."""

    def local_name(self, name: str) -> str | None:
        """`kettle` for `kettle@this_platform`. As in JADE, the case of a platform's name does not count."""
        agent, at, platform = name.partition("@")
        return agent if at and platform.lower() == self.name.lower() else None

    def peer_of(self, name: str) -> str | None:
        platform = name.partition("@")[2].lower()
        return next((peer for peer in self.peers if peer.lower() == platform), None)

    def own(self, agent: str) -> AgentId:
        return AgentId(f"{agent}@{self.name}", (self.url,))

    def foreign(self, name: str) -> AgentId:
        peer = self.peer_of(name)
        return AgentId(name, (self.peers[peer],) if peer else ())


def read_peers(options: Iterable[str], own_name: str) -> dict[str, str]:
    """Raises UsageError."""
    peers = {}
    for option in options:
        name, _, url = option.partition("=")
        if not (name and _is_address(url)):
            raise UsageError(f"--platform takes NAME=URL, such as market=http://localhost:7778/acc, not {option!r}")
        if name.lower() == own_name.lower():
            raise UsageError(f"{name} is the name of this platform too. Give it another with --name")
        peers[name] = url
    if not peers:
        raise UsageError("name each platform to talk to, such as --platform market=http://localhost:7778/acc")
    return peers


def _is_address(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    return False
