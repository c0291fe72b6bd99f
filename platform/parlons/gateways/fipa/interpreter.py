"""Turns FIPA's messages into Parlons's and back, and lets in only what is exposed or answers one of ours. No I/O."""

import itertools
import secrets
from base64 import b64encode
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from parlons.gateways.exposure import Exposure
from parlons_protocols import BUILT_IN, PLATFORM, Description, Message
from parlons_protocols.acl import BASE64, IN_FIPA, JSON, Acl, bytes_in, content_text, content_value
from parlons_protocols.terms import Term

from . import registry
from .contents import answer_in_sl, implied_call, named_call
from .platforms import Platforms

K = TypeVar("K")
REMEMBERED = 20_000
"""Conversations, and messages that may yet be answered."""
_LONGEST_OFFER = 10_000
_LONGEST_PROTOCOL = 200
_PROTOCOLS = {
    "request": "fipa-request",
    "delegate": "fipa-request",
    "contract-net": "fipa-contract-net",
    "query": "fipa-query",
    "subscribe": "fipa-subscribe",
}
_NEGATIVE = frozenset({"refuse", "failure", "not-understood", "impossible", "unknown", "reject-proposal"})


class Untranslatable(ValueError):
    """Its text is for the message's sender."""


class Unreachable(Untranslatable):
    """The receiver does not exist, or is not exposed: its sender cannot tell which."""


@dataclass(slots=True)
class _Talk:
    local: str
    foreign: str
    id: str
    protocol: str | None
    """As our agent knows them."""
    is_ours: bool
    last_sent: str = ""
    last_heard: str | None = None
    # Of a call that ours made:
    asked_about: list[str] | None = None
    is_search: bool = False
    cancel: str | None = None
    answers: int = 0
    # Of a call that theirs made:
    their_protocol: str | None = None
    in_sl: Term | None = None
    offered: dict[str, Any] | None = None
    """The job that was bid for. An award is for that, whatever else it says."""
    has_bid: bool = False
    is_awarded: bool = False


