"""The console's web server."""

import asyncio
import errno
import ipaddress
import socket
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from parlons.errors import UsageError, explain_invalid
from parlons.trace.folders import LOCAL_BROKER, SWEEP
from parlons.trace.reader import Record, Trace
from parlons_protocols.encoding import WireError, encode

from .asking import Asker, Question
from .guard import Guard
from .views import VIEWS, Query, Views

if TYPE_CHECKING:
    from .sweeps import SweepView

DEFAULT_PORT = 8080
_STATIC = Path(__file__).with_name("static")
_QUESTION_BYTES = 2**20


class Console:
    def __init__(self, find: Callable[[], Path], broker_url: str | None, system: str | None) -> None:
        """`find` gives the run's folder, or raises UsageError while there is none."""
        self._find, self._given_url, self._system = find, broker_url, system
        self._asker = Asker()
        self._folder: Path | None = None
        self._views: tuple[Any, Views] = (None, Views())
        self._sweep: SweepView | None = None
        self._readers = ThreadPoolExecutor(4, "console")

    def app(self) -> Starlette:
        routes = [
            Route("/", lambda _: FileResponse(_STATIC / "index.html")),
            Route("/api/ask", self._ask, methods=["POST"]),
            Route("/api/{view}", self._view),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ]
        handlers: Any = dict.fromkeys((UsageError, ValidationError, WireError, sqlite3.Error), _explain)
        return Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await self._asker.close()

    async def _view(self, request: Request) -> Response:
        name, given = request.path_params["view"], request.query_params
        if name not in (*VIEWS, "sweep"):
            return _json({"error": "There is no such view."}, 404)
        wanted = {**given, **{f"{key}s": given.getlist(key) for key in ("agent", "performative", "tag")}}
        lists = {key: given.getlist(key) for key in ("keep", "fold")}
        answer = await self._read(name, Query.model_validate({**given, **lists, "wanted": wanted}))
        if name != "run":
            return _json(answer)
        if answer.get("ended"):
            await self._asker.close()
        return _json({**answer, "cannot_send": self._why_not_send(answer)})

    async def _read(self, name: str, query: Query) -> Any:
        def read() -> Any:
            try:
                self._folder = self._folder or self._find()
                sweep = self._sweep_in(self._folder)
                if sweep and (name == "sweep" or not query.run):
                    return sweep.heading() if name == "run" else sweep.results()
                if name == "sweep":
                    raise UsageError("This is a single run, and no sweep.")
                trace = Trace(sweep.folder_of(query.run) if sweep else self._folder)
            except UsageError as error:
                self._folder = None
                if name == "run":
                    return {"waiting": str(error)}
                raise
            with trace:
                identity, views = trace.run().get("id"), self._views
                if views[0] != identity:  # another run has taken the folder
                    views = self._views = identity, Views()
                return getattr(views[1], name)(trace, query)

        return await asyncio.get_running_loop().run_in_executor(self._readers, read)

    def _sweep_in(self, folder: Path) -> "SweepView | None":
        if not (folder / SWEEP).is_file():
            return None
        from .sweeps import SweepView  # it loads numpy, which a single run's first view need not wait for

        self._sweep = self._sweep or SweepView(folder)
        return self._sweep

    def _why_not_send(self, run: Record) -> str | None:
        if not run.get("system"):
            return "This run is a simulation. Messages can be sent only to a system on a broker."
        if run["ended"]:
            return "This run has ended."
        if not self._broker_url():
            return "To send messages, start the console with --broker URL or PARLONS_BROKER."
        return None

    def _broker_url(self) -> str | None:
        if self._folder:
            with suppress(OSError):
                return (self._folder / LOCAL_BROKER).read_text()
        return self._given_url

    async def _ask(self, request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _QUESTION_BYTES:
                return _json({"error": f"The form sends at most {_QUESTION_BYTES:,} bytes."}, 413)
        question, run = Question.model_validate_json(body), await self._read("run", Query())
        if (reason := run.get("waiting") or self._why_not_send(run)) or not (url := self._broker_url()):
            return _json({"error": reason}, 409)
        return _json(await self._asker.ask(url, self._system or run["system"], question))


def _json(value: Any, status: int = 200) -> Response:
    return Response(encode(value, nan_as_null=True), status, media_type="application/json")


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, sqlite3.Error):
        return _json({"error": f"Cannot read the trace: {error}"}, 500)
    return _json({"error": explain_invalid(error) if isinstance(error, ValidationError) else str(error)}, 400)


def listen(host: str, port: int | None) -> socket.socket:
    """Without a port: the default one, or any free one if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(host, 0)
        where = f"{host}, port {DEFAULT_PORT if port is None else port}"
        raise UsageError(f"cannot listen on {where}: {str(error.strerror).partition(' (while')[0]}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def link(listener: socket.socket, token: str) -> str:
    """The token is in the fragment, which a browser sends to no server or proxy."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/#token={quote(token, safe='')}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def serve(console: Console, listener: socket.socket, token: str) -> None:
    """Until SIGINT or SIGTERM."""
    names = frozenset({"localhost", "127.0.0.1", "::1", listener.getsockname()[0]}) if is_loopback(listener) else None
    config = uvicorn.Config(
        Guard(console.app(), token, names),
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
