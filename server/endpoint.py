"""The /graphql endpoint. It delegates WebSockets and event streams to Strawberry's view."""

import json
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, override

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import Message, Receive, Scope, Send
from strawberry.asgi import GraphQL
from strawberry.exceptions import ConnectionRejectionError
from strawberry.http.streaming import SSETransport
from strawberry.subscriptions import GRAPHQL_SSE_PROTOCOL, GRAPHQL_TRANSPORT_WS_PROTOCOL
from strawberry.subscriptions.protocols.graphql_transport_ws.handlers import (
    BaseGraphQLTransportWSHandler,
)
from strawberry.types.execution import ExecutionResult, PreExecutionError

from ..core.errors import ErrorCode, InvalidInput, ThreadfoldError, describe_value
from ..resolvers.caller import offload_if_large
from ..schema.engine.execution import PostRequired, to_public_error
from ..schema.root import build_schema
from . import metrics, pages, serialization
from .auth import RequestClient, parse_bearer_secret
from .settings import Settings

_STATUS_BY_ERROR_CODE = {
    ErrorCode.UNAUTHENTICATED: 401,
    ErrorCode.LIMIT_EXCEEDED: 413,
    ErrorCode.UNAVAILABLE: 503,
}
_HEADER_BY_STATUS = {401: (b"www-authenticate", b"Bearer"), 405: (b"allow", b"POST")}
_NO_STORE = b"cache-control", b"no-store"
_MAX_OPERATION_ID_BYTES = 90

type Headers = dict[bytes, bytes]


def _create_client(scope: Scope, headers: Headers) -> RequestClient:
    header = headers.get(b"authorization")
    secret = (
        parse_bearer_secret(header.decode("latin-1"))
        if header
        else pages.get_session_secret(HTTPConnection(scope))
    )
    return RequestClient(scope["state"]["authenticator"], secret)


async def _send_json(send: Send, status: int, media_type: bytes, payload: Any) -> None:
    body = serialization.encode_response(payload)
    headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), _NO_STORE]
    if status in _HEADER_BY_STATUS:
        headers.append(_HEADER_BY_STATUS[status])
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _format_result(result: ExecutionResult) -> Any:
    payload: Any = {} if isinstance(result, PreExecutionError) else {"data": result.data}
    if result.errors:
        payload["errors"] = [error.formatted for error in result.errors]
    return payload


class _EventStreamTransport(SSETransport):
    """Ends lines with LF, because urql cannot parse events with Strawberry's CRLF."""

    @override
    def encode_event(self, event: str, data: str | None = None) -> str:
        return f"event: {event}\ndata: {data or ''}\n\n"

    @override
    def encode_comment(self, comment: str) -> str:
        return f": {comment}\n\n"


class _WebSocketHandler(BaseGraphQLTransportWSHandler[RequestClient, None]):
    @override
    async def handle_message(self, message: Any) -> None:
        """Validate `type` and `id`, which Strawberry quotes in a close frame of limited size."""
        message_type, id = message.get("type"), message.get("id", "")
        if message_type in ("connection_init", "ping", "pong", "subscribe", "complete") and (
            isinstance(id, str) and id.isprintable() and len(id.encode()) <= _MAX_OPERATION_ID_BYTES
        ):
            await super().handle_message(message)
        else:
            await self.handle_invalid_message("Invalid graphql-transport-ws message type or id")


