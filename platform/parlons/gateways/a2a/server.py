"""The card, and the library's two HTTP bindings in front of the tasks."""

import logging
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from email.utils import formatdate
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import DefaultRequestHandler, validate_request_params
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TERMINAL_TASK_STATES
from a2a.utils.errors import PushNotificationNotSupportedError, UnsupportedOperationError
from a2a.utils.input_mode_validator import validate_input_modes
from a2a.utils.task import apply_history_length, validate_history_length
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from parlons.gateways.offer import Offer, as_json
from parlons.gateways.running import Gateway
from parlons.gateways.tools import Tool
from parlons.gateways.web import Guard, address_of, serving

from .parts import JSON
from .screen import screened
from .store import Store
from .tasks import Tasks


class Handler(DefaultRequestHandler):
    """The library's would run a repeated message twice, and forget what runs when it stops. It keeps the rest."""

    def __init__(self, tasks: Tasks, store: Store, card: types.AgentCard) -> None:
        super().__init__(cast(Any, None), store, card)
        self._tasks = tasks

    async def _take(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params.configuration)
        validate_input_modes(params.message, self.agent_card)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        return await self._tasks.take(params.message, context.state["headers"].get("traceparent"))

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        task = await self._take(params, context)
        if not params.configuration.return_immediately:
            async for _ in self._tasks.events(task):
                pass
        return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        async with aclosing(self._tasks.events(await self._take(params, context))) as events:
            async for event in events:
                yield apply_history_length(event, params.configuration) if isinstance(event, types.Task) else event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        task = self._tasks.get(params.id)
        if task.status.state in TERMINAL_TASK_STATES:
            raise UnsupportedOperationError(message="That task has ended. Fetch it instead.")
        async with aclosing(self._tasks.events(task, until_waiting=False)) as events:
            async for event in events:
                yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params)
        return apply_history_length(self._tasks.get(params.id), params)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        return await self._tasks.cancel(params.id)


def card_of(offer: Offer, title: str, url: str) -> types.AgentCard:
    docs = dict.fromkeys(it.doc.partition("\n")[0] for it in offer.exposure.agents.values() if it.doc)
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer"))
    return types.AgentCard(
        name=title,
        description=" ".join([*list(docs)[:10], 'Ask with a part such as {"skill": ID, "args": {NAME: VALUE}}.']),
        version=version("parlons"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=[JSON, "text/plain"],
        default_output_modes=[JSON],
        skills=[_skill(tool) for tool in offer.tools.values()],
    )


def _skill(tool: Tool) -> types.AgentSkill:
    """A skill has no field for a schema, so its description carries both."""
    return types.AgentSkill(
        id=tool.name,
        name=tool.action or tool.name,
        description=f"{tool.doc}\nIts args: {as_json(tool.arguments)}\nIts artifact: {as_json(tool.result)}",
        tags=["action" if tool.action else "reading"],
        examples=[as_json({"skill": tool.name, "args": dict.fromkeys(tool.arguments.get("required", ()), "...")})],
    )


@asynccontextmanager
async def over_http(
    gateway: Gateway, timeout: float, folder: Path, rate: int, listener: socket.socket, token: str, url: str | None
) -> AsyncIterator[str]:
    offer = Offer(gateway.system, gateway.exposure, timeout, can_watch=True)
    # The library follows this traceback, which is of a caller's mistake, with a line that says the same.
    logging.getLogger("a2a.server.routes.jsonrpc_dispatcher").addFilter(lambda it: "to parse request" not in it.msg)

    async def show_card(request: Request) -> Response:
        await gateway.exposure.refresh()
        card = card_of(offer, gateway.title, (url or str(request.base_url)).rstrip("/"))
        [route] = create_agent_card_routes(card, cache_control="private, max-age=10")
        response: Response = await route.endpoint(request)
        response.headers["Last-Modified"] = formatdate(gateway.exposure.changed, usegmt=True)
        return response

    with closing(Store(folder, gateway.title if gateway.is_live else None)) as store:
        tasks = Tasks(offer, store)
        tasks.resume()
        handler = Handler(tasks, store, card_of(offer, gateway.title, address_of(listener)))
        card = Route(AGENT_CARD_WELL_KNOWN_PATH, show_card)
        app = Starlette(routes=[card, *create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)])
        async with serving(Guard(screened(app), token, rate, public=[AGENT_CARD_WELL_KNOWN_PATH]), listener):
            yield f"at {address_of(listener)}"
