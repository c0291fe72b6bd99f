"""A gateway's HTTP server, and the guard before it: the token, and the limits on size and rate."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .limits import MAX_BYTES, Rate

BODY = "parlons.body"
"""The key under which the guard leaves a request's whole body in its scope."""
_PATIENCE = 30.0
"""Seconds for a request's body to arrive."""


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, rate: int, public: Collection[str] = ()) -> None:
        """Without a `token`, it keeps out at least the pages that a browser on this machine has open."""
        self._app = app
        self._token = token
        self._public = public
        # Those who have no token must not use up the rate of those who do.
        self._rates = {is_public: Rate(rate) for is_public in (False, True)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        outcome = self._refusal(scope["path"] in self._public, Headers(scope=scope)) or await _body(receive)
        if isinstance(outcome, JSONResponse):
            return await outcome(scope, receive, send)
        unread = [{"type": "http.request", "body": outcome}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app({**scope, BODY: outcome}, receive_again, send)

    def _refusal(self, is_public: bool, headers: Headers) -> JSONResponse | None:
        if self._token is None and "origin" in headers:
            return _error(403, "This gateway does not answer web pages.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and secrets.compare_digest(token.encode(), (self._token or "").encode())
        if self._token is not None and not (has_token or is_public):
            return _error(401, "Send the gateway's token as `Authorization: Bearer TOKEN`.", www_authenticate="Bearer")
        if not self._rates[is_public].allows_one():
            limit = self._rates[is_public].per_second
            return _error(429, f"This gateway takes {limit:,} requests a second.", retry_after="1")
        if int(headers.get("content-length", 0)) > MAX_BYTES:
            return _too_large()
        return None


async def _body(receive: Receive) -> bytes | JSONResponse:
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            while (part := await receive())["type"] == "http.request":
                body += part.get("body", b"")
                if len(body) > MAX_BYTES:
                    return _too_large()
                if not part.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        return _error(408, f"The request did not arrive within {_PATIENCE:.0f} seconds.")
    return _error(400, "The request was broken off.")


def _too_large() -> JSONResponse:
    return _error(413, f"A request may have {MAX_BYTES:,} bytes.")


def _error(status: int, text: str, **headers: str) -> JSONResponse:
    return JSONResponse({"error": text}, status, {name.replace("_", "-"): value for name, value in headers.items()})


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # the gateway stops its parts in its own order


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        http="h11",
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        logging.getLogger("uvicorn.error").disabled = True  # it would give a traceback for each stream that is open
        server.should_exit = True
        await running


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
