"""Removing or converting the fields of a chat message that a model's provider rejects."""

import unicodedata
from typing import Any

from ..formats import cache_breakpoints, chat, parts
from ..formats.chat import ChatMessage
from ..values import to_json
from .families import NO_MODEL, ModelFamily

_STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}
_CHAT_PART_TYPES = ("text", "image_url", "file", "input_audio")
_CLAUDE_FIELDS = ("thinking_blocks", cache_breakpoints.FIELD)
_STRICTEST_FAMILY = ModelFamily(
    "", uses_mistral_rules=True, accepts_claude_fields=False, supports_low_detail=False
)


def is_plain(message: ChatMessage) -> bool:
    """Return whether every model family accepts `message` unchanged, at any position."""
    content = message.get("content")
    if len(message) == 2 and isinstance(content, str):
        return bool(content) and not content.isspace()
    has_media = message["role"] == "tool" and any(parts.iterate_media(content))
    return not has_media and normalize_message(message, _STRICTEST_FAMILY) == message


def normalize_message(message: ChatMessage, family: ModelFamily) -> ChatMessage:
    message = _normalize_name(message, family)
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [_normalize_tool_call(call, family) for call in calls]
    elif calls is not None or family.requires_alternating_roles:
        message.pop("tool_calls", None)
    content = message.get("content")
    if isinstance(content, list):
        normalized = (_normalize_part(part, message["role"], family) for part in content)
        message["content"] = content = [part for part in normalized if part]
    if family.requires_alternating_roles and (refusal := message.pop("refusal", None)):
        message["content"] = content = content or str(refusal)
    if _is_blank(content) and not _allows_empty_content(message, family):
        message["content"] = parts.NO_TEXT
    elif content == []:
        message["content"] = None if calls else ""
    return {
        field: value for field, value in message.items() if _is_accepted_field(field, value, family)
    }


def _is_accepted_field(field: str, value: Any, family: ModelFamily) -> bool:
    if field in _STANDARD_FIELDS:
        return True
    if family.uses_mistral_rules or (field in _CLAUDE_FIELDS and not family.accepts_claude_fields):
        return False
    if field in family.rejected_fields:
        return False
    if field == "reasoning_content" and family.requires_reasoning:
        return value is not None
    # A chat template tests whether a field is present, not whether it is empty.
    return bool(value) or not family.requires_alternating_roles


def _normalize_name(message: ChatMessage, family: ModelFamily) -> ChatMessage:
    if "name" not in message:
        return dict(message)
    decomposed = unicodedata.normalize("NFKD", (message["name"] or "")[:256])
    valid_name = chat.sanitize_name(
        "".join(char for char in decomposed if not unicodedata.combining(char))
    )
    # Chat templates ignore `name`, and a non-Latin name would become only underscores.
    if family.requires_alternating_roles or not valid_name.strip("_"):
        return chat.move_name_into_content(message)
    return message | {"name": valid_name}


def _normalize_tool_call(call: dict[str, Any], family: ModelFamily) -> dict[str, Any]:
    name, arguments = chat.get_name_and_arguments(call)
    kind, name = call.get("type"), chat.sanitize_name(name) or "tool"
    if family.requires_json_arguments:
        parsed = chat.parse_arguments(call)
        if not arguments.strip() or parsed == {"input": arguments}:
            arguments = to_json(parsed)
    elif kind == "custom":
        return call | {kind: call[kind] | {"name": name}}
    standard = chat.make_function_call(call["id"], name, arguments)
    if family.uses_mistral_rules or kind == "custom":
        return standard
    merged = call | standard | {"function": call["function"] | standard["function"]}
    return {field: value for field, value in merged.items() if _is_supported_field(field, family)}


def _is_supported_field(field: str, family: ModelFamily) -> bool:
    return family.accepts_claude_fields or field not in _CLAUDE_FIELDS


def _normalize_part(part: parts.Part, role: str, family: ModelFamily) -> parts.Part | None:
    kind = part["type"]
    if parts.is_thinking(part) and not family.accepts_claude_fields:
        # Mistral's native thinking is a list of parts.
        return part if family.uses_mistral_rules and isinstance(part.get(kind), list) else None
    if parts.is_text(part) and _is_blank(part["text"]):
        return None
    if kind not in _CHAT_PART_TYPES:
        # A part that cannot be converted is specific to the application's provider, and is kept.
        part = parts.to_chat(part) or part
    media = parts.parse_media(part)
    if media and not _is_accepted_media(media, role, family):
        return parts.make_text_part(parts.OMITTED_MEDIA_TEXT)
    if media and media.is_image and media.detail == "low" and not family.supports_low_detail:
        # Without `detail`, the image's tokens are estimated from its dimensions.
        part = part | {"image_url": {"url": media.url}}
    return {field: value for field, value in part.items() if _is_supported_field(field, family)}


def _is_accepted_media(media: parts.Media, role: str, family: ModelFamily) -> bool:
    if role not in ("user", "tool"):
        return family == NO_MODEL
    return media.is_image or not (media.inline_data and family.uses_mistral_rules)


def _is_blank(content: Any) -> bool:
    return not content or (isinstance(content, str) and content.isspace())


def _allows_empty_content(message: ChatMessage, family: ModelFamily) -> bool:
    if message["role"] == "tool" or message.get("tool_calls"):
        return True
    alternatives = (
        field for field in chat.ALTERNATIVE_CONTENT_FIELDS if _is_supported_field(field, family)
    )
    return not family.requires_alternating_roles and any(map(message.get, alternatives))
