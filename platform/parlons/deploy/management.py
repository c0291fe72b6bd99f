"""RabbitMQ's management API, through which accounts are made."""

import json
import ssl
from typing import Any
from urllib.parse import quote

import httpx

from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker

_PATIENCE = httpx.Timeout(30, connect=5)


class Management:
    """The API of `broker`, under the same login.

    By default it is on the broker's host, 10,000 above its port: 15672, or 15671 with TLS for `amqps://`.
    """

    def __init__(self, broker: Broker, url: str | None = None) -> None:
        self._broker = broker
        self._tls = broker.tls_context()
        scheme = "https" if broker.secure else "http"
        defaults = [str(httpx.URL(scheme=scheme, host=node.host, port=node.port + 10_000)) for node in broker.nodes]
        self.url, *self._other_nodes = [url] if url else defaults
        if not _is_usable(self.url):
            raise UsageError("give --management as http://HOST:PORT or https://HOST:PORT; the login is the broker's")

    def call(self, method: str, *path: str, body: object = None) -> Any:
        """The API's answer, or None when it has none or there is nothing to get or delete. Blocks."""
        target = "/".join([self.url.rstrip("/"), "api", *(quote(part, safe="") for part in path)])
        login = (self._broker.user, self._broker.password)
        try:
            # The environment's proxy must not see the administrator's password.
            reply = httpx.request(
                method, target, json=body, auth=login, verify=self._tls, timeout=_PATIENCE, trust_env=False
            )
            if reply.status_code == httpx.codes.NOT_FOUND and method != "PUT":
                return None
            if reply.status_code == httpx.codes.UNAUTHORIZED:
                raise UsageError(f"{self.url} refused {self._broker.user}: making accounts needs an administrator")
            if not reply.is_success:
                raise UsageError(f"{method} {target} was answered with {reply.status_code}: {reply.text[:200]}")
            return json.loads(reply.text) if reply.text else None
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            if self._other_nodes and isinstance(error, httpx.TransportError):
                self.url = self._other_nodes.pop(0)
                return self.call(method, *path, body=body)
            if bad_certificate := _bad_certificate(error):
                raise UsageError(f"cannot connect to {self.url}: {self._broker.explain(bad_certificate)}") from None
            raise UsageError(
                f"no management API answers at {self.url} ({error}). "
                "Enable the plugin rabbitmq_management, give its address with --management, or pass --no-account"
            ) from None


def _is_usable(url: str) -> bool:
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return parts.scheme in ("http", "https") and bool(parts.host) and 0 <= (parts.port or 0) < 2**16 and "@" not in url


def _bad_certificate(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    """httpx wraps it in errors of its own."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__context__
    return error
