"""Reading a conversation in a Claude export: a message list, with branches in newer exports."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from ...core.formats.chat import ChatMessage
from . import blocks
from .fields import (
    JsonObject,
    format_attachment,
    normalize_role,
    require_list,
    require_object,
    require_string,
)
from .times import make_time_field, pop_time
from .tools import pair_tool_calls
from .trees import trace_branch

_DIALOGUE_TYPES = ("text", "tool_use", "tool_result", "image_url", "file")
# Providers reject a thinking block without its signature, which the export lacks.
_OMITTED_TYPES = ("thinking", "redacted_thinking", "token_budget", "flag")
_NO_PARENT = "00000000-0000-4000-8000-000000000000"


class _Turn(NamedTuple):
    source: JsonObject
    time: datetime | None


def read_messages(conversation: JsonObject) -> list[ChatMessage]:
    turns = [
        _Turn(source, pop_time(source))
        for source in map(require_object, require_list(conversation["chat_messages"]))
    ]
    # Exports do not always list messages in the order that they were written.
    if all(turn.time for turn in turns):
        turns.sort(key=lambda turn: turn.time or datetime.min)
    active_turns = _select_active_branch(
        turns, require_string(conversation.get("current_leaf_message_uuid"))
    )
    return pair_tool_calls(
        [
            message | make_time_field(time)
            for source, time in active_turns
            for message in _convert_turn(source)
        ]
    )


def _select_active_branch(turns: list[_Turn], leaf: str) -> list[_Turn]:
    by_id: dict[str, _Turn] = {}
    parents: dict[str, str] = {}
    message_id = ""
    for position, turn in enumerate(turns):
        previous, message_id = message_id, require_string(turn.source.get("uuid")) or f"#{position}"
        by_id[message_id] = turn
        parents[message_id] = require_string(turn.source.get("parent_message_uuid", previous))
    if not any(require_string(turn.source.get("parent_message_uuid")) in by_id for turn in turns):
        return turns
    root = next(iter(parents.values()))
    for previous, message_id in pairwise(by_id):
        # If the export lacks the parent, link to the previous message to keep the history.
        if parents[message_id] not in by_id and parents[message_id] not in (root, _NO_PARENT):
            parents[message_id] = previous
    if leaf not in by_id:
        parent_ids = set(parents.values())
        leaf = next(
            (message_id for message_id in reversed(by_id) if message_id not in parent_ids),
            message_id,
        )
    return [by_id[message_id] for message_id in trace_branch(parents, leaf)]


def _convert_turn(source: JsonObject) -> list[ChatMessage]:
    content = source.get("content")
    content_parts = blocks.convert_parts(
        [content] if isinstance(content, str) else require_list(content)
    )
    has_text = any(part["type"] == "text" and part["text"] for part in content_parts)
    fallback_text = "" if has_text else require_string(source.get("text")).strip()
    included = (part for part in content_parts if part["type"] not in _OMITTED_TYPES)
    parts = [
        part if part["type"] in _DIALOGUE_TYPES else _convert_unknown_block(part, fallback_text)
        for part in included
    ]
    parts += blocks.convert_parts([fallback_text] if fallback_text else [])
    return blocks.split_turn(
        normalize_role(source.get("sender")),
        parts + blocks.convert_parts(_render_attachments(source)),
    )


def _convert_unknown_block(block: JsonObject, fallback_text: str) -> JsonObject:
    """Convert a `block` of an unknown type, such as a voice note, to a text part."""
    values = (block.get(name) for name in ("title", "text", "content"))
    texts = [value for value in values if isinstance(value, str) and value]
    text = "\n".join(text for text in texts if text.strip() != fallback_text)
    return {"type": "text", "text": text if texts else f"[Not imported: {block['type']}]"}


def _render_attachments(source: JsonObject) -> list[str]:
    """Return the text of each attachment, and the name of each file without exported content."""
    texts: list[str] = []
    seen_names: set[str] = set()
    for file in map(
        require_object, require_list(source.get("attachments")) + require_list(source.get("files"))
    ):
        name, text = (
            require_string(file.get("file_name")),
            require_string(file.get("extracted_content")),
        )
        if text or name not in seen_names:
            texts.append(format_attachment(name, text))
        seen_names.add(name)
    return texts
