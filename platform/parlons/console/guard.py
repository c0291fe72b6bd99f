"""Keeps other sites and other users out.

The page sends a token in a header with each call. There is no cookie, so a browser adds nothing to what another
site makes it ask for.
"""

import os
import re
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parlons.errors import UsageError

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def token_from(file: Path | None) -> str:
    """The token in `file`, which is made if it is missing. Without a file, a new one."""
    if file is None:
        return secrets.token_urlsafe(24)
    try:
        if not file.exists():
            with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as made:
                made.write(secrets.token_urlsafe(24) + "\n")
        token = file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot use the token file {file}: {error.strerror}") from None
    if not re.fullmatch("[!-~]{16,500}", token):
        raise UsageError(f"{file} must hold one token of 16 to 500 ASCII characters. Delete it to get a new one")
    return token


class Guard:
    def __init__(self, app: ASGIApp, token: str, names: frozenset[str] | None) -> None:
        """`names` are the only host names under which it answers, which stops DNS rebinding."""
        self._app, self._expected, self._names = app, f"Bearer {token}".encode(), names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> JSONResponse | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name, caller = urlsplit(f"//{host}").hostname, urlsplit(origin or f"//{host}").netloc
        except ValueError:
            return JSONResponse({"error": "The Host or Origin header is malformed."}, 400)
        if self._names is not None and name not in self._names:
            return JSONResponse({"error": "The console answers only under a loopback name, such as 127.0.0.1."}, 403)
        if caller != host:
            return JSONResponse({"error": "The console does not answer other sites."}, 403)
        is_public = path == "/" or path.startswith("/static/")
        if not is_public and not secrets.compare_digest(headers.get("authorization", "").encode(), self._expected):
            return JSONResponse({"error": "Open the link that `parlons console` printed: it holds the token."}, 401)
        return None
