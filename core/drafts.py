"""Drafts: validated messages with the derived columns that a prompt needs, ready to be stored."""

from typing import Any, NamedTuple

from .formats import items, parts
from .formats.chat import ChatMessage
from .formats.items import CHAT, FORMATS, Item, ValidatedItem
from .prompt import fields, shortening
from .values import get_byte_size, to_json


class ContentColumns(NamedTuple):
    """The columns that are derived from an item. `records.Message` documents each column."""

    tokens: int
    body: str
    plain: bool
    size: int
    images: int
    encoded_call_ids: str | None
    short_tokens: int
    short_body: str | None


class Draft(NamedTuple):
    role: str
    format: str
    content: ContentColumns
    call_ids: tuple[str, ...]
    # For a tool result, the id of its call.
    answered_call_id: str | None
    # `ValidatedItem` documents the remaining fields.
    position: int
    continues: bool | None
    created_at: int | None
    metadata: str | None

    @property
    def body(self) -> str:
        return self.content.body


def get_call_ids(message: ChatMessage) -> tuple[str, ...]:
    """Return the ids of the tool calls in `message`, or the call id of a tool result."""
    if message["role"] == "tool":
        return (message["tool_call_id"],)
    return tuple(call["id"] for call in message.get("tool_calls") or ())


def derive_content(item: Item, format: str = CHAT) -> ContentColumns:
    message = FORMATS[format].to_chat(item)
    body, tokens, call_ids = (
        to_json(item),
        items.count_item_tokens(item, format),
        get_call_ids(message),
    )
    media = parts.iterate_media(item) if '"type"' in body else ()
    short_item = shortening.build_short_form(item, format, message["role"], tokens)
    return ContentColumns(
        tokens,
        body,
        fields.is_plain(message),
        get_byte_size(body),
        sum(part["type"] in parts.IMAGE_TYPES for part in media),
        to_json(call_ids) if call_ids else None,
        items.count_item_tokens(short_item, format) if short_item else 0,
        to_json(short_item) if short_item else None,
    )


def build_draft(checked: ValidatedItem) -> Draft:
    message = checked.chat_message
    role, ids = message["role"], get_call_ids(message)
    call_ids, answered_id = ((), ids[0]) if role == "tool" else (ids, None)
    content = derive_content(checked.item, checked.format)
    return Draft(role, checked.format, content, call_ids, answered_id, *checked[2:])


def parse_drafts(
    raw: list[Any], format: str | list[str] = CHAT, *, was_stored: bool = False
) -> list[Draft]:
    """Validate the items in `raw` and count their tokens, or raise `InvalidInput`."""
    return list(map(build_draft, items.validate_items(raw, format, was_stored=was_stored)))
