"""The memory adapter for Pydantic AI agents."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Unpack, override

from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

from .client import Client, Threadfold
from .memory import search_tool
from .memory.budget import ModelCall, build_tool_definition
from .memory.conversion import (
    HistoryEntry,
    MessageConverter,
    build_tool_call,
    get_content_parts,
    get_text,
    parse_tool_arguments,
)
from .memory.threads import ThreadStore
from .records import Json, Settings


class ThreadfoldMemory(AbstractCapability[Any]):
    """A capability that stores each `conversation_id` as a conversation, and sends its prompt.

    The capability changes only the model request, and does not modify the run's own history.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        owner: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._threads = ThreadStore(owner, settings, MessageConverter(_to_entries, _to_native))
        self._run_plan = (client or Threadfold()).transport.run_plan_async

    @classmethod
    @override
    def get_serialization_name(cls) -> None:
        """Opt out of agent specs, because the capability holds a client."""

    @override
    def get_toolset(self) -> FunctionToolset[Any]:
        async def search_history(
            ctx: RunContext[Any], query: str = "", message_id: str = "", offset: int = 0
        ) -> str:
            plan = self._threads.search_history(str(ctx.conversation_id), query, message_id, offset)
            return await self._run_plan(plan)

        tool = Tool(search_history, name=search_tool.NAME, description=search_tool.DESCRIPTION)
        return FunctionToolset([tool])

    @override
    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        plan = self._threads.build_prompt(
            str(ctx.conversation_id), request_context.messages, _describe_call(request_context)
        )
        prompt = await self._run_plan(plan)
        return replace(request_context, messages=list(_merge_adjacent_requests(prompt)))

    @override
    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        plan = self._threads.store_history(str(ctx.conversation_id), result.all_messages())
        await self._run_plan(plan)
        return result


def _describe_call(request: ModelRequestContext) -> ModelCall:
    """Collect the model name, instructions, tool definitions and output schema of `request`."""
    parameters = request.model_request_parameters
    tools = [
        build_tool_definition(tool.name, tool.description, tool.parameters_json_schema)
        for tool in (*parameters.function_tools, *parameters.output_tools)
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names
    ]
    instructions = [part.content for part in parameters.instruction_parts or ()]
    output_schema = parameters.output_object and (
        parameters.output_object.json_schema,
        parameters.prompted_output_template,
    )
    return ModelCall(request.model.model_name, [instructions, tools, output_schema])


def _to_entries(message: ai.ModelMessage) -> Iterator[HistoryEntry]:
    """Yield one entry for a response, or one single-part request for each part of a request."""
    if isinstance(message, ai.ModelResponse):
        yield HistoryEntry(message, _convert_response(message), message.timestamp.isoformat())
        return
    for part in message.parts:
        native_id = str(getattr(part, "timestamp", ""))
        yield HistoryEntry(replace(message, parts=[part]), _convert_request_part(part), native_id)


def _merge_adjacent_requests(messages: list[ai.ModelMessage]) -> Iterator[ai.ModelMessage]:
    """Merge the single-part requests of `_to_entries` back into multi-part requests."""
    for _, group in groupby(messages, type):
        adjacent: list[Any] = list(group)
        if isinstance(adjacent[0], ai.ModelRequest):
            parts = [part for request in adjacent for part in request.parts]
            yield replace(adjacent[-1], parts=parts)
        else:
            yield from adjacent


