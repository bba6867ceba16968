"""Normalizing the Anthropic content blocks in a file for `core.formats.anthropic`."""

from typing import Any

from ...core.errors import InvalidInput
from ...core.formats import anthropic, parts
from ...core.formats.chat import ChatMessage
from .fields import JsonObject, require_object, require_string
from .tools import normalize_tool_name, serialize_value

_NON_CONTENT_TYPES = ("tool_use", "tool_result", *parts.THINKING_TYPES)
_CONVERTIBLE_TYPES = ("input_text", "output_text", "input_image", "input_file", "image", "document")


def convert_parts(content: list[Any]) -> list[JsonObject]:
    """Return `content` with its text and media blocks converted to OpenAI parts."""
    return [_convert_part(block) for block in content]


def _convert_part(value: Any) -> JsonObject:
    if isinstance(value, str):
        return parts.make_text_part(value)
    block = require_object(value)
    kind = require_string(block.get("type")).lower() or ("text" if "text" in block else "")
    if not kind:
        raise InvalidInput('A content part has no `type`; expected a string such as "text".')
    block = {**block, "type": kind}
    if kind in parts.TEXT_TYPES:
        block["text"] = require_string(block.get("text"))
    elif kind in _CONVERTIBLE_TYPES:
        block["source"] = require_object(block.get("source"))
    return (kind in _CONVERTIBLE_TYPES and parts.to_chat(block)) or block


def needs_splitting(content: list[JsonObject]) -> bool:
    return any(part["type"] in _NON_CONTENT_TYPES for part in content)


def split_turn(role: str, content: list[JsonObject]) -> list[ChatMessage]:
    """Split one turn into chat messages, with a separate message for each tool result."""
    pieces = anthropic.split_tool_results(
        {"role": role, "content": list(map(_normalize_tool_block, content))}
    )
    messages = map(_convert_split_message, pieces)
    return [message for message in messages if message["content"] or len(message) > 2]


def _normalize_tool_block(block: JsonObject) -> JsonObject:
    if block["type"] == "tool_use":
        arguments = serialize_value(block.get("input") or {})
        return block | {"name": normalize_tool_name(block.get("name")), "input": arguments}
    if block["type"] != "tool_result":
        return block
    if isinstance(content := block.get("content"), list):
        return block | {"content": list(map(_convert_result_part, content))}
    return block | {"content": "" if content is None else serialize_value(content)}


def _convert_result_part(item: Any) -> JsonObject:
    """Convert `item` to a text or media part, the only kinds that providers accept in a result."""
    has_type = isinstance(item, dict) and "type" in require_object(item)
    return (has_type and parts.to_chat(_convert_part(item))) or parts.make_text_part(
        serialize_value(item)
    )


def _convert_split_message(piece: JsonObject) -> ChatMessage:
    message = anthropic.to_chat(piece)
    if thinking := anthropic.get_thinking_blocks(piece):
        message["thinking_blocks"] = thinking
    if message["role"] == "tool":
        [result] = piece["content"]
        if name := require_string(result.get("name")):
            message["name"] = name
        if result.get("is_error"):
            message["metadata"] = {"is_error": True}
    return message
