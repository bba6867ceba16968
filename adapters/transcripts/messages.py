"""Reading Chat Completions, Anthropic and Responses messages. Valid chat messages are unchanged."""

from collections.abc import Iterable
from typing import Any

from ...core.errors import InvalidInput, describe_type, describe_value
from ...core.formats import items as formats
from ...core.formats.chat import ChatMessage
from . import blocks
from .fields import JsonObject, normalize_role, require_list, require_object, require_string
from .records import Record, check_readable
from .times import make_time_field, pop_time
from .tools import make_tool_call, pair_tool_calls, serialize_value


def read_messages(conversation: JsonObject) -> list[ChatMessage]:
    """Return the `messages` of `conversation`, preceded by its `system` prompt."""
    raw_messages = require_list(conversation["messages"])
    located = [(f"Message {number}", raw) for number, raw in enumerate(raw_messages, 1)]
    if raw_messages and (system := conversation.get("system")):
        located.insert(0, ("`system`", {"role": "system", "content": system}))
    return _convert_messages(located)


def read_records(records: list[Record]) -> list[ChatMessage]:
    """Return the messages in the top-level `records`. Raise if any record is unreadable."""
    check_readable(records)
    return _convert_messages(
        (f"Message {number} (line {record.line})", record.value)
        for number, record in enumerate(records, 1)
    )


def _convert_messages(located: Iterable[tuple[str, Any]]) -> list[ChatMessage]:
    messages: list[ChatMessage] = []
    for location, raw in located:
        try:
            item = require_object(raw)
            if (
                "type" in item
                and formats.detect_other_format(item, formats.ANTHROPIC) == formats.RESPONSES
            ):
                _add_responses_item(messages, item)
            else:
                messages += _convert_message(item)
        except InvalidInput as error:
            raise InvalidInput(f"{location}: {error}") from None
    return pair_tool_calls(messages)


def _add_responses_item(messages: list[ChatMessage], item: JsonObject) -> None:
    """Append `item` to `messages`, merging consecutive calls and omitting opaque OpenAI items."""
    time = make_time_field(pop_time(item))
    [checked] = formats.validate_item(item, formats.RESPONSES)
    message = checked.chat_message | time
    if "tool_calls" in message and messages and messages[-1].get("tool_calls"):
        messages[-1]["tool_calls"] += message["tool_calls"]
    elif message["content"] != "" or message["role"] != "assistant":
        messages.append(message)


def _convert_message(message: JsonObject) -> list[ChatMessage]:
    role = message["role"] = normalize_role(message.get("role"))
    time = make_time_field(pop_time(message))
    message |= time
    require_string(message.get("name"))
    _convert_calls(message)
    content = message.get("content")
    if role == "tool" and not _is_content(content):
        message["content"] = "" if content is None else serialize_value(content)
    elif isinstance(content, list) and content:
        parts = message["content"] = blocks.convert_parts(content)
        if blocks.needs_splitting(parts):
            return _distribute_fields(message, blocks.split_turn(role, parts), time)
    elif not isinstance(content, str):
        _check_empty_content(message)
    return [message]


def _is_content(value: Any) -> bool:
    """Return whether `value` is text or content parts, as opposed to a tool's JSON output."""
    if isinstance(value, list) and value:
        return all(isinstance(part, dict) and "type" in require_object(part) for part in value)
    return isinstance(value, str)


def _check_empty_content(message: JsonObject) -> None:
    if message.get("content") not in (None, []):
        raise InvalidInput(
            "`content` must be a string or a list of parts, but is "
            f"{describe_type(message['content'])}."
        )
    if message["role"] == "assistant" and any(map(message.get, ("tool_calls", "refusal", "audio"))):
        return
    if "content" not in message:
        raise InvalidInput("`content` is missing; expected a string or a list of parts.")
    message["content"] = ""


def _convert_calls(message: JsonObject) -> None:
    if legacy := require_object(message.get("function_call")):
        del message["function_call"]
        call = make_tool_call(None, legacy.get("name"), legacy.get("arguments"))
        message["tool_calls"] = [*require_list(message.get("tool_calls")), call]
    if calls := require_list(message.get("tool_calls")):
        if message["role"] != "assistant":
            raise InvalidInput(
                "`tool_calls` requires the `role` 'assistant', but `role` is "
                f"{describe_value(message['role'])}."
            )
        message["tool_calls"] = [_normalize_call(require_object(call)) for call in calls]


def _normalize_call(call: JsonObject) -> JsonObject:
    if call.get("type") == "custom" and "function" not in call:
        return call
    function = require_object(call.get("function"))
    if not require_string(function.get("name")):
        raise InvalidInput("A tool call has no `function.name`; expected a non-empty string.")
    arguments = function.get("arguments")
    function["arguments"] = "{}" if arguments is None else serialize_value(arguments)
    return {**call, "type": "function", "function": function}


def _distribute_fields(
    original: JsonObject, pieces: list[ChatMessage], time: JsonObject
) -> list[ChatMessage]:
    """Add `time` to all `pieces`, and the fields of `original` to the last non-result piece."""
    pieces = [piece | time for piece in pieces]
    if not (non_results := [piece for piece in pieces if piece["role"] != "tool"]):
        return pieces
    if calls := original.get("tool_calls"):
        non_results[-1].setdefault("tool_calls", calls)
    for field, value in original.items():
        non_results[-1].setdefault(field, value)
    return pieces
