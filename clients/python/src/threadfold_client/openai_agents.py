"""The memory adapter for the OpenAI Agents SDK."""

import json
from collections.abc import Hashable
from itertools import takewhile
from typing import Any, Unpack

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunConfig,
    RunContextWrapper,
    SessionSettings,
    TResponseInputItem,
    UserError,
    function_tool,
    handoff,
)
from agents.agent_output import AgentOutputSchema, AgentOutputSchemaBase
from agents.models import get_default_model
from agents.run_config import CallModelData, ModelInputData
from agents.run_internal.agent_tool_configuration import _current_run, _ToolConfigurationRun
from agents.run_internal.guardrails import _input_guardrail_tool_gate
from agents.run_internal.items import normalize_input_items_for_api

from .client import AsyncThreadfold, Client
from .memory import search_tool
from .memory.budget import ModelCall, PromptBudget, build_tool_definition
from .records import Json, Settings

_MAX_ITEMS_PER_STEP = 500


class ThreadfoldSession:
    """A `Session` that stores every item, with an input filter that sends the model the prompt.

    Pass the instance as `session`, together with `run_config=session.run_config()`, to one run at a
    time.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        client: Client | None = None,
        *,
        owner: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self.session_id = session_id
        self._run_plan = (client or AsyncThreadfold()).transport.run_plan_async
        self._budget = PromptBudget(session_id, owner, settings, "RESPONSES")
        self._conversation = self._budget.conversation
        self._run_config = RunConfig()
        # The canonical forms of the last items read or written, or None before the first access.
        self._tail: list[Hashable] | None = None
        # The canonical forms of the items that the filter stored before the SDK added them.
        self._prestored: list[Hashable] = []
        # The latest run that received this object as its `session`.
        self._owner_run: _ToolConfigurationRun | None = None

        async def search_history(query: str = "", message_id: str = "", offset: int = 0) -> str:
            plan = search_tool.search_history(self._conversation, query, message_id, offset)
            return await self._run_plan(plan)

        self.search_tool: FunctionTool = function_tool(
            search_history,
            name_override=search_tool.NAME,
            description_override=search_tool.DESCRIPTION,
            strict_mode=False,
        )

    def run_config(self, **options: Any) -> RunConfig:
        """Return a `RunConfig` that has `options` and this session's input filter."""
        # The prompt replaces the history, so the run does not need to load any items.
        options.setdefault("session_settings", SessionSettings(limit=0))
        self._run_config = RunConfig(call_model_input_filter=self.filter, **options)
        return self._run_config

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """Return the latest `limit` items exactly as they were added, oldest first."""
        self._record_owner_run(wrapper)
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        nodes = await self._read_messages("{ item status }", limit)
        items = [node["item"] for node in nodes if node["status"] == "COMMITTED"]
        self._tail, self._prestored = _get_tail(items), []
        return items

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Append `items`, except for those that the filter has already stored."""
        self._record_owner_run(wrapper)
        new_items = _remove_matches(items, self._prestored)
        self._prestored = []
        if new_items:
            await self._append_items(new_items)

    # The SDK passes `wrapper` only if all four methods of the `Session` protocol accept it.
    async def pop_item(
        self, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> TResponseInputItem | None:
        """Move the latest item to an inactive branch, and return it."""
        nodes = await self._read_messages("{ id item }", 2)
        if not nodes:
            return None
        *previous_nodes, last_node = nodes
        previous_id = previous_nodes[0]["id"] if previous_nodes else None
        await self._run_plan(self._conversation.rewind_to(previous_id))
        self._tail = _get_tail([node["item"] for node in previous_nodes])
        return last_node["item"]

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Delete the conversation, including its branches and summaries."""
        await self._run_plan(self._conversation.delete_if_exists())

    async def filter(self, data: CallModelData[Any]) -> ModelInputData:
        """Replace the model's input with the prompt. This is the `call_model_input_filter`."""
        if await self._is_nested_run():
            return data.model_data
        if self._tail is None:
            raise UserError(
                f"The run uses the `run_config` of ThreadfoldSession {self.session_id!r} without "
                "the session itself. Pass it to the run as `session`."
            )
        # A streamed run calls the filter before it adds its input to the session.
        if unstored_items := self._find_unstored_items(data.model_data.input):
            await self._append_items(unstored_items)
            self._prestored += map(_get_canonical_form, unstored_items)
        call = await _describe_call(data, self._run_config.model)
        await self._run_plan(self._budget.reserve_tokens(call))
        request = await self._run_plan(self._budget.read_prompt())
        prompt_items = normalize_input_items_for_api(request["input"])
        return ModelInputData(prompt_items, data.model_data.instructions)

    async def _read_messages(self, selection: str, limit: int | None) -> list[Json]:
        return await self._run_plan(self._conversation.read_messages(selection, limit))

    async def _append_items(self, items: list[Any]) -> None:
        plan = self._conversation.append_messages(items, "RESPONSES", "{ messages { id } }")
        await self._run_plan(plan)
        self._tail = _get_tail(items)

    @property
    def _has_active_run(self) -> bool:
        return self._owner_run is not None and not self._owner_run.closed

    def _record_owner_run(self, wrapper: RunContextWrapper[Any] | None) -> None:
        """Record the current run as the session's owner, unless the run is nested in a tool call.

        Only the SDK passes `wrapper`, and the SDK omits `wrapper` if a subclass does not accept it.
        """
        if wrapper is not None or not self._has_active_run:
            self._owner_run = _current_run.get()

    async def _is_nested_run(self) -> bool:
        """Return whether the current run only inherited the filter from its parent's `RunConfig`.

        The filter's arguments do not identify the run, so this reads the SDK's context variables.
        """
        if self._has_active_run:
            return _current_run.get() is not self._owner_run
        # A run that resumes after an approval executes its tools before it calls its session.
        # The SDK marks a run of `Agent.as_tool`, but not a run that a function tool starts.
        if (gate := _input_guardrail_tool_gate.get()) and gate.awaited_parent:
            return True
        nodes = await self._read_messages("{ item }", _MAX_ITEMS_PER_STEP)
        return _has_pending_call([node["item"] for node in nodes])

    def _find_unstored_items(self, input_items: list[Any]) -> list[Any]:
        """Return the items of a run's input that follow the stored tail."""
        if not self._tail:
            return input_items
        for index in reversed(range(len(input_items))):
            if _get_canonical_form(input_items[index]) == self._tail[0]:
                return _remove_matches(input_items[index:], self._tail)
        return []


