"""The routes of /v1, for clients of OpenAI's API that can change only their base URL."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..core.errors import (
    InternalError,
    NotFound,
    ThreadfoldError,
    describe_value,
)
from ..resolvers import chats
from ..resolvers.caller import Caller, offload_if_large
from . import serialization
from .auth import RequestClient, parse_bearer_secret
from .chat_requests import get_field, parse_chat_request
from .chat_responses import CompletionResponse, build_error_response, build_json_response

logger = logging.getLogger(__name__)


def _require_authentication(
    handler: Callable[[Request, Caller], Awaitable[Response]],
) -> Callable[[Request], Awaitable[Response]]:
    @wraps(handler)
    async def handle_request(request: Request) -> Response:
        # Cookies are not accepted, so that a page on another origin cannot send a request.
        client = RequestClient(
            request.state.authenticator, parse_bearer_secret(request.headers.get("authorization"))
        )
        try:
            caller = Caller(client.app, await client.authenticate(), request.is_disconnected)
            return await handler(request, caller)
        except ThreadfoldError as error:
            return build_error_response(error)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception:
            logger.exception("A chat request failed")
            return build_error_response(
                InternalError("The request failed unexpectedly. See the server's log.")
            )

    return handle_request


@_require_authentication
async def _create_completion(request: Request, caller: Caller) -> Response:
    length = request.headers.get("content-length", "").encode()
    body = await offload_if_large(
        serialization.decode_request, await serialization.read_body(request.receive, length)
    )
    await chats.check_history_length(caller, len(get_field(body, "messages", list) or ()))
    chat_request = await offload_if_large(
        partial(parse_chat_request, caller.models, headers=request.headers), body
    )
    return CompletionResponse(await chats.answer_chat_request(caller, chat_request), chat_request)


def _describe_model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "threadfold"}


@_require_authentication
async def _list_models(_: Request, caller: Caller) -> Response:
    return build_json_response(
        {"object": "list", "data": list(map(_describe_model, caller.models.names))}
    )


@_require_authentication
async def _get_model(request: Request, caller: Caller) -> Response:
    return build_json_response(
        _describe_model(caller.models.require_model(request.path_params["name"]))
    )


@_require_authentication
async def _reject_unknown_path(request: Request, caller: Caller) -> Response:
    raise NotFound(
        f"No endpoint matches {request.method} {describe_value(request.scope['path'])}. Use POST "
        "/v1/chat/completions or GET /v1/models."
    )


ROUTES = [
    Route("/v1/chat/completions", _create_completion, methods=["POST"]),
    Route("/v1/models", _list_models),
    Route("/v1/models/{name:path}", _get_model),
    Route("/v1/{rest:path}", _reject_unknown_path, methods=["GET", "POST"]),
]