def _convert_response(response: ai.ModelResponse) -> Json:
    """Convert a model response to an assistant message in the Chat Completions format."""
    content, tool_calls, provider_data = [], [], []
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            content.append({"type": "text", "text": part.content})
        elif isinstance(part, ai.ToolCallPart):
            arguments = part.args_as_json_str()
            tool_calls.append(build_tool_call(part.tool_call_id, part.tool_name, arguments))
        elif isinstance(part, ai.ThinkingPart) and _is_signed_by_claude(part, response):
            # The server removes a thinking block from the prompt if Anthropic would reject it.
            content.append(
                {"type": "thinking", "thinking": part.content, "signature": part.signature}
            )
        elif isinstance(part, ai.FilePart):
            content.append(_convert_content_item(part.content))
        else:
            # OpenAI's `signature` is encrypted reasoning, which uses tokens. Gemini's does not.
            is_gemini = "gemini" in (response.model_name or "")
            fields = ("content", "args") if is_gemini else ("content", "args", "signature")
            provider_data += [str(getattr(part, field, None) or "") for field in fields]
    message: Json = {"role": "assistant", "content": content or ""}
    if tool_calls:
        message["tool_calls"] = tool_calls
    # Data that only the provider reads is stored so that it counts against the token budget.
    if reasoning := "\n".join(filter(None, provider_data)):
        message["reasoning_content"] = reasoning
    return message


def _is_signed_by_claude(part: ai.ThinkingPart, response: ai.ModelResponse) -> bool:
    """Return whether Claude generated `part`, directly or through Bedrock, Vertex or OpenRouter."""
    is_claude = "claude" in (response.model_name or "")
    return part.provider_name == "anthropic" or (is_claude and bool(part.signature))


def _convert_request_part(part: Any) -> Json:
    """Convert one part of a model request to a message in the Chat Completions format."""
    if isinstance(part, ai.UserPromptPart):
        return {"role": "user", "content": _convert_content(part.content)}
    if isinstance(part, ai.ToolReturnPart):
        text, files = part.model_response_str_and_user_content()
        content = _convert_content([text, *files] if files else text)
        return {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
    if part.part_kind in ("retry-prompt", "retry-feedback"):
        content = part.model_response()
        if getattr(part, "tool_name", None):
            return {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
        return {"role": "user", "content": content}
    # System prompts and run-control parts are treated as instructions, which are always sent.
    return {"role": "system", "content": getattr(part, "content", "")}


def _convert_content(content: str | Sequence[ai.UserContent]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = [_convert_content_item(item) for item in content if not isinstance(item, ai.CachePoint)]
    return parts or ""


def _convert_content_item(item: Any) -> Json:
    match item:
        case ai.ImageUrl():
            return {"type": "image_url", "image_url": {"url": item.url}}
        case ai.BinaryContent(is_image=True):
            return {"type": "image_url", "image_url": {"url": item.data_uri}}
        case ai.BinaryContent():
            return {"type": "file", "file": {"file_data": item.data_uri}}
        case ai.FileUrl():
            return {"type": "file", "file": {"file_id": item.url}}
        case ai.UploadedFile():
            return {"type": "file", "file": {"file_id": item.file_id}}
        case _:
            return {"type": "text", "text": str(getattr(item, "content", item))}


def _to_native(message: Json, tool_name: str) -> ai.ModelMessage:
    text = get_text(message)
    if message["role"] == "assistant":
        tool_calls = [
            ai.ToolCallPart(call["function"]["name"], parse_tool_arguments(call), call["id"])
            for call in message.get("tool_calls") or ()
        ]
        return ai.ModelResponse([ai.TextPart(text), *tool_calls] if text else tool_calls)
    items = list(map(_to_user_content, get_content_parts(message)))
    content = text if all(isinstance(item, str) for item in items) else items
    match message["role"]:
        case "tool":
            part = ai.ToolReturnPart(tool_name, content, message["tool_call_id"])
        case "user":
            part = ai.UserPromptPart(content)
        case _:
            part = ai.SystemPromptPart(text)
    return ai.ModelRequest([part])


def _to_user_content(part: Json) -> ai.UserContent:
    payload = part.get(part["type"], {})
    if isinstance(payload, str):
        return payload
    reference = payload.get("url") or payload.get("file_data") or payload.get("file_id") or ""
    if reference.startswith("data:"):
        return ai.BinaryContent.from_data_uri(reference)
    return ai.ImageUrl(reference) if part["type"] == "image_url" else f"[A file: {reference}]"