def _has_pending_call(items: list[Any]) -> bool:
    """Return whether a tool call after the latest user message has no output yet."""
    answered_call_ids = set()
    for item in takewhile(lambda item: item.get("role") != "user", reversed(items)):
        if "call_id" in item:
            if item["type"].endswith("_call") and item["call_id"] not in answered_call_ids:
                return True
            answered_call_ids.add(item["call_id"])
    return False


def _get_canonical_form(item: Any) -> Hashable:
    """Return a key that stays the same when the SDK normalizes `item`."""
    content = json.dumps(item.get("content"), default=str)
    return item.get("type", "message"), item.get("role"), item.get("call_id"), content


def _get_tail(items: list[Any]) -> list[Hashable]:
    """Return the canonical forms of the last message or tool output and the items after it.

    The tail cannot start at a tool call, because the SDK drops calls that have no output.
    """
    start_indexes = (
        index
        for index in reversed(range(len(items)))
        if "role" in items[index] or "output" in items[index]
    )
    return list(map(_get_canonical_form, items[next(start_indexes, 0) :]))


def _remove_matches(items: list[Any], canonical_forms: list[Hashable]) -> list[Any]:
    """Return `items` without the first match of each of `canonical_forms`."""
    unmatched_forms, remaining_items = list(canonical_forms), []
    for item in items:
        if unmatched_forms and (form := _get_canonical_form(item)) in unmatched_forms:
            unmatched_forms.remove(form)
        else:
            remaining_items.append(item)
    return remaining_items


def _get_handoffs(agent: Agent[Any]) -> list[Handoff[Any, Any]]:
    return [target if isinstance(target, Handoff) else handoff(target) for target in agent.handoffs]


async def _describe_call(data: CallModelData[Any], model_override: Any) -> ModelCall:
    """Collect the model name, instructions, tool definitions and output schema of a call."""
    agent = data.agent
    model = model_override or agent.model or get_default_model()
    model_name = model if isinstance(model, str) else getattr(model, "model", None)
    tools = [
        build_tool_definition(tool.name, tool.description, tool.params_json_schema)
        for tool in await agent.get_all_tools(RunContextWrapper(data.context))
        # The definition of a deferred tool is counted in the item that loads it.
        if isinstance(tool, FunctionTool) and not tool.defer_loading
    ]
    tools += [
        build_tool_definition(target.tool_name, target.tool_description, target.input_json_schema)
        for target in _get_handoffs(agent)
    ]
    output = agent.output_type or str
    if not isinstance(output, AgentOutputSchemaBase):
        output = AgentOutputSchema(output)
    output_schema = None if output.is_plain_text() else output.json_schema()
    overhead = [data.model_data.instructions, tools, output_schema]
    return ModelCall(model_name and str(model_name), overhead)
