"""Keeps our agents' entries in the other platforms' `df`, where JADE's agents look for them."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from parlons_protocols import FIPA
from parlons_protocols.acl import Acl
from parlons_protocols.terms import AclError, Term, frame

from .platforms import Platforms
from .registry import MANAGEMENT, names_found, request_to


class Advertising:
    def __init__(self, platforms: Platforms, post: Callable[[Acl], None]) -> None:
        self._platforms = platforms
        self._post = post
        self._entries: dict[str, Term] = {}

    def show(self, entries: dict[str, Term]) -> None:
        """Call it again and again, since a platform forgets its entries when it restarts."""
        for agent in self._entries.keys() - entries.keys():
            self._ask(self._platforms.peers, "deregister", agent)
        self._entries = entries
        for agent in entries:  # JADE logs an error for an entry that it has already, so look first
            self._ask(self._platforms.peers, "search", agent, frame("search-constraints"))

    def hear(self, answer: Acl) -> None:
        action, _, agent = (answer.conversation_id or "").partition(" ")
        peer = self._platforms.peer_of(answer.sender.name) if answer.sender else None
        if not peer or agent not in self._entries:
            return
        with suppress(AclError):
            if (action, answer.performative) == ("search", "inform") and not names_found(answer.content):
                self._ask([peer], "register", agent)
            elif (action, answer.performative) == ("register", "failure"):  # it has an entry that is out of date
                self._ask([peer], "modify", agent)

    def _ask(self, peers: Iterable[str], action: str, agent: str, *more: Term) -> None:
        for df in (self._platforms.foreign(f"df@{peer}") for peer in peers):
            content = request_to(df, action, self._entries[agent], *more)
            thread = f"{action} {agent}"
            self._post(Acl("request", self._platforms.own(FIPA), (df,), content, conversation_id=thread, **MANAGEMENT))
