"""Where a broker is, how to log in, and why a connection to it failed."""

import logging
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

import pika
from pika import exceptions
from pika.adapters.thread_safe_connection import Channel
from pika.adapters.utils import connection_workflow as workflow

from parlons.errors import UsageError

# pika logs a page of tracebacks for each failed attempt; `Broker.explain` says it in one line.
logging.getLogger("pika").setLevel(logging.CRITICAL)

_EXAMPLE = "amqp://USER:PASSWORD@HOST:5672/VHOST"
_TLS_FILES = ("cacertfile", "certfile", "keyfile")
_TIMINGS = ("heartbeat", "socket_timeout", "stack_timeout", "blocked_connection_timeout")
_CLUSTER_TIMINGS = {"heartbeat": "4", "socket_timeout": "3", "stack_timeout": "6"}
"""A node that falls silent is left within 18 s: pika looks every `heartbeat` + 5 s, and twice at most."""


class Broker:
    """A broker's address and login, from an `amqp://` or `amqps://` URL.

    `amqps://` verifies the certificate and the host name against the system's authorities, or against
    a private one named by `?cacertfile=FILE`. `certfile` and `keyfile` give a client certificate.

    A cluster's URL lists its nodes, as in `amqp://USER:PASSWORD@one,two:5673,three/VHOST`.

    Only `url` and `password` hold the password: `str()`, `repr()` and errors never do.
    """

    def __init__(self, url: str, *, is_cluster: bool = False) -> None:
        self.url = url.strip()
        try:
            self._parts = _split(self.url)
            places = [urlsplit(f"//{place.strip()}") for place in self._location.split(",")]
            port, *_ = [place.port for place in places]
        except ValueError:
            # Its text may quote a piece of the password.
            raise _malformed("its host or port cannot be read") from None
        if self._parts.scheme not in ("amqp", "amqps"):
            raise _malformed("it must start with amqp:// or amqps://")
        if "@" in self._parts.path + self._parts.query + self._parts.fragment:
            raise _malformed("it has an @ after the host")
        if not all(place.hostname for place in places):
            raise _malformed("it names no host" + " before or after a comma" * (len(places) > 1))

        self.secure = self._parts.scheme == "amqps"
        self.is_cluster = is_cluster or len(places) > 1
        self.host = str(places[0].hostname)
        self.port = port or (5671 if self.secure else 5672)
        self.user = unquote(self._parts.username or "guest")
        self.password = unquote(self._parts.password or "guest")
        self.vhost = unquote(self._parts.path[1:]) or "/"
        self._options = dict(parse_qsl(self._parts.query, keep_blank_values=True))
        self._check_options()

    @classmethod
    def from_file(cls, file: Path) -> "Broker":
        """The broker whose URL is in `file`. Raises a UsageError that names the file."""
        try:
            if url := file.read_text("utf-8-sig").strip():
                return cls(url)
            problem = "it is empty"
        except OSError as error:
            problem = str(error.strerror)
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text"
        except UsageError as error:
            problem = str(error)
        raise UsageError(f"cannot read a broker URL from {file}: {problem}")

    def __str__(self) -> str:
        user = f"{self._parts.username}@" if self._parts.username else ""
        return f"{self._parts.scheme}://{user}{self._location}{self._parts.path.rstrip('/')}"

    def __repr__(self) -> str:
        return f"<Broker {self}>"

    @property
    def _location(self) -> str:
        return self._parts.netloc.rpartition("@")[2]

    @property
    def nodes(self) -> list["Broker"]:
        """A broker for each address. This one's `host`, `port` and `parameters` are those of the first."""
        login, at, _ = self._parts.netloc.rpartition("@")
        urls = (self._parts._replace(netloc=login + at + place.strip()).geturl() for place in self._location.split(","))
        return [Broker(url, is_cluster=self.is_cluster) for url in urls]

    def with_login(self, user: str, password: str) -> "Broker":
        """The same broker under another account."""
        login = f"{quote(user, safe='')}:{quote(password, safe='')}"
        return Broker(self._parts._replace(netloc=f"{login}@{self._location}").geturl())

    def parameters(self) -> pika.URLParameters:
        """New pika parameters, which the caller may adjust."""
        timings = {name: value for name, value in self._options.items() if name in _TIMINGS}
        if self.is_cluster:
            timings = _CLUSTER_TIMINGS | timings
        parameters = pika.URLParameters(f"amqp://localhost/?{urlencode(timings)}")
        parameters.host = self.host
        parameters.port = self.port
        parameters.virtual_host = self.vhost
        parameters.credentials = pika.PlainCredentials(self.user, self.password)
        if self.secure:
            parameters.ssl_options = pika.SSLOptions(self.tls_context(), self.host)
        return parameters

    def tls_context(self) -> ssl.SSLContext:
        """A context that verifies the broker's certificate and host name."""
        files = {name: self._options[name] for name in _TLS_FILES if name in self._options}
        try:
            context = ssl.create_default_context(cafile=files.get("cacertfile"))
            if "certfile" in files:
                context.load_cert_chain(files["certfile"], files.get("keyfile"))
        except OSError as error:
            named = ", ".join(f"{name}={path}" for name, path in files.items())
            raise UsageError(f"cannot load the broker URL's {named}: {error.strerror}") from None
        return context

    def connect(self) -> pika.Connection:
        """A blocking connection to the first node that takes one. Raises UsageError if none does."""
        causes = []
        for node in self.nodes:
            try:
                return pika.Connection(node.parameters(), timeout=30)
            except (exceptions.AMQPError, workflow.AMQPConnectorException, OSError) as error:
                causes.append(node.explain(error))
        raise UsageError(f"cannot connect to {self}: {'; '.join(dict.fromkeys(causes))}")

    @contextmanager
    def channel(self) -> Iterator[Channel]:
        """A blocking channel for a short job. Raises UsageError if the broker cannot be reached."""
        connection = self.connect()
        closed_for: list[BaseException] = []
        try:
            channel = connection.channel()
            # A call on a channel that the broker has just closed says only that it is closed, not why.
            channel._channel.add_on_close_callback(lambda _, reason: closed_for.append(reason))
            yield channel
        except (exceptions.AMQPError, TimeoutError) as error:
            raise UsageError(f"{self}: {self.explain(closed_for[0] if closed_for else error)}") from None
        finally:
            connection.abort()

    def explain(self, error: BaseException) -> str:
        """The cause of a failed or lost connection, in a few words."""
        match _root_cause(error):
            case socket.gaierror():
                return f"unknown host {self.host}"
            case ConnectionRefusedError():
                return f"connection refused: nothing listens on port {self.port} of {self.host}"
            case ssl.SSLCertVerificationError() as cause:
                hint = "" if "cacertfile" in self._options else " (name a private authority with ?cacertfile=FILE)"
                return f"bad certificate: {cause.verify_message.rstrip('.')}{hint}"
            case ssl.SSLError() as cause:
                return f"the TLS handshake failed ({cause.reason}): does port {self.port} expect amqp://?"
            case exceptions.ProbableAuthenticationError() | exceptions.AuthenticationError():
                return f"wrong login: the broker refused the user {self.user} or its password"
            case exceptions.ProbableAccessDeniedError():
                return f"the virtual host {self.vhost} does not exist, or the user {self.user} may not use it"
            case exceptions.IncompatibleProtocolError() | exceptions.FrameTooLargeError():
                hint = "" if self.secure else ", or expects amqps://"
                return f"port {self.port} did not answer in AMQP: it is still starting, is something else{hint}"
            case (
                TimeoutError()
                | workflow.AMQPConnectorStackTimeout()
                | exceptions.ConnectionOpenAborted()
                | exceptions.AMQPHeartbeatTimeout()
            ):
                return "no answer in time"
            case exceptions.ConnectionClosed() | exceptions.ChannelClosed() as cause:
                return str(cause.reply_text)
            case exceptions.StreamLostError():
                return "the connection was lost"
            case OSError(strerror=str(reason)):
                return reason.lower()
            case cause:
                return repr(cause)

    def _check_options(self) -> None:
        if not self._options.keys() <= {*_TLS_FILES, *_TIMINGS}:
            raise UsageError(f"the broker URL takes only these options: {', '.join(_TLS_FILES + _TIMINGS)}")
        if not self.secure and self._options.keys() & set(_TLS_FILES):
            raise UsageError("the broker URL names a certificate file, so it must start with amqps://")
        try:
            self.parameters()
        except (TypeError, ValueError) as error:
            raise UsageError(f"the broker URL has a wrong option: {error}") from None


def _split(url: str) -> SplitResult:
    """`urlsplit` refuses a list that has an IPv6 address in it, so it is not shown the hosts."""
    if parts := re.fullmatch(r"([^/?#]*)//([^/?#]*)(.*)", url, re.DOTALL):
        return urlsplit(f"{parts[1]}//host{parts[3]}")._replace(netloc=parts[2])
    return urlsplit(url)


def _malformed(problem: str) -> UsageError:
    return UsageError(
        f"the broker URL is malformed: {problem}. Write it as {_EXAMPLE}, "
        "with any of / ? # @ in the password as %2F %3F %23 %40"
    )


def _root_cause(error: BaseException) -> BaseException:
    """pika wraps the cause differently in each phase of connecting."""
    match error:
        case workflow.AMQPConnectionWorkflowFailed():
            return _root_cause(error.exceptions[-1])
        case workflow.AMQPConnectorPhaseErrorBase():
            return _root_cause(error.exception)
        case exceptions.AMQPConnectionError(args=(BaseException() as cause, *_)):
            return _root_cause(cause)
    return error
