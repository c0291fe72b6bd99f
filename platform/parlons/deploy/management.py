"""RabbitMQ's management API, through which accounts are made."""

import json
import ssl
from base64 import b64encode
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker


class Management:
    """The API of `broker`, under the same login.

    By default it is on the broker's host, 10,000 above its port: 15672, or 15671 with TLS for `amqps://`.
    """

    def __init__(self, broker: Broker, url: str | None = None) -> None:
        self._broker = broker
        host = f"[{broker.host}]" if ":" in broker.host else broker.host
        self.url = url or f"{'https' if broker.secure else 'http'}://{host}:{broker.port + 10_000}"
        try:
            self._parts = urlsplit(self.url)
            self._port = self._parts.port
            usable = self._parts.scheme in ("http", "https") and self._parts.hostname and "@" not in self.url
        except ValueError:
            usable = False
        if not usable:
            raise UsageError("give --management as http://HOST:PORT or https://HOST:PORT; the login is the broker's")

    def call(self, method: str, *path: str, body: object = None) -> Any:
        """The API's answer, or None when it has none or there is nothing to get or delete. Blocks."""
        login = b64encode(f"{self._broker.user}:{self._broker.password}".encode()).decode()
        target = "/".join([self._parts.path.rstrip("/"), "api", *(quote(part, safe="") for part in path)])
        connection = self._connection()
        try:
            connection.request(
                method,
                target,
                None if body is None else json.dumps(body),
                {"Authorization": f"Basic {login}", "Content-Type": "application/json"},
            )
            response = connection.getresponse()
            answer = response.read().decode(errors="replace")
            if response.status == HTTPStatus.NOT_FOUND and method != "PUT":
                return None
            if response.status == HTTPStatus.UNAUTHORIZED:
                raise UsageError(f"{self.url} refused {self._broker.user}: making accounts needs an administrator")
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise UsageError(f"{self.url} answered {method} {target} with {response.status}: {answer[:200]}")
            return json.loads(answer) if answer else None
        except ssl.SSLCertVerificationError as error:
            raise UsageError(f"cannot connect to {self.url}: {self._broker.explain(error)}") from None
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise UsageError(
                f"no management API answers at {self.url} ({error}). "
                "Enable the plugin rabbitmq_management, give its address with --management, or pass --no-account"
            ) from None
        finally:
            connection.close()

    def _connection(self) -> HTTPConnection:
        host = str(self._parts.hostname)
        if self._parts.scheme == "https":
            return HTTPSConnection(host, self._port, timeout=30, context=self._broker.tls_context())
        return HTTPConnection(host, self._port, timeout=30)
