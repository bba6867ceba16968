"""Reads an agent's prompt, with tokens reserved for the rest of the model request."""

import json
import logging
from typing import Any, NamedTuple

from ..errors import NotFound
from ..plans import Plan, Request, request_field
from ..records import Format, Json, Settings
from ..remote import RemoteConversation
from ..serialization import PROMPT_SELECTION

# The fields of a conversation that `PromptBudget.read_prompt` needs.
STATE_SELECTION = f"{{ id reservedTokens model context {PROMPT_SELECTION} }}"
_STATE_QUERY = f"""query ($id: ID!, $format: MessageFormat!) {{
  conversation(id: $id) {STATE_SELECTION} }}"""
_UPDATE_MUTATION = f"""mutation (
  $id: ID!, $format: MessageFormat!, $input: UpdateConversationInput!
) {{ updateConversation(id: $id, input: $input) {STATE_SELECTION} }}"""
_TOKEN_COUNT_QUERY = "query ($text: String!) { tokenCount(text: $text) }"
_AUTO_COMPACT_MUTATION = """mutation ($id: ID!, $waitSeconds: Float!) {
  autoCompact(conversationId: $id, waitSeconds: $waitSeconds) { id } }"""

_SUMMARY_TIMEOUT_SECONDS = 60
# The wait is split into several requests, because proxies time out after as little as 30 seconds.
_LONG_POLL_COUNT = 3
# Providers serialize tool definitions differently, so their token count gets a safety margin.
_OVERHEAD_MULTIPLIER = 1.1

logger = logging.getLogger("threadfold_client")


class ModelCall(NamedTuple):
    """The parts of a framework's model request other than the conversation's messages."""

    model: str | None
    # The instructions, tool definitions and output schema, in any JSON-serializable form.
    overhead: list[Any]


def build_tool_definition(name: str, description: str | None, parameters: Json) -> Json:
    """Return a tool's definition in the Chat Completions format."""
    function = {"name": name, "description": description, "parameters": parameters, "strict": True}
    return {"type": "function", "function": function}


class PromptBudget:
    """Keeps a conversation's `model` and `reservedTokens` in sync with an agent's model calls."""

    def __init__(
        self, thread_id: str, owner: str | None, settings: Settings, format: Format
    ) -> None:
        initial_settings: Any = {"auto_compaction": {}, "window_size": "FULL", **settings}
        self._base_reserved_tokens = initial_settings.pop("reserved_tokens", None) or 0
        self.conversation = RemoteConversation(thread_id, owner, initial_settings)
        self._configured_model, self._format = settings.get("model"), format
        self._overhead_json, self._overhead_tokens = "", 0
        self._call_settings: Json = {}
        self._timed_out_compaction_id: str | None = None

    def reserve_tokens(self, call: ModelCall) -> Plan[None]:
        """Store the model and overhead of `call`, so that auto-compaction starts early enough."""
        overhead_json = json.dumps(call.overhead, ensure_ascii=False, default=str)
        if overhead_json != self._overhead_json:
            self._overhead_tokens = yield from request_field(_TOKEN_COUNT_QUERY, text=overhead_json)
            self._overhead_json = overhead_json
        overhead_tokens = int(self._overhead_tokens * _OVERHEAD_MULTIPLIER)
        call_settings: Json = {"reservedTokens": self._base_reserved_tokens + overhead_tokens}
        if model := self._configured_model or call.model:
            call_settings["model"] = model
        if call_settings != self._call_settings:
            yield from self.conversation.update_settings(call_settings)
            self._call_settings = call_settings

    def read_prompt(self, prefetched_state: Json | None = None) -> Plan[Json]:
        """Return the provider request for the call that was last passed to `reserve_tokens`."""
        state = prefetched_state or (yield from self._request_state(_STATE_QUERY))
        if state["context"]["omittedMessages"]:
            yield from self._wait_for_summary(state["id"])
            state = yield from self._request_state(_STATE_QUERY)
        if not self._call_settings.items() <= state.items():
            # Another agent has changed the settings since `reserve_tokens` stored them.
            state = yield from self._request_state(_UPDATE_MUTATION, input=self._call_settings)
        return state["context"]["request"]

    def _request_state(self, document: str, **variables: Any) -> Plan[Json]:
        state = yield from self.conversation.execute_operation(
            document, format=self._format, **variables
        )
        if state is None:
            external_id = self.conversation.external_id
            raise NotFound(f"Conversation {external_id!r} was deleted during the agent's run.")
        return state

    def _wait_for_summary(self, conversation_id: str) -> Plan[None]:
        """Wait for the pending auto-compaction, so that the prompt does not omit messages."""
        long_polls = [_SUMMARY_TIMEOUT_SECONDS / _LONG_POLL_COUNT] * _LONG_POLL_COUNT
        running_id = None
        # The first request does not wait, so a compaction that has timed out delays no other call.
        for wait_seconds in [0, *long_polls]:
            variables = {"id": conversation_id, "waitSeconds": wait_seconds}
            data = yield Request(_AUTO_COMPACT_MUTATION, variables, wait_seconds=wait_seconds)
            running_id = data["autoCompact"] and data["autoCompact"]["id"]
            if running_id in (None, self._timed_out_compaction_id):
                return
        self._timed_out_compaction_id = running_id
        logger.warning(
            "Compaction %s did not finish within %s seconds. Prompts omit the oldest messages "
            "until it does.",
            running_id,
            _SUMMARY_TIMEOUT_SECONDS,
        )
