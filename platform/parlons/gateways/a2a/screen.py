"""Stands before the library, which reads JSON that it cannot write again: one such task would spoil each listing."""

import msgspec
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers import build_error_response
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, InvalidParamsError
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parlons.gateways.web import BODY

from .parts import DEEPEST, JSON, MOST_VALUES, fits

_AROUND_A_PART = 5
"""Levels of JSON."""


def screened(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        knows_later_type = A2A_JSON_MEDIA_TYPE in headers.get("accept", "")

        async def send_renamed(message: Message) -> None:
            answer = MutableHeaders(raw=message.get("headers", []))
            if answer.get("content-type") == A2A_JSON_MEDIA_TYPE and not knows_later_type:
                answer["content-type"] = JSON  # as in A2A 1.0.0
            await send(message)

        error, request_id = _fault(headers.get("content-type", JSON), scope.get(BODY, b""))
        if error is None:
            await app(scope, receive, send_renamed)
        elif scope["path"] == "/":
            await JSONResponse(build_error_response(request_id, error))(scope, receive, send)
        else:
            fault = {"code": 400, "status": "INVALID_ARGUMENT", "message": error.message}
            await JSONResponse({"error": fault}, 400)(scope, receive, send)

    return serve


def _fault(content_type: str, body: bytes) -> tuple[A2AError | JSONParseError | None, str | int | None]:
    if not body:
        return None, None
    try:
        request = msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        if "json" not in content_type:
            return ContentTypeNotSupportedError(message=f"Send {JSON}."), None
        return JSONParseError(message=f"It is not JSON with finite numbers: {error}"), None
    if fits(request, DEEPEST + _AROUND_A_PART):
        return None, None
    limits = f"{MOST_VALUES:,} values and {DEEPEST} levels. Send more as JSON in a text part"
    request_id = request.get("id") if isinstance(request, dict) else None
    refusal = InvalidParamsError(message=f"Data may have {limits}.")
    return refusal, request_id if isinstance(request_id, str | int) else None
