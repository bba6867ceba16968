"""Model calls through LiteLLM. This module implements all retries of failed calls."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from ..core import tokens
from ..core.completion import (
    CallFailed,
    Completion,
    CompletionRequest,
    PartialCompletion,
    hash_tools,
)
from ..core.errors import InvalidInput
from ..core.formats import items, reasoning
from ..core.formats.chat import ChatMessage
from ..core.summaries.model.writer import SummaryChunk, SummaryModel, write_summary
from ..core.summaries.request import SummaryRequest
from ..core.usage import Usage
from ..core.values import sanitize_json
from .llm_failures import (
    TransientFailure,
    build_interruption_error,
    build_refusal_error,
    translate_error,
)
from .llm_providers import build_arguments, load_litellm
from .llm_streams import LITELLM_FIELDS, ChoiceDelta, CompletionStream
from .models import Models

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
BACKOFF_SECONDS = 0.5
# A failure with a longer `Retry-After` is raised instead of retried.
MAX_RETRY_AFTER_SECONDS = 60


async def preload_litellm() -> None:
    """Import LiteLLM in a thread, because the import takes seconds."""
    if not load_litellm.cache_info().currsize:
        await asyncio.to_thread(load_litellm)


async def complete_chat(
    models: Models,
    call: CompletionRequest,
    report_progress: Callable[[PartialCompletion], None],
    *,
    restart: bool = False,
    relay: Callable[[ChoiceDelta], None] | None = None,
) -> Completion:
    """Stream a completion, retrying transient failures with exponential backoff.

    `report_progress` receives the accumulated reply, and `relay` each chunk. After output has been
    reported, a failure is retried only if `restart` is true. Without `relay`, a filtered reply is
    an error, and so is an empty reply that did not reach the token limit.
    """
    models.require_model(call.model)
    await preload_litellm()
    has_reported, failed_usage, attempt = False, Usage(), 1

    def handle_chunk(partial: PartialCompletion, chunk: ChoiceDelta) -> None:
        nonlocal has_reported
        if relay:
            relay(chunk)
        if relay or not partial.text.isspace():
            has_reported = True
            report_progress(partial)

    while True:
        try:
            reply = await _stream_completion(models, call, handle_chunk)
            if not relay:
                _check_reply(call.model, reply)
            return replace(reply, usage=failed_usage + reply.usage)
        except CallFailed as failure:
            logger.warning("A call to a model failed: %s", failure)
            if not isinstance(failure, TransientFailure) or (has_reported and not restart):
                raise
            if attempt == MAX_ATTEMPTS or failure.retry_after > MAX_RETRY_AFTER_SECONDS:
                raise
            failed_usage += failure.usage
            backoff = BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)
            await asyncio.sleep(failure.retry_after + backoff)
            attempt += 1


async def summarize_with_model(
    models: Models,
    name: str,
    request: SummaryRequest,
    *,
    finished: Mapping[str, SummaryChunk],
    save: Callable[[str, SummaryChunk], Awaitable[None]],
    report: Callable[[float, str], None],
) -> SummaryChunk:
    def request_completion(
        messages: list[ChatMessage], max_tokens: int, on_text: Callable[[str], None]
    ) -> Awaitable[Completion]:
        call = CompletionRequest(name, messages, max_tokens)
        return complete_chat(models, call, lambda partial: on_text(partial.text), restart=True)

    writer = SummaryModel(
        name,
        request_completion,
        models.get_token_budget(name),
        models.get_reply_tokens(name),
        models.summary_slots,
        models.concurrency,
        models.is_reasoning_model(name),
    )
    return await write_summary(writer, request, finished=finished, save=save, report=report)


async def _stream_completion(
    models: Models,
    call: CompletionRequest,
    report_progress: Callable[[PartialCompletion, ChoiceDelta], None],
) -> Completion:
    name, partial = call.model, PartialCompletion()
    stream = CompletionStream(
        await _await_provider(
            models, name, load_litellm().acompletion(**build_arguments(models, call))
        )
    )
    chunks = stream.iterate_chunks()
    try:
        while chunk := await _await_provider(models, name, anext(chunks, None), has_started=True):
            if chunk["delta"]:
                partial = _accumulate_delta(partial, chunk["delta"])
                report_progress(partial, chunk)
    finally:
        await chunks.aclose()
        await stream.close()
    if not stream.is_finished:
        raise build_interruption_error(name)
    return await asyncio.to_thread(_build_completion, models, call, stream)


def _accumulate_delta(partial: PartialCompletion, delta: dict[str, Any]) -> PartialCompletion:
    text, reasoning_text = delta.get("content", ""), reasoning.get_reasoning_text(delta)
    functions = (call.get("function") or {} for call in delta.get("tool_calls", ()))
    call_texts = (function.get("arguments") or "" for function in functions)
    token_count = partial.tokens + tokens.count_tokens("".join([reasoning_text, text, *call_texts]))
    return PartialCompletion(partial.text + text, partial.reasoning + reasoning_text, token_count)


async def _await_provider(
    models: Models, name: str, awaitable: Awaitable[Any], *, has_started: bool = False
) -> Any:
    try:
        async with asyncio.timeout(models.timeout):
            return await awaitable
    except Exception as error:
        # The provider's message can quote the API key or the prompt, so it is not chained.
        raise translate_error(error, name, models.timeout, has_started=has_started) from None


def _build_completion(
    models: Models, call: CompletionRequest, stream: CompletionStream
) -> Completion:
    name = call.model
    response = load_litellm().stream_chunk_builder(stream.litellm_chunks, messages=call.messages)
    choice, response.model = response.choices[0], name
    usage = Usage(
        response.usage.prompt_tokens,
        response.usage.completion_tokens,
        _compute_cost(models, name, response),
    )
    message, litellm_message = stream.build_message(), choice.message.model_dump()
    for field in LITELLM_FIELDS:
        if value := litellm_message.get(field):
            # They hold the reasoning's text too, which would count twice.
            message.pop("reasoning_content", None)
            message[field] = sanitize_json(value)
    if calls := message.get("tool_calls"):
        try:
            items.validate_item(message)
        except InvalidInput as error:
            raise CallFailed(f"{name} returned an invalid tool call. {error}") from None
    details = response.usage.model_dump(
        include={"prompt_tokens_details", "completion_tokens_details"}, exclude_none=True
    )
    reason = "tool_calls" if calls and choice.finish_reason == "stop" else choice.finish_reason
    tools_digest = hash_tools(call.parameters)
    return Completion(message, message["content"], reason, usage, details, name, tools_digest)


def _check_reply(name: str, reply: Completion) -> None:
    if reply.finish_reason == "content_filter":
        raise build_refusal_error(name)
    if reply.is_empty and not reply.is_truncated:
        # OpenAI's refusals have no `content`, so they end here too.
        message = f"{name} returned an empty reply, or refused. Retry, or use another model."
        raise TransientFailure(message, usage=reply.usage)


def _compute_cost(models: Models, name: str, response: Any) -> float | None:
    # For an unlisted model, LiteLLM guesses a price or sends a request to the provider.
    if not (price := models.get_input_price(name)):
        return price
    try:
        return load_litellm().completion_cost(response, model=name)
    except Exception:  # LiteLLM raises a bare Exception for a model with no price.
        return None
