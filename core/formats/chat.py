"""OpenAI's Chat Completions messages, the common format to which all others are converted."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..errors import InvalidInput, describe_type, describe_value
from ..reasoning import strip_inline_reasoning
from ..values import to_json
from . import parts

ChatMessage = dict[str, Any]
# A message or item in any of the supported formats.
Item = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool")
INSTRUCTION_ROLES = ("system", "developer")
# The tokens of a message's delimiters and role.
FRAMING_TOKENS = 4
# The fields that link a tool result to its call.
_RESULT_IDENTITY_FIELDS = ("role", "tool_call_id", "name")
ALTERNATIVE_CONTENT_FIELDS = ("refusal", "audio", "images", "thinking_blocks")
_MAX_CALL_ID_LENGTH = 8000
# Providers take only these characters in the name of a speaker or a tool, and 64 of them.
_INVALID_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_NAME_LENGTH = 64


def validate_and_split(message: ChatMessage) -> list[ChatMessage]:
    """Validate `message`, and return a single-item list. Unknown fields are accepted."""
    check_role(message, ROLES)
    if not isinstance(message.get("name"), str | None):
        raise InvalidInput(f"`name` must be a string, but is {describe_type(message['name'])}.")
    _check_calls(message)
    if message["role"] == "tool":
        check_id(message.get("tool_call_id"), "tool_call_id")
    is_empty = message.get("content") in (None, [])
    has_alternative_content = message["role"] == "assistant" and any(
        map(message.get, ALTERNATIVE_CONTENT_FIELDS)
    )
    if not (is_empty and (has_alternative_content or message.get("tool_calls"))):
        check_content(None if is_empty else message["content"])
    return [message]


def check_role(message: ChatMessage, roles: tuple[str, ...]) -> None:
    role = message.get("role")
    if not isinstance(role, str) or (role := role.strip().lower()) not in roles:
        raise InvalidInput(
            f"`role` must be one of {', '.join(roles)}, but is {describe_value(role)}."
        )
    message["role"] = role


def check_id(value: Any, field: str) -> None:
    if not isinstance(value, str) or not (
        value and len(parts.strip_signature(value)) <= _MAX_CALL_ID_LENGTH
    ):
        raise InvalidInput(
            f"`{field}` must be a string of 1 to {_MAX_CALL_ID_LENGTH} characters, but is "
            f"{describe_value(value)}."
        )


def check_ids(ids: list[Any], field: str) -> None:
    for call_id in ids:
        check_id(call_id, field)
    if len(set(ids)) < len(ids):
        raise InvalidInput(
            "Two tool calls in one message have the same id, "
            f"{describe_value(Counter(ids).most_common(1)[0][0])}. Make each `{field}` unique."
        )


def check_content(content: Any, field: str = "content") -> None:
    if isinstance(content, str):
        return
    if content is None:
        raise InvalidInput(f"`{field}` is missing; expected a string or a list of parts.")
    if not isinstance(content, list):
        raise InvalidInput(
            f"`{field}` must be a string or a list of parts, but is {describe_type(content)}."
        )
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("type"), str):
            raise InvalidInput(f"Each part of `{field}` must be an object with a string `type`.")
        if part["type"] in parts.TEXT_TYPES and not parts.is_text(part):
            raise InvalidInput(
                "A text part requires a string in `text`, but `text` is "
                f"{describe_type(part.get('text'))}."
            )


def _check_calls(message: ChatMessage) -> None:
    if (calls := message.get("tool_calls")) is None:
        return
    if not isinstance(calls, list) or (calls and message["role"] != "assistant"):
        raise InvalidInput(
            f"`tool_calls` must be a list, on an assistant message; found {describe_type(calls)} "
            f"with the `role` {message['role']!r}."
        )
    for call in calls:
        if not isinstance(call, dict) or not all(
            isinstance(p, str) for p in get_name_and_arguments(call)
        ):
            raise InvalidInput(
                "Each item of `tool_calls` requires a `function` with a `name` and `arguments`, "
                "both strings."
            )
    check_ids([call.get("id") for call in calls], "tool_calls[].id")


def to_chat(message: ChatMessage) -> ChatMessage:
    return message


def list_unconverted(_: ChatMessage) -> list[Any]:
    return []


def make_function_call(call_id: Any, name: str, arguments: Any) -> dict[str, Any]:
    encoded_arguments = arguments if isinstance(arguments, str) else to_json(arguments)
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": encoded_arguments},
    }


def get_name_and_arguments(tool_call: dict[str, Any]) -> tuple[Any, Any]:
    """Return the name and the arguments of `tool_call`."""
    kind, field = (
        ("custom", "input") if tool_call.get("type") == "custom" else ("function", "arguments")
    )
    tool = tool_call.get(kind)
    return (tool.get("name"), tool.get(field)) if isinstance(tool, dict) else (None, None)


def parse_arguments(tool_call: dict[str, Any]) -> dict[str, Any]:
    """Parse the arguments of `tool_call`. Text that is not a JSON object is put under `input`."""
    encoded_arguments = get_name_and_arguments(tool_call)[1]
    try:
        parsed = json.loads(encoded_arguments.strip() or "{}")
        to_json(parsed).encode()
    except ValueError, RecursionError, InvalidInput:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": encoded_arguments}


def sanitize_name(name: str) -> str:
    return _INVALID_NAME_CHARACTER.sub("_", name[:_MAX_NAME_LENGTH])


def extract_text(message: ChatMessage) -> str:
    return parts.join_text(message.get("content"))


def extract_full_text(message: ChatMessage) -> str:
    """Return the text and tool calls without inline reasoning, for search and summarization."""
    text = extract_text(message)
    if message.get("role") == "assistant":
        text = strip_inline_reasoning(text)
    if not (calls := message.get("tool_calls")):
        return text
    call_texts = ["{}({})".format(*get_name_and_arguments(call)) for call in calls]
    return "\n".join([text, *call_texts] if text else call_texts)


def extract_tool_calls(message: ChatMessage) -> list[tuple[str, str, str]]:
    """Return (id, name, arguments) for each tool call in `message`."""
    return [(call["id"], *get_name_and_arguments(call)) for call in message.get("tool_calls") or ()]


def get_speaker(message: ChatMessage) -> str:
    return message.get("name") or message["role"]


def move_name_into_content(message: ChatMessage) -> ChatMessage:
    """Return `message` without `name`. The name of a user becomes a prefix of the content."""
    name, content = message.get("name"), message.get("content")
    without_name = {field: value for field, value in message.items() if field != "name"}
    if not name or message["role"] != "user":
        return without_name
    if isinstance(content, str):
        return without_name | {"content": f"{name}: {content}"}
    return without_name | {
        "content": [parts.make_text_part(f"{name}:"), *parts.filter_objects(content)]
    }


def replace_text(message: ChatMessage, text: str) -> ChatMessage:
    return {**message, "content": parts.replace_text(message.get("content"), text)}


def replace_output(result: ChatMessage, text: str) -> ChatMessage:
    """Return the tool result `result` with its entire content replaced by `text`."""
    return {field: result[field] for field in _RESULT_IDENTITY_FIELDS if field in result} | {
        "content": text
    }


def replace_call_ids(message: ChatMessage, ids: Mapping[str, str]) -> ChatMessage:
    if message["role"] == "tool":
        return message | {"tool_call_id": ids[message["tool_call_id"]]}
    calls = [call | {"id": ids.get(call["id"], call["id"])} for call in message["tool_calls"]]
    return message | {"tool_calls": calls}


def count_message_tokens(message: ChatMessage) -> int:
    fields = parts.get_counted_fields(message)
    return FRAMING_TOKENS + parts.count_value_tokens(
        [fields[name] for name in fields if name != "role"]
    )
