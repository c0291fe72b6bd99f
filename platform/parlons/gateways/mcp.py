"""The MCP gateway: actions are tools, and variables are resources."""

import asyncio
import math
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from mcp.server.transport_security import TransportSecuritySettings

from parlons import Failed, Refused
from parlons_protocols.encoding import decode

from .limits import MAX_CALLS
from .offer import Offer, Problem, Use, as_json
from .running import Gateway, log
from .stdio import Pipes, speaking
from .tools import READ_VARIABLES
from .web import Guard, address_of, serving

Context = ServerRequestContext[Any, Any]
_SCHEME = "parlons://"
_PAGE = 1000
_INSTRUCTIONS = (
    "Each tool is an action of an agent, which refuses it while its conditions do not hold. A refusal names the "
    "conditions that failed and changes nothing: do what makes them true, then try again."
)


class Mcp:
    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self._offer = Offer(gateway.system, gateway.exposure, timeout)
        self._feeds: set[asyncio.Task[None]] = set()
        self.server: Server[Any] = Server(
            gateway.title,
            version=version("parlons"),
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=lambda _: None,  # the agents check the arguments
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._listen,
            on_subscribe_resource=self._subscribe,
            on_unsubscribe_resource=self._unsubscribe,
        )

    # Tools

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        await self._offer.exposure.refresh()
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.doc,
                input_schema=tool.arguments,
                output_schema=tool.result,
                annotations=types.ToolAnnotations(read_only_hint=tool.action is None),
            )
            for tool in self._offer.tools.values()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        wants_progress = "progress_token" in (context.meta or {})
        try:
            use = await self._offer.check(params.name, params.arguments or {})
            result = await self._offer.do(use, _traceparent(context), _reporter(context) if wants_progress else None)
        except Problem as problem:
            return types.CallToolResult(content=[types.TextContent(text=str(problem))], is_error=True)
        text = as_json({"result": result})
        structured = _finite(decode(text.encode())) if "1e999" in text else {"result": result}
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=structured)

    # Resources

    async def _list_resources(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        await self._offer.exposure.refresh()
        after = params.cursor if params and params.cursor else ""
        names = {
            f"{_SCHEME}{quote(agent, safe='')}/{quote(variable)}": f"{agent}.{variable}"
            for agent, description in self._offer.exposure.agents.items()
            for variable in description.variables
        }
        uris = sorted(uri for uri in names if uri > after)
        page = [types.Resource(uri=uri, name=names[uri], mime_type="application/json") for uri in uris[:_PAGE]]
        return types.ListResourcesResult(resources=page, next_cursor=page[-1].uri if uris[_PAGE:] else None)

    async def _reading(self, uri: str) -> Use:
        agent, _, variable = uri.removeprefix(_SCHEME).partition("/")
        try:
            return await self._offer.check(READ_VARIABLES, {"agent": unquote(agent), "names": [unquote(variable)]})
        except Problem:
            reason = f"There is no resource {uri[:200]!r}. They are named {_SCHEME}AGENT/VARIABLE."
            raise MCPError(types.INVALID_PARAMS, reason) from None

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            [value] = (await self._offer.do(await self._reading(params.uri), _traceparent(context))).values()
        except Problem as problem:
            raise MCPError(types.INTERNAL_ERROR, str(problem)) from None
        contents = types.TextResourceContents(uri=params.uri, text=as_json(value), mime_type="application/json")
        return types.ReadResourceResult(contents=[contents])

    async def _feed(self, uri: str, changed: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Once this returns, no change is missed. The task calls `changed` for each, until it is cancelled."""
        use = await self._reading(uri)
        if len(self._feeds) >= MAX_CALLS:
            raise MCPError(types.INTERNAL_ERROR, f"This gateway keeps {MAX_CALLS:,} subscriptions at most.")
        subscribe = partial(self._offer.system.subscribe, use.agent, *use.args["names"])
        updates = subscribe()

        async def follow() -> None:
            current = updates
            while True:
                try:
                    async with current:
                        async for _ in current:
                            await changed()
                except (Refused, Failed, TimeoutError) as error:
                    if getattr(error, "code", "") == "closed":
                        return
                await asyncio.sleep(2)  # the agent is gone, and may come back
                current = subscribe()

        try:
            await anext(updates)
        except BaseException as error:
            updates.cancel()
            if isinstance(error, Refused | Failed | TimeoutError):
                raise MCPError(types.INTERNAL_ERROR, str(error)) from None
            raise
        self._feeds.add(task := asyncio.create_task(follow()))
        task.add_done_callback(self._feeds.discard)
        task.add_done_callback(lambda _: updates.cancel())  # it may be cancelled before it begins
        return task

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus, feeds = InMemorySubscriptionBus(), []
        try:
            for uri in dict.fromkeys(params.notifications.resource_subscriptions or ()):
                feeds.append(await self._feed(uri, partial(bus.publish, ResourceUpdated(uri=uri))))
            return await ListenHandler(bus)(context, params)
        finally:
            for feed in feeds:
                feed.cancel()

    # Clients of revisions before 2026 subscribe for as long as their session lasts. The library has no public way
    # to learn of its end, which is why the extra pins its minor version.

    async def _subscribe(self, context: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        connection = context.session._connection
        feed = await self._feed(params.uri, partial(context.session.send_resource_updated, params.uri))
        await self._unsubscribe(context, params)
        connection.state[params.uri] = feed
        connection.exit_stack.callback(feed.cancel)
        return types.EmptyResult()

    async def _unsubscribe(
        self, context: Context, params: types.SubscribeRequestParams | types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        if feed := context.session._connection.state.pop(params.uri, None):
            feed.cancel()
        return types.EmptyResult()


def _traceparent(context: Context) -> object:
    in_header = context.request.headers.get("traceparent") if context.request else None
    return dict(context.meta or {}).get("traceparent") or in_header


def _reporter(context: Context) -> Callable[[Mapping[str, Any] | None], Awaitable[None]]:
    reported = 0.0

    async def report(progress: Mapping[str, Any] | None) -> None:
        nonlocal reported
        # The number must grow with each report, also where the agent has nothing new to say.
        reported = max(progress["done"] if progress else 0, round(reported + 0.001, 3))
        total, note = (progress["total"], progress["note"]) if progress else (None, "under way")
        await context.session.report_progress(reported, total, note or None)

    return report


def _finite(value: Any) -> Any:
    """The library would write an infinity as null. The text beside it has the true value."""
    if isinstance(value, dict):
        return {key: _finite(it) for key, it in value.items()}
    if isinstance(value, list):
        return [_finite(it) for it in value]
    return math.copysign(sys.float_info.max, value) if isinstance(value, float) and math.isinf(value) else value


@asynccontextmanager
async def over_http(
    gateway: Gateway, timeout: float, rate: int, listener: socket.socket, token: str
) -> AsyncIterator[str]:
    # A page that reaches this port under another host name still lacks the token.
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = Mcp(gateway, timeout).server.streamable_http_app(transport_security=any_host)
    async with serving(Guard(app, token, rate), listener):
        yield f"at {address_of(listener)}/mcp"


@asynccontextmanager
async def over_stdio(gateway: Gateway, timeout: float, rate: int, pipes: Pipes) -> AsyncIterator[str]:
    server = Mcp(gateway, timeout).server

    async def serve() -> None:
        try:
            async with speaking(pipes, rate) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except* BrokenPipeError:
            log.info("the MCP host has gone")
        finally:
            gateway.over.set()

    running = asyncio.create_task(serve())
    try:
        yield "on stdin and stdout"
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
