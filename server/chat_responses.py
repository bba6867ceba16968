"""Serializing answers and errors in the format of OpenAI's Chat Completions API."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, override

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..core.chat_request import ChatRequest
from ..core.completion import CallFailed, Completion, WindowExceeded
from ..core.errors import (
    ErrorCode,
    ThreadfoldError,
    TooManyReplies,
    Unavailable,
)
from ..workers.app_context import AppContext
from ..workers.relay import Relay
from . import metrics

# During shutdown, a response must end before uvicorn closes its connection.
_SHUTDOWN_GRACE_SECONDS = 3
# The HTTP status of each error code, and OpenAI's code where clients act on one.
_HTTP_ERRORS = {
    ErrorCode.UNAUTHENTICATED: (401, "invalid_api_key"),
    ErrorCode.FORBIDDEN: (403, None),
    ErrorCode.NOT_FOUND: (404, None),
    ErrorCode.NO_MODEL: (404, "model_not_found"),
    ErrorCode.CONFLICT: (409, None),
    ErrorCode.LIMIT_EXCEEDED: (413, None),
    ErrorCode.CONTEXT_OVERFLOW: (400, "context_length_exceeded"),
    ErrorCode.INTERNAL: (500, None),
    ErrorCode.MODEL_FAILED: (502, None),
    ErrorCode.UNAVAILABLE: (503, None),
}


def _serialize_error(error: ThreadfoldError) -> tuple[int, dict[str, Any]]:
    metrics.errors.labels(error.code).inc()
    status, code = _HTTP_ERRORS.get(error.code, (400, None))
    labels = error.labels if isinstance(error, CallFailed) else {}
    if isinstance(error, TooManyReplies):
        status, code = 429, "rate_limit_exceeded"
    elif isinstance(error, WindowExceeded):
        status, code = _HTTP_ERRORS[ErrorCode.CONTEXT_OVERFLOW]
    elif isinstance(error, CallFailed):
        # The provider's "invalid_api_key" is about our key, and would mislead the client.
        status, code = error.status, labels.get("code") if error.status < 500 else None
    error_type = "invalid_request_error" if status < 500 else "server_error"
    details = {
        "message": str(error),
        "type": "rate_limit_error" if status == 429 else error_type,
        "param": labels.get("param"),
        "code": code or error.code.lower(),
    }
    return status, {"error": details}


def build_json_response(
    body: Any, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    headers = {"cache-control": "no-store", **(headers or {})}
    return Response(orjson.dumps(body), status, headers, "application/json")


def build_error_response(error: ThreadfoldError) -> Response:
    status, body = _serialize_error(error)
    headers = {"www-authenticate": "Bearer"} if status == 401 else {}
    if isinstance(error, CallFailed) and status >= 500:
        # The call was already retried, and OpenAI's clients would triple the attempts.
        headers["x-should-retry"] = "false"
    return build_json_response(body, status, headers)


class CompletionResponse(Response):
    """A model's answer as JSON or as an event stream. The status is sent with the first chunk."""

    def __init__(self, relay: Relay, request: ChatRequest) -> None:
        self._relay, self._streams = relay, request.traits.streams
        self._includes_usage = request.includes_usage
        self._common_fields = {
            "id": f"chatcmpl-{relay.reply_id}",
            "created": int(time.time()),
            "model": request.model,
        }
        self._extra_headers = (
            {"x-threadfold-conversation": id} if (id := relay.conversation_id) else {}
        )

    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        monitor = asyncio.create_task(
            self._monitor_connection(scope["state"]["app_context"], receive)
        )
        try:
            chunks = await self._relay.take_chunks()
            if self._streams and (chunks or isinstance(self._relay.outcome, Completion)):
                with metrics.streams.track_inprogress():
                    await self._send_stream(chunks, send)
            else:
                await (await self._build_complete_response(chunks))(scope, receive, send)
        finally:
            monitor.cancel()

    async def _monitor_connection(self, app: AppContext, receive: Receive) -> None:
        # The body has been read, so the only remaining message is the disconnection.
        disconnection = asyncio.ensure_future(receive())
        try:
            while not (disconnection.done() or app.is_stopping):
                await asyncio.wait([disconnection], timeout=0.5)
            if not (await asyncio.wait([disconnection], timeout=_SHUTDOWN_GRACE_SECONDS))[0]:
                self._relay.set_outcome(
                    Unavailable("The server is stopping. Send the request again.")
                )
        finally:
            disconnection.cancel()
            self._relay.mark_disconnected()

    async def _build_complete_response(self, chunks: list[dict[str, Any]]) -> Response:
        while not self._relay.outcome:
            chunks += await self._relay.take_chunks()
        if isinstance(outcome := self._relay.outcome, ThreadfoldError):
            return build_error_response(outcome)
        message = {**outcome.message}
        if "tool_calls" in message:
            message["content"] = outcome.text or None
        for field in ("reasoning_content", "refusal"):
            if text := "".join(chunk["delta"].get(field, "") for chunk in chunks):
                message[field] = text
        logprobs = [
            token for chunk in chunks for token in chunk.get("logprobs", {}).get("content") or ()
        ]
        choice = {
            "index": 0,
            "message": message,
            "logprobs": {"content": logprobs} if logprobs else None,
            "finish_reason": outcome.finish_reason,
        }
        answer = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _serialize_usage(outcome),
        }
        return build_json_response(self._common_fields | answer, headers=self._extra_headers)

    async def _send_stream(self, chunks: list[dict[str, Any]], send: Send) -> None:
        headers = {"cache-control": "no-store", "x-accel-buffering": "no", **self._extra_headers}
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        raw_headers.append((b"content-type", b"text/event-stream; charset=utf-8"))
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        async for events in self._generate_events(chunks):
            await send({"type": "http.response.body", "body": events, "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    async def _generate_events(self, chunks: list[dict[str, Any]]) -> AsyncIterator[bytes]:
        """Yield the events, batching the chunks that arrive during a write into the next write."""
        chunks = [{"delta": {"role": "assistant", "content": ""}}, *chunks]
        while chunks:
            yield b"".join([self._encode_chunk([_build_choice(chunk)]) for chunk in chunks])
            chunks = await self._relay.take_chunks()
        outcome = self._relay.outcome
        assert outcome
        if isinstance(outcome, ThreadfoldError):
            yield _encode_event(_serialize_error(outcome)[1])
            return
        finish = self._encode_chunk(
            [_build_choice({"delta": {}, "finish_reason": outcome.finish_reason})]
        )
        usage = (
            self._encode_chunk([], usage=_serialize_usage(outcome)) if self._includes_usage else b""
        )
        yield finish + usage + b"data: [DONE]\n\n"

    def _encode_chunk(self, choices: list[Any], **fields: Any) -> bytes:
        return _encode_event(
            {**self._common_fields, "object": "chat.completion.chunk", "choices": choices, **fields}
        )


def _build_choice(chunk: dict[str, Any]) -> dict[str, Any]:
    return {"index": 0, "finish_reason": None, **chunk}


def _encode_event(data: Any) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(data)


def _serialize_usage(completion: Completion) -> dict[str, Any]:
    usage = completion.usage
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return {**completion.usage_details, **counts, "total_tokens": sum(counts.values())}