class Interpreter:
    def __init__(self, platforms: Platforms, exposure: Exposure) -> None:
        self._platforms = platforms
        self._exposure = exposure
        self._by_id: OrderedDict[tuple[str, str, str], _Talk] = OrderedDict()
        self._by_their_id: OrderedDict[tuple[str, str, str | None], _Talk] = OrderedDict()
        self._by_message: OrderedDict[tuple[str, str | None], _Talk] = OrderedDict()
        self._serials = (f"{tag}{number}" for tag in [secrets.token_hex(3)] for number in itertools.count(1))

    # From FIPA

    def inward(self, acl: Acl, local: str) -> Message | None:
        """None if there is nothing to tell. Raises Untranslatable, or pydantic's error for a field that is too long."""
        assert acl.sender
        foreign = acl.sender.name
        if acl.binary is not None:
            acl = replace(acl, content=b64encode(acl.binary).decode(), encoding=BASE64)
        talk = self._by_message.get((local, acl.in_reply_to))
        if talk and acl.performative == "failure" and _is_ams_for(foreign, talk.foreign):
            cause = (acl.content or "").rpartition("(internal-error")[2].strip('") \n')
            reason = f"{talk.foreign} was not reached: {cause:.1000}"
            return self._message(acl, talk, "failure", {"code": "undeliverable", "reason": reason})
        if not talk or talk.foreign.lower() != foreign.lower():
            talk = self._by_id.get((local, foreign.lower(), acl.conversation_id or ""))
        if talk and talk.is_ours and talk.protocol in BUILT_IN:
            return self._answer_to_ours(acl, talk)
        # With no protocol, an agent would take these for calls, so they count as new.
        if talk and talk.is_ours and (talk.protocol or acl.performative not in ("request", "subscribe")):
            return self._message(acl, talk, acl.performative, _value(acl), acl.in_reply_to or talk.last_sent)
        if acl.performative in ("accept-proposal", "reject-proposal", "cancel"):
            talk = talk or self._by_their_id.get((local, foreign.lower(), acl.conversation_id))
            if talk and talk.protocol in BUILT_IN:
                return self._next_of_theirs(acl, talk)
        return self._opening(acl, local, foreign)

    def _opening(self, acl: Acl, local: str, foreign: str) -> Message:
        description = self._exposure.agents.get(local)
        if description is None:
            raise Unreachable(f"Agent not found: {local}")
        if len(acl.protocol or "") > _LONGEST_PROTOCOL:
            raise Untranslatable(f"a protocol's name may have {_LONGEST_PROTOCOL} characters")
        serial = next(self._serials)
        if call := _as_call(acl, description):
            # FIPA's agents use one id for many conversations, and ours need one for each.
            talk = _Talk(local, foreign, f"{acl.conversation_id or ''}#{serial}", call[0], is_ours=False)
            talk.their_protocol = acl.protocol
            talk.in_sl = call[3] if len(acl.content or "") <= _LONGEST_OFFER else None
            if acl.performative == "cfp" and len(acl.content or "") > _LONGEST_OFFER:
                raise Untranslatable(f"a call for bids may have {_LONGEST_OFFER:,} characters")
            talk.offered = call[2] if acl.performative == "cfp" else None
            message = self._message(acl, talk, call[1], call[2], in_reply_to="")
            _keep(self._by_id, (local, self._answered_to(acl).lower(), talk.id), talk)
            _keep(self._by_their_id, (local, foreign.lower(), acl.conversation_id), talk)
            return message
        if not self._exposure.covers(local, "*"):
            raise Untranslatable(
                f"{local} takes only these: {', '.join([*description.actions, *description.variables])}"
            )
        protocol = None if acl.protocol in BUILT_IN else acl.protocol
        talk = _Talk(local, foreign, acl.conversation_id or f"#{serial}", protocol, is_ours=False)
        # Only here: an answer with a topic would reach the handlers of an agent that is not exposed.
        return self._message(acl, talk, acl.performative, _value(acl), topic=acl.extensions.get("topic"))

    def _next_of_theirs(self, acl: Acl, talk: _Talk) -> Message | None:
        if acl.performative == "cancel":
            return self._message(acl, talk, "cancel", None)
        if not talk.has_bid:
            if acl.performative == "reject-proposal":
                return None
            raise Untranslatable("there is no open bid in that conversation")
        talk.has_bid = False
        talk.is_awarded = acl.performative == "accept-proposal"
        content = talk.offered if talk.is_awarded else {"reason": acl.content or ""}
        return self._message(acl, talk, acl.performative, content)

    def _answer_to_ours(self, acl: Acl, talk: _Talk) -> Message | None:
        performative, value = acl.performative, _value(acl, is_json=True)
        if performative in BUILT_IN[talk.protocol or ""].initiator_says:
            raise Untranslatable(f"{performative} is not an answer to what {talk.local} asked")
        talk.answers += performative != "agree" or talk.protocol == "delegate"
        content: Any = None
        if performative in _NEGATIVE:
            content = {"reason": acl.content or ""}
        elif talk.protocol == "delegate":  # it ends at agree, which FIPA may leave out
            return self._message(acl, talk, "agree", None) if talk.answers == 1 else None
        elif performative == "propose":
            content = {"bid": value}
        elif performative == "inform" and talk.cancel and acl.in_reply_to == talk.cancel:
            performative = "confirm"
        elif performative == "inform":
            content = self._informed(acl, talk, value)
        return self._message(acl, talk, performative, content)

    def _informed(self, acl: Acl, talk: _Talk, value: Any) -> dict[str, Any]:
        if talk.is_search:
            return {"result": [self._platforms.local_name(it) or it for it in registry.names_found(acl.content)]}
        if not talk.asked_about:
            return {"result": value}
        if talk.protocol == "query":
            return {"name": talk.asked_about[0], "value": value}
        are_named = isinstance(value, dict) and value.keys() == set(talk.asked_about)
        return {"values": value if are_named else {talk.asked_about[0]: value}, "version": talk.answers}

    def _message(
        self,
        acl: Acl,
        talk: _Talk,
        performative: Any,
        content: Any,
        in_reply_to: str | None = None,
        topic: str | None = None,
    ) -> Message:
        is_as_written = talk.protocol not in BUILT_IN
        message = Message(
            performative=performative,
            sender=talk.foreign,
            receiver=talk.local,
            content=content,
            protocol=talk.protocol,
            conversation_id=talk.id,
            in_reply_to=(acl.in_reply_to or talk.last_sent if in_reply_to is None else in_reply_to) or None,
            reply_with=acl.reply_with,
            reply_to=self._answered_to(acl) if acl.reply_to else None,
            reply_by=acl.reply_by,
            language=acl.language if is_as_written else None,
            encoding=acl.encoding if is_as_written else None,
            ontology=acl.ontology if is_as_written else None,
            topic=topic,
        )
        talk.last_heard = acl.reply_with
        return message

    def _answered_to(self, acl: Acl) -> str:
        assert acl.sender
        name = (acl.reply_to[0] if acl.reply_to else acl.sender).name
        if not self._platforms.peer_of(name) and acl.reply_to:
            raise Untranslatable("its reply-to is not on a platform that this one talks to")
        return name

    # To FIPA

    def outward(self, message: Message) -> Acl | None:
        """None if FIPA has no such message at this point. Raises Untranslatable."""
        if message.sender == PLATFORM:
            message = self._as_from_our_agent(message)
        key = message.sender, message.receiver.lower(), message.conversation_id
        talk = self._by_id.get(key) or _Talk(
            message.sender, message.receiver, message.conversation_id, message.protocol, _is_opened_by_us(message)
        )
        acl = Acl(
            IN_FIPA.get(message.performative, message.performative),
            self._platforms.own(message.sender),
            (self._platforms.foreign(message.receiver),),
            reply_to=(self._platforms.own(message.reply_to),) if message.reply_to else (),
            language=None if (message.language or "").startswith("parlons:") else message.language,
            encoding=message.encoding,
            ontology=message.ontology,
            protocol=message.protocol,
            conversation_id=message.conversation_id,
            reply_with=message.reply_with or message.id,
            in_reply_to=message.in_reply_to,
            reply_by=message.reply_by,
            extensions={"topic": message.topic} if message.topic else {},
        )
        talk.last_sent = message.reply_with or message.id
        _keep(self._by_id, key, talk)
        _keep(self._by_message, (message.sender, talk.last_sent), talk)
        if message.protocol not in BUILT_IN:
            return _with_content(acl, message.content)
        return self._our_call(message, acl, talk) if talk.is_ours else _our_answer(message, acl, talk)

    def _as_from_our_agent(self, failure: Message) -> Message:
        """A message of theirs did not reach one of ours. Their agent knows its answer by the sender and the ids."""
        talks = (
            it for it in self._by_id.values() if (it.foreign, it.id) == (failure.receiver, failure.conversation_id)
        )
        talk = next(talks, None)
        known = {"sender": talk.local, "in_reply_to": talk.last_heard} if talk else {"sender": "ams"}
        return failure.model_copy(update=known)

    def _our_call(self, message: Message, acl: Acl, talk: _Talk) -> Acl:
        if message.protocol not in _PROTOCOLS:
            raise Untranslatable(f"FIPA's agents have no {message.protocol}")
        acl = replace(acl, protocol=_PROTOCOLS[message.protocol])
        content = message.content if isinstance(message.content, dict) else {}
        if message.performative == "cancel":
            talk.cancel = talk.last_sent
            return acl
        if message.performative in _NEGATIVE:
            return _with_content(acl, content.get("reason"))
        if message.protocol in ("query", "subscribe"):
            talk.asked_about = list(map(str, content.get("names") or [content.get("name")]))
            return _with_content(acl, " ".join(talk.asked_about))
        args = content.get("args", {})
        if message.receiver.startswith("df@") and content.get("action") == "search":
            if args.keys() - {"type", "name"}:
                raise Untranslatable("a search takes the `type` and the `name` of a service")
            talk.is_search = True
            return replace(acl, content=registry.search_request(acl.receivers[0], args), **registry.MANAGEMENT)
        return _with_content(acl, args["content"] if list(args) == ["content"] else content)


