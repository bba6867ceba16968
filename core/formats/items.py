"""Validating items of any message format, and splitting the items into stored messages."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from ..errors import InvalidInput, describe_type, describe_value
from ..values import sanitize_json, to_json, to_microseconds
from . import anthropic, chat, parts, responses
from .chat import ChatMessage, Item


class MessageFormat(StrEnum):
    CHAT = "CHAT"
    RESPONSES = "RESPONSES"
    ANTHROPIC = "ANTHROPIC"


CHAT, RESPONSES, ANTHROPIC = (format.value for format in MessageFormat)


class Format(Protocol):
    """The interface that each message format module implements."""

    def validate_and_split(self, item: Item, /) -> list[Item]: ...
    def to_chat(self, item: Item, /) -> ChatMessage: ...
    def list_unconverted(self, item: Item, /) -> list[Any]: ...
    def replace_text(self, item: Item, text: str, /) -> Item: ...
    def replace_output(self, result: Item, text: str, /) -> Item: ...
    def replace_call_ids(self, item: Item, ids: Mapping[str, str], /) -> Item: ...


FORMATS: dict[str, Format] = {CHAT: chat, RESPONSES: responses, ANTHROPIC: anthropic}

_FORMAT_DESCRIPTIONS = {
    CHAT: "the Chat Completions format",
    RESPONSES: "the format of OpenAI's Responses API",
    ANTHROPIC: "Anthropic's format",
}
# The suffixes of the types of Responses items that have no role.
_RESPONSES_TYPE_SUFFIXES = (
    "_call",
    "_output",
    "reasoning",
    "item_reference",
    "compaction",
    "_request",
)
# The content part types that each format rejects, mapped to the format that defines them.
_FOREIGN_PARTS = {
    CHAT: dict.fromkeys(("tool_use", "tool_result"), ANTHROPIC),
    RESPONSES: dict.fromkeys(("tool_use", "tool_result", "image", "document"), ANTHROPIC)
    | dict.fromkeys(parts.THINKING_TYPES, ANTHROPIC)
    | {"image_url": CHAT, "file": CHAT, "text": f"{CHAT} or {ANTHROPIC}"},
    ANTHROPIC: dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), RESPONSES)
    | dict.fromkeys(("image_url", "file", "input_audio"), CHAT),
}

# The AI SDK's part types. Those in `_AI_SDK_FIELDS` also exist in other formats, and are recognized
# by a field.
_AI_SDK_TYPE_PREFIXES = (
    "tool-",
    "dynamic-tool",
    "step-start",
    "reasoning-file",
    "source-",
    "data-",
)
_AI_SDK_FIELDS = {"reasoning": "text", "image": "image", "file": "mediaType"}


class ValidatedItem(NamedTuple):
    """A validated item, which becomes one stored message."""

    format: str
    item: Item
    # The 1-based position of the source item in the caller's list.
    position: int
    # Whether the item continues its predecessor. If None, the neighboring messages determine that.
    continues: bool | None = None
    created_at: int | None = None
    metadata: str | None = None

    @property
    def chat_message(self) -> ChatMessage:
        return FORMATS[self.format].to_chat(self.item)

    @property
    def role(self) -> str:
        return self.chat_message["role"]


def validate_item(raw: Any, format: str = CHAT, position: int = 1) -> list[ValidatedItem]:
    """Validate one input item. Only Anthropic's tool results split it into several items."""
    if not isinstance(raw, dict):
        raise InvalidInput(
            f"A message must be an object, but is {describe_type(raw)}. Use the form "
            '{"role": "user", "content": "Hi"}.'
        )
    item: Item = sanitize_json(raw)
    created_at, metadata = item.pop("created_at", None), item.pop("metadata", None)
    if other_format := detect_other_format(item, format):
        raise InvalidInput(
            f"The message is in {_FORMAT_DESCRIPTIONS.get(other_format, 'another format')}. "
            f"Use `format: {other_format}`."
        )
    timestamp = None if created_at is None else _parse_created_at(created_at)
    encoded_metadata = None if metadata is None else to_json(metadata)
    first, *rest = FORMATS[format].validate_and_split(item)
    return [
        ValidatedItem(format, first, position, None, timestamp, encoded_metadata),
        *(ValidatedItem(format, continuation, position, True, timestamp) for continuation in rest),
    ]


def validate_items(
    raw: list[Any], format: str | list[str] = CHAT, *, was_stored: bool = False
) -> list[ValidatedItem]:
    """Validate the items in `raw`. `format` is one format for all items, or a list of one for each.

    If `was_stored` is true, items that earlier releases accepted are accepted too.
    """
    checked: list[ValidatedItem] = []
    for position, item in enumerate(raw, 1):
        item_format = format if isinstance(format, str) else format[position - 1]
        try:
            if not was_stored and isinstance(item, dict):
                _reject_ai_sdk_parts(item)
            checked += validate_item(item, item_format, position)
        except InvalidInput as error:
            raise InvalidInput(f"Message {position}: {error}") from None
    return checked


def _reject_ai_sdk_parts(item: Item) -> None:
    for part in parts.filter_objects(item.get("content")):
        kind = str(part.get("type"))
        if kind.startswith(_AI_SDK_TYPE_PREFIXES) or _AI_SDK_FIELDS.get(kind) in part:
            raise InvalidInput(
                f"The `{kind[:100]}` part is in the AI SDK's format, which no provider accepts. "
                "Convert the message to Chat Completions, or point the SDK at /v1."
            )


def detect_other_format(item: Item, declared_format: str) -> str | None:
    """Return the format of `item` if it is evidently not `declared_format`, and otherwise None."""
    kind = item.get("type")
    if declared_format != RESPONSES and "role" not in item and isinstance(kind, str):
        return RESPONSES if kind.endswith(_RESPONSES_TYPE_SUFFIXES) else None
    if declared_format != CHAT and (item.get("role") == "tool" or item.get("tool_calls")):
        return CHAT
    if declared_format == ANTHROPIC and item.get("role") == "developer":
        return f"{CHAT} or {RESPONSES}"
    for part in parts.filter_objects(item.get("content")):
        if other_format := _FOREIGN_PARTS[declared_format].get(str(part.get("type"))):
            return other_format
    return None


def _parse_created_at(value: Any) -> int:
    try:
        return to_microseconds(datetime.fromisoformat(value.strip().upper()))
    except AttributeError, ValueError, OverflowError:
        raise InvalidInput(
            "`created_at` must be an ISO 8601 time, such as 2026-03-01T09:30:00Z, but is "
            f"{describe_value(value)}."
        ) from None


def count_item_tokens(item: Item, format: str) -> int:
    """Return the token count of `item` as a chat message, plus the values that conversion omits."""
    if format == CHAT:
        return chat.count_message_tokens(item)
    format_module = FORMATS[format]
    return chat.count_message_tokens(format_module.to_chat(item)) + parts.count_value_tokens(
        format_module.list_unconverted(item)
    )
