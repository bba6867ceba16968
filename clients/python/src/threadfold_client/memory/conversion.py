"""Conversion between a framework's native messages and Chat Completions messages."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..records import Json


@dataclass(frozen=True)
class HistoryEntry:
    """A framework's message, or one part of it, paired with its Chat Completions form."""

    native_message: Any
    chat_message: Json
    # The framework's identifier for the message, which is stable across processes.
    native_id: str

    @cached_property
    def is_instruction(self) -> bool:
        """Return whether this is an instruction, which counts as overhead and is not stored."""
        return self.chat_message["role"] in ("system", "developer")

    @cached_property
    def canonical_form(self) -> Hashable:
        return _get_canonical_form(self.chat_message)


class MessageConverter(NamedTuple):
    """The conversion functions of one framework."""

    to_entries: Callable[[Any], Iterable[HistoryEntry]]
    # The arguments are a chat message and, for a tool result, the name of the tool.
    to_native: Callable[[Json, str], Any]


def get_content_parts(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def get_text(message: Json) -> str:
    return "\n".join(part["text"] for part in get_content_parts(message) if part["type"] == "text")


def build_tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def parse_tool_arguments(tool_call: Json) -> Json:
    """Parse a call's arguments. Text that is not a JSON object is returned under `input`."""
    arguments = tool_call["function"]["arguments"]
    try:
        return dict(json.loads(arguments or "{}"))
    except ValueError, TypeError:
        return {"input": arguments}


def _get_canonical_form(message: Json) -> Hashable:
    """Return a key that changes if the server clips or merges `message`, or removes a part."""
    call_ids = tuple(call["id"] for call in message.get("tool_calls") or ())
    non_text_parts = tuple(
        str(part.get(part["type"])) for part in get_content_parts(message) if part["type"] != "text"
    )
    text = get_text(message).strip()
    return message["role"], text, non_text_parts, call_ids, message.get("tool_call_id")


def to_native_messages(
    prompt: list[Json], entries: list[HistoryEntry], converter: MessageConverter
) -> list[Any]:
    """Convert the server's `prompt` to native messages, and reinsert the instructions.

    A message that the server left unchanged maps to the framework's original object in `entries`,
    which preserves its provider-specific fields.
    """
    instruction_indexes: list[int] = []
    indexes_by_form: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.is_instruction:
            instruction_indexes.append(index)
        else:
            indexes_by_form[entry.canonical_form].append(index)
    tool_names = {
        call["id"]: call["function"]["name"]
        for message in prompt
        for call in message.get("tool_calls") or ()
    }
    # The prompt holds the end of the history, so duplicates are matched from newest to oldest.
    newest_first = []
    for message in reversed(prompt):
        if matching_indexes := indexes_by_form.get(_get_canonical_form(message)):
            index = matching_indexes.pop()
            while instruction_indexes and instruction_indexes[-1] > index:
                newest_first.append(entries[instruction_indexes.pop()].native_message)
            newest_first.append(entries[index].native_message)
        else:
            tool_name = tool_names.get(message.get("tool_call_id"), "")
            newest_first.append(converter.to_native(message, tool_name))
    leading_instructions = [entries[index].native_message for index in instruction_indexes]
    return [*leading_instructions, *reversed(newest_first)]
