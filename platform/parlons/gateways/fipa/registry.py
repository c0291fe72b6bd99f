"""FIPA's agent management: this platform's `ams` and `df`, and what it asks of the other platforms' `df`."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from parlons.gateways.exposure import Exposure
from parlons_protocols.acl import Acl, AgentId, agent_term, read_agent
from parlons_protocols.terms import AclError, Term, Word, frame, head, members, read, slots, write

from .contents import action_in
from .platforms import Platforms

MANAGEMENT: dict[str, Any] = {"language": "fipa-sl0", "ontology": "FIPA-Agent-Management", "protocol": "fipa-request"}
_HTTP = "fipa.mts.mtp.http.std"
_MOST_ENTRIES = 1000
_LONGEST_REQUEST = 10_000
_LARGEST_TEMPLATE = 100
"""Terms. Each may be compared with each term of each entry."""


class Registry:
    def __init__(self, platforms: Platforms, exposure: Exposure, services: Sequence[tuple[str, str]]) -> None:
        """`services` are types of service, each with a pattern for the agents that offer it."""
        self._platforms = platforms
        self._exposure = exposure
        self._services = services
        self._guests: dict[str, Term] = {}
        """What other platforms' agents have registered here."""

    def advertised(self) -> dict[str, Term]:
        """The entries that belong in the other platforms' `df` too."""
        return {name: self._entry(name) for name in self._exposure.agents if self._types(name)}

    def _types(self, name: str) -> list[str]:
        return [kind for kind, agents in self._services if fnmatchcase(name, agents)]

    def _entry(self, name: str) -> Term:
        description = self._exposure.agents[name]
        services = [frame("service-description", name=kind, type=kind) for kind in self._types(name)]
        for action in description.actions:
            protocols = ["set", "fipa-request", *["fipa-contract-net"] * (action in description.bids)]
            services.append(frame("service-description", name=action, type=action, protocols=protocols))
        return frame("df-agent-description", name=agent_term(self._platforms.own(name)), services=["set", *services])

    def answer(self, office: str, request: Acl) -> tuple[str, str]:
        """The performative and the content with which `ams` or `df` answers."""
        try:
            if len(request.content or "") > _LONGEST_REQUEST:
                raise AclError(f"a request to {office} may have {_LONGEST_REQUEST:,} characters")
            if request.performative != "request" or not (asked := action_in(request.content)):
                raise AclError(f"{office} takes a request for an action in SL")
            assert request.sender
            outcome = self._do(office, asked[2], request.sender.name)
        except AclError as error:
            return "not-understood", write([["unrecognised-value", str(error)]])
        if isinstance(outcome, str):
            return "refuse" if outcome == "unauthorised" else "failure", write([asked, outcome])
        return "inform", write([["done", asked] if outcome is None else ["result", asked, outcome]])

    def _do(self, office: str, action: Term, asker: str) -> Term | None:
        """A result, None for done, or the word for what went wrong."""
        match office, head(action), action[1:]:
            case _, "search", [template, *constraints]:
                if _size(template) > _LARGEST_TEMPLATE:
                    raise AclError(f"what a search asks for may have {_LARGEST_TEMPLATE} words and brackets")
                limit = slots(constraints[0]).get("max-results", "1") if constraints else "1"
                most = int(limit) if isinstance(limit, str) and limit.isdecimal() and len(limit) < 9 else None
                found = (entry for entry in self._entries(office) if _fits(template, entry))
                return ["sequence", *islice(found, most)]
            case "ams", "get-description", _:
                transport = frame("ap-service", name=_HTTP, type=_HTTP, addresses=["sequence", self._platforms.url])
                return [
                    "sequence",
                    frame("ap-description", name=self._platforms.name, ap_services=["sequence", transport]),
                ]
            case "df", "register" | "modify" | "deregister" as change, [entry]:
                return self._change(change, entry, asker)
        return "unauthorised"

    def _entries(self, office: str) -> Iterator[Term]:
        if office == "df":
            yield from map(self._entry, self._exposure.agents)
            yield from self._guests.values()
        else:
            for name in ("ams", "df", *self._exposure.agents):
                yield frame("ams-agent-description", name=agent_term(self._platforms.own(name)), state="active")

    def _change(self, change: str, entry: Term, asker: str) -> str | None:
        name = _name_in(entry).lower()
        if name != asker.lower() or (name not in self._guests and len(self._guests) >= _MOST_ENTRIES):
            return "unauthorised"
        if (name in self._guests) == (change == "register"):
            return "already-registered" if change == "register" else "not-registered"
        if change == "deregister":
            del self._guests[name]
        else:
            self._guests[name] = entry
        return None


def _size(term: Term) -> int:
    return 1 if isinstance(term, str) else 1 + sum(map(_size, term))


def _fits(template: Term, entry: Term) -> bool:
    if isinstance(template, str) or isinstance(entry, str):
        return isinstance(template, str) and isinstance(entry, str) and template.lower() == entry.lower()
    if head(template) in ("set", "sequence"):
        return all(any(_fits(wanted, member) for member in entry[1:]) for wanted in template[1:])
    if head(template) != head(entry):
        return False
    if head(template) == "agent-identifier":
        return read_agent(template).name.lower() == read_agent(entry).name.lower()
    given = dict(zip(map(write, entry[1::2]), entry[2::2], strict=False))
    return all(_fits(wanted, given.get(f":{name}", ["set"])) for name, wanted in slots(template).items())


def _name_in(entry: Term) -> str:
    return read_agent(slots(entry, "df-agent-description").get("name", "")).name


def request_to(df: AgentId, action: str, *arguments: Term) -> str:
    return write([["action", agent_term(df), [action, *arguments]]])


def search_request(df: AgentId, service: Mapping[str, Any]) -> str:
    """`service` may give a `type` and a `name`."""
    wanted = frame("service-description", **{slot: str(value) for slot, value in service.items()})
    template = frame("df-agent-description", services=["set", wanted] if service else None)
    return request_to(df, "search", template, frame("search-constraints", max_results=Word("-1")))


def names_found(content: str | None) -> list[str]:
    """From a `df`'s answer to a search. Raises AclError."""
    match read(content or ""):
        case [[_, _, entries]]:
            return [_name_in(entry) for entry in members(entries)]
    raise AclError("it is not the result of a search")


def undelivered(message: Acl, receiver: AgentId, reason: str) -> str:
    """The content of an `ams`'s failure, as JADE's agents expect it."""
    assert message.sender
    cause = ["MTS-error", agent_term(receiver), ["internal-error", reason]]
    return write([["action", agent_term(message.sender), ["ACLMessage"]], cause])
