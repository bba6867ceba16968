"""Reading a streamed reply as Chat Completions deltas."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from ..core.formats import parts, reasoning
from ..core.formats.chat import ChatMessage
from ..core.values import sanitize_json
from .llm_deltas import Delta, MessageBuilder
from .llm_providers import load_litellm

# The `delta` of a streamed choice, and its `logprobs` if it has any.
ChoiceDelta = dict[str, Any]

# LiteLLM's own fields, whose fragments only LiteLLM knows how to merge.
LITELLM_FIELDS = ("thinking_blocks", "reasoning_items")
# LiteLLM's iterators over unmodified Chat Completions streams, which are read directly instead.
_CHAT_STREAM_TYPES = (
    "AsyncStream",
    "OpenAIChatCompletionStreamingHandler",
    "OpenRouterChatCompletionStreamingHandler",
)


class StreamError(Exception):
    """Raised when the provider sends an error instead of a chunk."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body
        code = body.get("code") if isinstance(body, dict) else None
        self.status_code = code if isinstance(code, int) and 400 <= code < 600 else None


class CompletionStream:
    def __init__(self, litellm_stream: Any) -> None:
        self._litellm_stream = litellm_stream
        self._builder = MessageBuilder()
        # The chunks from which LiteLLM derives the usage, the finish reason and the
        # `LITELLM_FIELDS`.
        self.litellm_chunks: list[Any] = []
        # Whether the provider sent a finish reason.
        self.is_finished = False

    def iterate_chunks(self) -> AsyncGenerator[ChoiceDelta]:
        source = self._litellm_stream.completion_stream
        if type(source).__name__ in _CHAT_STREAM_TYPES and not getattr(source, "json_mode", False):
            response = getattr(source, "http_response", None) or getattr(source, "response", None)
            if response and response.url.path.endswith("/chat/completions"):
                return self._read_raw_stream(response)
        return self._read_translated_stream()

    def build_message(self) -> ChatMessage:
        """Return the reply without its `LITELLM_FIELDS`."""
        return self._builder.build_message()

    async def close(self) -> None:
        await self._litellm_stream.aclose()

    async def _read_translated_stream(self) -> AsyncGenerator[ChoiceDelta]:
        litellm_stream = self._litellm_stream
        async for chunk in litellm_stream:
            self.litellm_chunks.append(chunk)
            if not chunk.choices:
                yield {"delta": {}}
                continue
            choice = chunk.choices[0]
            delta = _remove_litellm_duplicates(choice.delta.model_dump(exclude_none=True))
            has_logprobs = getattr(choice, "logprobs", None)
            logprobs = choice.model_dump(include={"logprobs"})["logprobs"] if has_logprobs else None
            yield self._add_delta(delta, logprobs)
        # For some providers, LiteLLM makes up a "stop" when a stream simply ends.
        self.is_finished = bool(
            litellm_stream.received_finish_reason or litellm_stream.intermittent_finish_reason
        )

    async def _read_raw_stream(self, response: Any) -> AsyncGenerator[ChoiceDelta]:
        """Parse `response` directly, because LiteLLM is slow and changes unknown fields."""
        chunk_type = load_litellm().ModelResponseStream
        async for chunk in _parse_sse_events(response.aiter_bytes()):
            if error := chunk.get("error"):
                raise StreamError(error)
            [choice, *_] = chunk.get("choices") or [{}]
            delta, finish_reason = choice.get("delta") or {}, choice.get("finish_reason")
            litellm_delta = {name: delta[name] for name in LITELLM_FIELDS if delta.get(name)}
            if finish_reason or litellm_delta or chunk.get("usage"):
                self.is_finished = self.is_finished or bool(finish_reason)
                choices = [{"delta": litellm_delta, "finish_reason": finish_reason}]
                self.litellm_chunks.append(chunk_type(**chunk | {"choices": choices}))
            yield self._add_delta(delta, choice.get("logprobs"))
        # From this, LiteLLM estimates the usage of a server that reports none.
        message = self.build_message()
        texts = [message["content"], reasoning.get_reasoning_text(message)]
        texts += [str(call.get("function", "")) for call in message.get("tool_calls", ())]
        self.litellm_chunks.insert(0, chunk_type(choices=[{"delta": {"content": "".join(texts)}}]))

    def _add_delta(self, delta: Delta, logprobs: Any) -> ChoiceDelta:
        if isinstance(delta.get("content"), list):
            delta = delta | {"content": parts.join_text(delta["content"])}
        delta = {
            name: sanitize_json(value)
            for name, value in delta.items()
            if name != "role" and value not in (None, "", [], {})
        }
        litellm_delta = {name: delta.pop(name) for name in LITELLM_FIELDS if name in delta}
        choice_delta = {"delta": self._builder.add_delta(delta) | litellm_delta}
        return choice_delta | {"logprobs": logprobs} if logprobs else choice_delta


def _remove_litellm_duplicates(delta: Delta) -> Delta:
    """Remove LiteLLM's copy of the thinking from `delta`, and move signatures out of call ids."""
    if provider_fields := delta.get("provider_specific_fields"):
        delta["provider_specific_fields"] = {
            name: value
            for name, value in provider_fields.items()
            if value and name not in (*LITELLM_FIELDS, "reasoning_content")
        }
    for call in delta.get("tool_calls") or ():
        call_id, _, signature = call.get("id", "").partition(parts.SIGNATURE_SEPARATOR)
        if signature:
            call["id"] = call_id
            call.setdefault("provider_specific_fields", {})["thought_signature"] = signature
    return delta


async def _parse_sse_events(byte_stream: AsyncIterator[bytes]) -> AsyncGenerator[dict[str, Any]]:
    # httpx's `aiter_lines` also splits at Unicode line separators, which a text may contain.
    incomplete_line = b""
    async for data in byte_stream:
        *lines, incomplete_line = (incomplete_line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (event := line[5:].strip()).startswith(b"{"):
                yield json.loads(event.decode(errors="replace"))
