"""Canonical forms, which define when two differently serialized messages are the same."""

import json
from typing import Any

from ..reasoning import strip_inline_reasoning
from . import cache_breakpoints, chat, parts, responses
from .items import FORMATS, RESPONSES, Item


def canonicalize_item(item: Item, format: str) -> tuple[Any, ...]:
    """Return the role, text, media, call ids and parsed arguments of `item`."""
    if format == RESPONSES and responses.is_provider_specific(item):
        return responses.get_item_type(item), item.get("id") or _remove_empty_fields(item)
    message = FORMATS[format].to_chat(item)
    # Media comes from `item`, because a chat message cannot hold an image that has only an id.
    media_parts = parts.iterate_media(item.get("content") or item.get("output"))
    calls = [
        (id, name, _parse_arguments(arguments))
        for id, name, arguments in chat.extract_tool_calls(message)
    ]
    answered_call_id = message["tool_call_id"] if message["role"] == "tool" else None
    media = list(map(_canonicalize_media, media_parts))
    return message["role"], chat.extract_text(message), media, calls, answered_call_id


def canonicalize_client_copy(message: chat.ChatMessage) -> tuple[str, str, tuple[str, ...]]:
    """Return the role, trimmed text and call ids of a message, which every client preserves."""
    call_ids = tuple(call["id"] for call in message.get("tool_calls") or ())
    return message["role"], extract_trimmed_text(message), call_ids


def extract_trimmed_text(message: chat.ChatMessage) -> str:
    """Return the text of `message` without surrounding whitespace or inline reasoning."""
    text = chat.extract_text(message)
    return (strip_inline_reasoning(text) if message["role"] == "assistant" else text).strip()


def _canonicalize_media(part: parts.Part) -> Any:
    media = parts.parse_media(part)
    return media._replace(detail=media.detail or "auto") if media else _remove_empty_fields(part)


def _remove_empty_fields(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        name: _remove_empty_fields(item)
        for name, item in value.items()
        if item and name != cache_breakpoints.FIELD
    }


def _parse_arguments(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError, RecursionError:
        return arguments
