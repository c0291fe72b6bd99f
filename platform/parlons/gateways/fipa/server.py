"""Carries mail between the HTTP transport and the system, and turns each delivery that fails into a failure."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial

import httpx
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from parlons import Failed, Message, UsageError
from parlons.errors import explain_invalid
from parlons.gateways.running import Gateway, log
from parlons.gateways.web import Guard, serving
from parlons_protocols import FIPA, PLATFORM, VISITOR_PREFIX
from parlons_protocols.acl import Acl
from parlons_protocols.terms import AclError

from .advertising import Advertising
from .interpreter import Interpreter, Unreachable
from .platforms import Platforms
from .registry import Registry, undelivered
from .relay import Relay
from .transport import Courier, read_post

_ADVERTISE_EVERY = 10.0
_MOST_RECEIVERS = 1000
_NOT_ANSWERED = ("failure", "not-understood")


class Fipa:
    def __init__(self, gateway: Gateway, relay: Relay, platforms: Platforms, registry: Registry) -> None:
        self._gateway = gateway
        self._relay = relay
        self._platforms = platforms
        self._registry = registry
        self._interpreter = Interpreter(platforms, gateway.exposure)
        self.client = httpx.AsyncClient(timeout=5, trust_env=False)
        self.couriers = {peer: Courier(url, self.client) for peer, url in platforms.peers.items()}
        self.advertising = Advertising(platforms, partial(self._post, on_failure=_nothing))
        self._sending: set[asyncio.Task[None]] = set()

    # From FIPA

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        response = await self._take_post(Request(scope, receive))
        response.headers["Connection"] = "close"  # JADE sends two bytes more than it announces
        await response(scope, receive, send)

    async def _take_post(self, request: Request) -> Response:
        try:
            acl = read_post(request.headers.get("content-type", ""), await request.body())
            if not acl.sender or not 0 < len(acl.receivers) <= _MOST_RECEIVERS:
                raise AclError(f"it needs a sender, and 1 to {_MOST_RECEIVERS:,} receivers")
            if not acl.sender.name.isprintable() or len(acl.sender.name) > 200:
                raise AclError("its sender's name must be up to 200 printable characters")
            if acl.sender.name.startswith(VISITOR_PREFIX):
                raise AclError(f"names that begin with {VISITOR_PREFIX} belong to the command line and the console")
        except AclError as error:
            log.warning("a message was refused: %s", error)
            return PlainTextResponse(f"{error}\n", 400)
        if not self._platforms.peer_of(acl.sender.name):
            log.warning("a message was refused: no --platform is that of its sender, %s", acl.sender.name)
            return PlainTextResponse("This platform does not talk to yours.\n", 403)
        try:
            for receiver in dict.fromkeys(receiver.name for receiver in acl.receivers):
                await self._deliver(acl, receiver)
        except Failed:
            return PlainTextResponse("This platform is stopping.\n", 503)
        return Response()

    async def _deliver(self, acl: Acl, receiver: str) -> None:
        local = self._platforms.local_name(receiver) or ""
        if local == FIPA:
            self.advertising.hear(acl)
            return
        if local not in self._gateway.exposure.agents and not acl.in_reply_to:
            await self._gateway.exposure.refresh()
        if local in ("ams", "df"):
            self._answer(acl, local, *self._registry.answer(local, acl), language=acl.language, ontology=acl.ontology)
            return
        try:
            if message := self._interpreter.inward(acl, local):
                await self._gateway.system.run(self._relay.bring(message))
        except Unreachable:
            content = undelivered(acl, self._platforms.foreign(receiver), f"Agent not found: {receiver}")
            self._answer(acl, "ams", "failure", content, language="fipa-sl")
        except ValueError as error:
            reason = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
            self._answer(acl, local, "not-understood", reason)

    def _answer(self, acl: Acl, sender: str, performative: str, content: str, **labels: str | None) -> None:
        if acl.performative not in _NOT_ANSWERED:
            self._post(self._reply(acl, sender, performative, content, labels), _nothing)

    def _reply(self, acl: Acl, sender: str, performative: str, content: str, labels: dict[str, str | None]) -> Acl:
        assert acl.sender
        return Acl(
            performative,
            self._platforms.own(sender),
            (self._platforms.foreign(acl.sender.name),),
            content,
            language=labels.get("language"),
            ontology=labels.get("ontology"),
            protocol=acl.protocol,
            conversation_id=acl.conversation_id,
            in_reply_to=acl.reply_with,
        )

    # To FIPA

    def take_mail(self, message: Message) -> None:
        """One of our agents has written to one of theirs."""
        own_office = self._platforms.local_name(message.receiver)
        try:
            if not self._platforms.peer_of(message.receiver) and own_office not in ("ams", "df"):
                raise Unreachable(f"the gateway talks only to {', '.join(self._platforms.peers)}")
            acl = self._interpreter.outward(message)
            if acl and own_office:
                self._ask_own_office(acl, own_office, message.sender)
            elif acl:
                self._post(acl, partial(self._bounce, message))
        except ValueError as error:
            self._bounce(message, str(error))

    def _ask_own_office(self, acl: Acl, office: str, asker: str) -> None:
        reply = self._reply(acl, office, *self._registry.answer(office, acl), labels={})
        if message := self._interpreter.inward(reply, asker):
            self._send_soon(message)

    def _post(self, acl: Acl, on_failure: Callable[[str], None]) -> None:
        self.couriers[self._platforms.peer_of(acl.receivers[0].name) or ""].post(acl, on_failure)

    def _bounce(self, message: Message, reason: str) -> None:
        reason = f"the {message.performative} did not reach {message.receiver}: {reason}"
        # A subscriber that cannot be reached is dropped, or its publisher would tell it of changes for ever.
        is_update = (message.protocol, message.performative) == ("subscribe", "inform")
        if message.performative in _NOT_ANSWERED or message.sender == PLATFORM:
            log.warning("%s", reason)
            return
        failure = Message(
            performative="cancel" if is_update else "failure",
            sender=message.receiver,
            receiver=message.sender,
            content={"code": "undeliverable", "reason": reason},
            protocol=message.protocol,
            conversation_id=message.conversation_id,
            in_reply_to=message.reply_with or message.id,
        )
        self._send_soon(failure)

    def _send_soon(self, message: Message) -> None:
        async def send() -> None:
            with suppress(Failed):  # the gateway is stopping
                await self._gateway.system.send(message)

        self._sending.add(task := asyncio.create_task(send()))
        task.add_done_callback(self._sending.discard)

    async def keep_advertising(self) -> None:
        while True:
            await self._gateway.exposure.refresh()
            self.advertising.show(self._registry.advertised())
            await asyncio.sleep(_ADVERTISE_EVERY)


def _nothing(reason: str) -> None:
    """No one waits for news of this message."""


def _read_services(options: Sequence[str], exposed: Iterable[str]) -> list[tuple[str, str]]:
    services = [(kind, agents) for kind, _, agents in (option.partition("=") for option in options)]
    for option, (kind, agents) in zip(options, services, strict=True):
        if not (kind and any(fnmatchcase(name, agents) for name in exposed)):
            raise UsageError(f"--service takes TYPE=AGENT for an agent that is exposed, and {option!r} names none")
    return services


@asynccontextmanager
async def over_http(
    gateway: Gateway, relay: Relay, platforms: Platforms, services: Sequence[str], rate: int, listener: socket.socket
) -> AsyncIterator[str]:
    registry = Registry(platforms, gateway.exposure, _read_services(services, gateway.exposure.agents))
    fipa = Fipa(gateway, relay, platforms, registry)
    async with fipa.client, serving(Guard(fipa, None, rate), listener):
        await gateway.system.run(relay.hand_over(asyncio.get_running_loop(), fipa.take_mail))
        advertising = asyncio.create_task(fipa.keep_advertising())
        try:
            yield f"as the platform {platforms.name} at {platforms.url}"
        finally:
            advertising.cancel()
            fipa.advertising.show({})
            if posting := [courier.task for courier in fipa.couriers.values() if courier.task]:
                _, late = await asyncio.wait(posting, timeout=3)
                if late:
                    log.warning("some mail for other platforms had not been posted when the gateway stopped")
