"""The memory adapter for LangChain and LangGraph agents."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Unpack, override

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config

from .client import Client, Threadfold
from .errors import InvalidInput
from .memory import search_tool
from .memory.budget import ModelCall, build_tool_definition
from .memory.conversion import (
    HistoryEntry,
    MessageConverter,
    build_tool_call,
    get_text,
    parse_tool_arguments,
)
from .memory.threads import ThreadStore
from .plans import Plan
from .records import Json, Settings


class ThreadfoldMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Middleware that stores each `thread_id` as a conversation, and sends its prompt to the model.

    The middleware does not modify the agent's state. List it last, so that it can count the tools
    and instructions that other middleware adds.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        owner: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._threads = ThreadStore(owner, settings, MessageConverter(_to_entries, _to_native))
        self._transport = (client or Threadfold()).transport

        def search_history(query: str = "", message_id: str = "", offset: int = 0) -> str:
            plan = self._threads.search_history(_get_thread_id(), query, message_id, offset)
            return self._transport.run_plan(plan)

        async def search_history_async(
            query: str = "", message_id: str = "", offset: int = 0
        ) -> str:
            plan = self._threads.search_history(_get_thread_id(), query, message_id, offset)
            return await self._transport.run_plan_async(plan)

        self.tools = [
            StructuredTool.from_function(
                search_history, search_history_async, search_tool.NAME, search_tool.DESCRIPTION
            )
        ]

    def _replace_messages(self, request: ModelRequest[Any]) -> Plan[ModelRequest[Any]]:
        """Store the history in `request`, and return a copy that holds the prompt instead."""
        is_time_travel = "checkpoint_id" in get_config().get("metadata", {})
        prompt = yield from self._threads.build_prompt(
            _get_thread_id(), request.messages, _describe_call(request), is_replay=is_time_travel
        )
        return request.override(messages=prompt)

    @override
    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._transport.run_plan(self._replace_messages(request)))

    @override
    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await self._transport.run_plan_async(self._replace_messages(request)))

    @override
    def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
        self._transport.run_plan(self._threads.store_history(_get_thread_id(), state["messages"]))

    @override
    async def aafter_agent(self, state: AgentState[Any], runtime: Any) -> None:
        plan = self._threads.store_history(_get_thread_id(), state["messages"])
        await self._transport.run_plan_async(plan)


def _get_thread_id() -> str:
    thread_id = get_config().get("configurable", {}).get("thread_id")
    if thread_id is None:
        raise InvalidInput(
            '`thread_id` is missing. Pass {"configurable": {"thread_id": ...}} as the config.'
        )
    return str(thread_id)


def _describe_call(request: ModelRequest[Any]) -> ModelCall:
    """Collect the model name, instructions, tool definitions and output schema of `request`."""
    names = (getattr(request.model, field, None) for field in ("model_name", "model", "model_id"))
    model_name = next((name for name in names if isinstance(name, str)), None)
    instructions = request.system_message and request.system_message.content
    tools = [
        tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools
    ]
    schema = request.response_format
    if isinstance(schema, AutoStrategy | ProviderStrategy | ToolStrategy):
        schema = schema.schema
    output_tools = [
        build_tool_definition(spec.name, spec.description, spec.json_schema)
        for spec in (ToolStrategy(schema).schema_specs if schema else [])
    ]
    return ModelCall(model_name, [instructions, tools, output_tools])


def _to_entries(message: AnyMessage) -> Iterator[HistoryEntry]:
    chat_messages = convert_to_openai_messages([message])
    if isinstance(message, AIMessage):
        reply = chat_messages[0]
        # The agent answers an invalid call with an error result, so the call must be stored too.
        for call in message.invalid_tool_calls:
            if call_id := call.get("id"):
                tool_call = build_tool_call(call_id, call.get("name") or "", call.get("args") or "")
                reply.setdefault("tool_calls", []).append(tool_call)
        if reasoning := message.additional_kwargs.get("reasoning_content"):
            reply["reasoning_content"] = reasoning
    # A user message that contains Anthropic `tool_result` blocks converts to several messages.
    for chat_message in chat_messages:
        native_message = message if len(chat_messages) == 1 else _to_native(chat_message, "")
        yield HistoryEntry(native_message, chat_message, str(message.id))


def _to_native(message: Json, tool_name: str) -> BaseMessage:
    match message["role"]:
        case "assistant":
            tool_calls = [
                {
                    "id": call["id"],
                    "name": call["function"]["name"],
                    "args": parse_tool_arguments(call),
                }
                for call in message.get("tool_calls") or ()
            ]
            return AIMessage(get_text(message), tool_calls=tool_calls)
        case "tool":
            call_id = message["tool_call_id"]
            return ToolMessage(message["content"], tool_call_id=call_id, name=tool_name)
        case _:
            return convert_to_messages([message])[0]