class _StreamingView(GraphQL[RequestClient, None]):
    graphql_transport_ws_handler_class = _WebSocketHandler
    stream_transport_classes_by_protocol = {GRAPHQL_SSE_PROTOCOL: _EventStreamTransport}

    @override
    async def get_context(self, request: Any, response: Any) -> RequestClient:
        return _create_client(request.scope, dict(request.scope["headers"]))

    @override
    async def on_ws_connect(self, context: RequestClient) -> Any:
        parameters = (
            context.connection_params if isinstance(context.connection_params, dict) else {}
        )
        # GraphiQL and some other clients nest the authorization parameter under "headers".
        nested = parameters.get("headers")
        for name, value in (parameters | (nested if isinstance(nested, dict) else {})).items():
            if name.lower() == "authorization":
                context.secret = parse_bearer_secret(value)
        try:
            await context.authenticate()
        except ThreadfoldError as error:
            if error.code == ErrorCode.UNAUTHENTICATED:
                raise ConnectionRejectionError from None
        return await super().on_ws_connect(context)

    @override
    def decode_json(self, data: str | bytes) -> object:
        try:
            return serialization.decode_request(data)
        except ThreadfoldError as error:
            raise json.JSONDecodeError(str(error), "", 0) from None

    @override
    def encode_json(self, data: object) -> str:
        return serialization.encode_response(data).decode()

    @override
    async def process_result(self, request: Request, result: ExecutionResult) -> Any:
        return _format_result(result)


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self._schema = build_schema()
        self._view = _StreamingView(
            self._schema,
            graphql_ide=None,
            subscription_protocols=(GRAPHQL_TRANSPORT_WS_PROTOCOL, GRAPHQL_SSE_PROTOCOL),
            connection_init_wait_timeout=timedelta(seconds=10),
            max_subscriptions_per_connection=settings.subscriptions_per_group + 1,
            allowed_origins=settings.cors_origins,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            with metrics.streams.track_inprogress():
                await self._view(scope, receive, send)
            return
        headers = dict(scope["headers"])
        media_type = serialization.negotiate_media_type(headers.get(b"accept", b""))
        try:
            with suppress(ClientDisconnect):
                await self._handle_http(scope, receive, send, headers, media_type)
        except ThreadfoldError as error:
            status = (
                405
                if isinstance(error, PostRequired)
                else _STATUS_BY_ERROR_CODE.get(error.code, 400)
            )
            media_type = (
                serialization.JSON if media_type == serialization.EVENT_STREAM else media_type
            )
            await _send_json(
                send, status, media_type, {"errors": [to_public_error(error).formatted]}
            )

    async def _handle_http(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, media_type: bytes
    ) -> None:
        started_at, client = time.perf_counter(), _create_client(scope, headers)
        streaming, read_only = media_type == serialization.EVENT_STREAM, scope["method"] != "POST"
        if read_only:
            parameters = Request(scope).query_params
            if not (streaming or "query" in parameters or "extensions" in parameters):
                # The GraphiQL page needs no authentication: it has no data, and prompts for a key.
                return await pages.build_graphiql_response()(scope, receive, send)
            await client.authenticate()
            request = serialization.parse_query_parameters(parameters)
        else:
            await client.authenticate()
            # This prevents CSRF, because a cross-origin JSON request requires a CORS preflight.
            content_type = headers.get(b"content-type", b"")
            if not content_type.lower().startswith(serialization.JSON):
                raise InvalidInput(
                    "The `Content-Type` header must be `application/json`, but is "
                    f"{describe_value(content_type.decode('latin-1'))}."
                )
            body = await serialization.read_body(receive, headers.get(b"content-length", b""))
            request = await offload_if_large(serialization.decode_request, body)
            receive = _replay_body(body, receive) if streaming else receive
            del body

        query, extensions = request.get("query"), request.get("extensions")
        if query is None and isinstance(extensions, dict) and "persistedQuery" in extensions:
            # This exact message makes Apollo and urql send the full query from then on.
            raise InvalidInput("PersistedQueryNotSupported")
        if streaming:
            with metrics.streams.track_inprogress():
                return await self._view(scope, receive, send)
        client.is_disconnected = lambda: Request(scope, receive).is_disconnected()
        result = await self._schema.execute(
            query,
            request.get("variables"),
            client,
            request.get("operationName"),
            read_only=read_only,
        )
        is_bad_request = media_type == serialization.GRAPHQL_JSON and isinstance(
            result, PreExecutionError
        )
        await _send_json(send, 400 if is_bad_request else 200, media_type, _format_result(result))
        return metrics.request_seconds.observe(time.perf_counter() - started_at)


def _replay_body(body: bytes, receive: Receive) -> Receive:
    """Return a `receive` callable that first provides the already consumed `body` again."""
    pending_messages: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_with_body() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return receive_with_body
