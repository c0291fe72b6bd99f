"""FIPA's HTTP transport: a POST of two parts, an XML envelope and the message."""

import asyncio
import codecs
import re
import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import httpx

from parlons_protocols.acl import Acl, AgentId, date_term, parse, to_text
from parlons_protocols.terms import AclError

_STRING_ENCODING = "fipa.acl.rep.string.std"
_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_CHARSET = re.compile(rb'charset="?([\w-]+)', re.IGNORECASE)
_CHARSETS = ("ascii", "utf-8", "utf-16", "iso8859", "cp125")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_PATIENCE = 10.0
_MOST_WAITING_BYTES = 2**25


def read_post(content_type: str, body: bytes) -> Acl:
    """The message, with those of its receivers for whom this copy is meant. Raises AclError."""
    boundary = _BOUNDARY.search(content_type)
    parts = body.split(b"--" + (boundary[1] or boundary[2]).encode("latin-1"), 3)[1:3] if boundary else []
    pieces = [_BLANK_LINE.split(part, 1) for part in parts]
    if [len(piece) for piece in pieces] != [2, 2]:
        raise AclError("it must be multipart/mixed, with an envelope and a message")
    (_, xml), (headers, payload) = pieces
    envelope = _envelope(xml)
    if (encoding := _last_text(envelope, "acl-representation")) not in (None, _STRING_ENCODING):
        raise AclError(f"only {_STRING_ENCODING} is read here, and not {encoding:.80}")
    in_header = _CHARSET.search(headers)
    charset = _last_text(envelope, "payload-encoding") or (in_header[1].decode() if in_header else "utf-8")
    message = parse(_decoded(payload.removesuffix(b"\n").removesuffix(b"\r"), charset), time.time())
    # JADE posts one copy for each receiver, and each copy lists them all.
    meant = [params.findall("intended-receiver/agent-identifier/name") for params in envelope]
    if names := next(filter(None, reversed(meant)), None):
        return replace(message, receivers=tuple(AgentId((name.text or "").strip()) for name in names))
    return message


def _envelope(xml: bytes) -> ElementTree.Element:
    try:
        text = xml.decode()
    except UnicodeDecodeError:  # JADE writes Latin-1, and does not say so
        text = xml.decode("latin-1")
    if "<!DOCTYPE" in text:  # its entities could swell a small envelope
        raise AclError("the envelope must not have a DOCTYPE")
    try:
        return ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise AclError(f"the envelope is not XML: {error}") from None


def _last_text(envelope: ElementTree.Element, tag: str) -> str | None:
    found = envelope.findall(f"params/{tag}")
    return (found[-1].text or "").strip().lower() if found else None


def _decoded(payload: bytes, charset: str) -> str:
    try:
        if not codecs.lookup(charset).name.startswith(_CHARSETS):
            raise LookupError
        return payload.decode(charset)
    except (LookupError, ValueError):
        raise AclError(f"the message cannot be read as {charset:.80}: set the payload-encoding to UTF-8") from None


def write_post(message: Acl) -> tuple[str, bytes]:
    """The content type and the body, laid out as JADE's reader needs."""
    assert message.sender
    payload, boundary = to_text(message).encode(), secrets.token_hex(16)
    receivers = "".join(map(_agent_xml, message.receivers))
    envelope = (
        f'<?xml version="1.0"?>\r\n<envelope><params index="1"><to>{receivers}</to>'
        f"<from>{_agent_xml(message.sender)}</from><acl-representation>{_STRING_ENCODING}</acl-representation>"
        f"<payload-length>{len(payload)}</payload-length><payload-encoding>UTF-8</payload-encoding>"
        f"<date>{date_term(time.time())}</date><intended-receiver>{receivers}</intended-receiver></params></envelope>"
    )
    head = (
        f"--{boundary}\r\nContent-Type: application/xml\r\n\r\n{envelope}\r\n"
        f"--{boundary}\r\nContent-Type: application/text; charset=UTF-8\r\n\r\n"
    )
    body = head.encode("ascii", "xmlcharrefreplace") + payload + f"\r\n--{boundary}--\r\n".encode()
    return f'multipart/mixed; boundary="{boundary}"', body


def _agent_xml(agent: AgentId) -> str:
    urls = "".join(f"<url>{escape(url)}</url>" for url in agent.addresses)
    return f"<agent-identifier><name>{escape(agent.name)}</name><addresses>{urls}</addresses></agent-identifier>"


class Courier:
    """Posts to one platform's address, in order, and never again: a second copy could be acted on twice."""

    def __init__(self, url: str, client: httpx.AsyncClient) -> None:
        self._url = url
        self._client = client
        self._waiting: deque[tuple[str, bytes, Callable[[str], None]]] = deque()
        self._bytes = 0
        self.task: asyncio.Task[None] | None = None

    def post(self, message: Acl, on_failure: Callable[[str], None]) -> None:
        if self._bytes > _MOST_WAITING_BYTES:
            return on_failure("too much mail waits for its platform")
        content_type, body = write_post(message)
        self._waiting.append((content_type, body, on_failure))
        self._bytes += len(body)
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._deliver())
        return None

    async def _deliver(self) -> None:
        while self._waiting:
            failure, concerned = None, 1
            try:
                if (status := await self._post(*self._waiting[0][:2])) != 200:
                    failure = f"its platform answered with the status {status}"
            except (httpx.ConnectError, httpx.ConnectTimeout):  # the others need not wait to learn the same
                failure, concerned = "its platform cannot be reached", len(self._waiting)
            except (httpx.HTTPError, TimeoutError):
                failure = "its platform did not confirm the message, which may have arrived"
            for _ in range(concerned):
                _, body, on_failure = self._waiting.popleft()
                self._bytes -= len(body)
                if failure:
                    on_failure(failure)

    async def _post(self, content_type: str, body: bytes) -> int:
        # A connection that is kept may be closed just as it is used, and then no one knows what arrived.
        headers = {"Content-Type": content_type, "Mime-Version": "1.0", "Connection": "close"}
        async with (
            asyncio.timeout(_PATIENCE),
            self._client.stream("POST", self._url, content=body, headers=headers) as response,
        ):
            return response.status_code
