"""Pairing the tool calls and results in a file into valid exchanges."""

import json
from collections import Counter, deque
from typing import Any

from ...core.formats import chat
from ...core.formats.chat import ChatMessage, extract_text, replace_text
from .fields import JsonObject, require_object, require_string

# The call ids of one message, indexed by ("id", id), ("name", name) and ("any", "").
_CallIndex = dict[tuple[str, str], deque[str]]


def serialize_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def make_tool_call(call_id: Any, name: Any, arguments: Any) -> JsonObject:
    return chat.make_function_call(
        call_id, normalize_tool_name(name), serialize_value(arguments or {})
    )


def normalize_tool_name(name: Any) -> str:
    return chat.sanitize_name(require_string(name)) or "tool"


def pair_tool_calls(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Make call ids unique, link results to their calls, and convert orphan results to text."""
    unanswered: Counter[str] = Counter()
    latest_calls: _CallIndex = {}
    for position, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            latest_calls = _assign_call_ids(calls, position)
            unanswered.update(call["id"] for call in calls)
        elif message["role"] == "tool":
            call_id = _find_call_id(message, latest_calls, unanswered)
            if unanswered[call_id]:
                unanswered[call_id] -= 1
                message["tool_call_id"] = call_id
            else:
                messages[position] = _convert_orphan_result(message)
    return messages


def _assign_call_ids(calls: list[JsonObject], position: int) -> _CallIndex:
    call_index: _CallIndex = {}
    for index, call in enumerate(calls):
        original_id = _normalize_id(call.get("id"))
        is_unique = original_id and ("id", original_id) not in call_index
        call["id"] = original_id if is_unique else f"call_imported_{position}_{index}"
        name = normalize_tool_name(require_object(call.get("function")).get("name"))
        for lookup_key in (("id", original_id), ("name", name), ("any", "")):
            call_index.setdefault(lookup_key, deque()).append(call["id"])
    return call_index


def _find_call_id(result: ChatMessage, latest_calls: _CallIndex, unanswered: Counter[str]) -> str:
    if original_id := _normalize_id(result.get("tool_call_id")):
        candidates = latest_calls.get(("id", original_id))
    else:
        candidates = latest_calls.get(
            ("name", normalize_tool_name(result.get("name")))
        ) or latest_calls.get(("any", ""))
    while candidates:
        if unanswered[call_id := candidates.popleft()]:
            return call_id
    return original_id


def _normalize_id(value: Any) -> str:
    return str(value) if isinstance(value, int) else require_string(value)


def _convert_orphan_result(result: ChatMessage) -> ChatMessage:
    kept = {key: value for key, value in result.items() if key not in ("tool_call_id", "name")}
    return replace_text(
        {**kept, "role": "user"}, format_tool_output(result.get("name"), extract_text(result))
    )


def format_tool_output(tool: str | None, output: str) -> str:
    return f"[Result of {tool or 'a tool'}]\n{output}"