def _our_answer(message: Message, acl: Acl, talk: _Talk) -> Acl | None:
    performative, content = acl.performative, message.content if isinstance(message.content, dict) else {}
    if performative == "agree" and talk.their_protocol not in ("fipa-request", "fipa-query", "fipa-subscribe"):
        return None
    if performative == "confirm":
        performative = "inform"
    elif performative == "refuse" and talk.is_awarded:  # in FIPA, a bid binds
        performative = "failure"
    talk.has_bid = performative == "propose"
    value = next((content[key] for key in ("result", "bid", "value", "values", "reason") if key in content), None)
    # The id of theirs is part of ours, so that it outlasts a restart of the gateway.
    their_id = message.conversation_id.rpartition("#")[0] or None
    acl = replace(acl, performative=performative, protocol=talk.their_protocol, conversation_id=their_id)
    if talk.in_sl:
        return replace(acl, content=answer_in_sl(talk.in_sl, performative, value), language="fipa-sl")
    return _with_content(acl, value)


def _as_call(acl: Acl, description: Description) -> tuple[str, str, dict[str, Any], Term | None] | None:
    """Our protocol, performative and content, if the message asks for an exposed action or variable."""
    call = named_call(acl.content)
    if acl.performative == "request" and call and call.action in description.actions:
        return "request", "request", {"action": call.action, "args": call.args}, call.in_sl
    if acl.performative == "cfp":
        if not call or call.action not in description.bids:
            call = implied_call(acl.content, {name: description.actions[name] for name in description.bids})
        return call and ("contract-net", "cfp", {"action": call.action, "args": call.args}, call.in_sl)
    names = (acl.content or "").split()
    if names and all(name in description.variables for name in names):
        if acl.performative == "subscribe":
            return "subscribe", "subscribe", {"names": list(dict.fromkeys(names))}, None
        if acl.performative in ("query-ref", "query-if") and len(names) == 1:
            return "query", "query", {"name": names[0]}, None
    return None


def _is_opened_by_us(message: Message) -> bool:
    table = BUILT_IN.get(message.protocol or "")
    return message.performative in table.initiator_says if table else not message.in_reply_to


def _is_ams_for(sender: str, agent: str) -> bool:
    return sender.lower() == f"ams@{agent.partition('@')[2].lower()}" != agent.lower()


def _value(acl: Acl, is_json: bool = False) -> Any:
    if acl.binary is not None:  # `1234` is Base64 too
        return acl.content
    return content_value(acl.content, is_json or (acl.language or "").lower() in (JSON, "application/json"))


def _with_content(acl: Acl, value: Any) -> Acl:
    if acl.encoding == BASE64 and isinstance(value, str):
        return replace(acl, binary=bytes_in(value), encoding=None)
    language = acl.language or (None if isinstance(value, str | None) else JSON)
    return replace(acl, content=content_text(value), language=language)


def _keep(table: OrderedDict[K, _Talk], key: K, talk: _Talk) -> None:
    table[key] = talk
    table.move_to_end(key)
    if len(table) > REMEMBERED:
        table.popitem(last=False)
