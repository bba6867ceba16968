"""Normalizing the fields, call ids and role order of a prompt for a model family and a format.

The result for an entry does not depend on later entries, so prompt caches remain valid.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from hashlib import sha256
from itertools import count, pairwise
from typing import Any

from .. import tokens
from ..formats import cache_breakpoints, chat, parts
from ..formats.chat import INSTRUCTION_ROLES, ChatMessage
from ..formats.items import CHAT, FORMATS, RESPONSES, Item
from ..values import to_json
from . import fields
from .entries import Category, PromptEntry
from .families import PORTABLE_CALL_ID, ModelFamily

_OPENING_MESSAGE = {"role": "user", "content": "[The conversation so far follows.]"}
_ACKNOWLEDGEMENT_MESSAGE = {"role": "assistant", "content": "Noted."}
_CONTINUE_MESSAGE = {"role": "user", "content": "Continue."}
_MOVED_MEDIA_NOTE = parts.make_text_part("[Its images and files follow the results.]")
_MOVED_MEDIA_HEADING = "[From the tool results above:]"
_MERGED_FIELDS = ("role", "content", "tool_calls")
_TEXT_SEPARATOR = "\n\n"


class Normalizer:
    def __init__(self, family: ModelFamily, format: str) -> None:
        self._family, self._format = family, format
        uses_family_ids = format == CHAT or family.uses_mistral_rules
        self._id_pattern = family.call_id_pattern if uses_family_ids else PORTABLE_CALL_ID
        # The net change in tokens, which can be negative.
        self.added_tokens: dict[Category, int] = defaultdict(int)

    def normalize_entries(
        self, entries: Sequence[PromptEntry], for_reply: bool
    ) -> list[PromptEntry]:
        """Return the normalized `entries`, which must be in the order of `order_instructions`."""
        normalized = list(entries)
        # Most entries need no normalization, so one pass finds those that may.
        candidates = [
            entry
            for entry in entries
            if not entry.is_plain or entry.call_ids or entry.format == RESPONSES
        ]
        if [entry for entry in candidates if not entry.is_plain]:
            normalized = list(self._normalize_fields(normalized))
        if not self._has_valid_ids(candidates):
            normalized = list(self._replace_invalid_ids(normalized))
        if self._family.requires_alternating_roles or [
            entry for entry in candidates if entry.format == RESPONSES
        ]:
            normalized = list(self._alternate_roles(normalized))
        for index, entry in enumerate(normalized):
            if entry.role not in INSTRUCTION_ROLES:
                if entry.role != "user":
                    normalized.insert(index, self._create_entry(_OPENING_MESSAGE))
                break
        if for_reply and normalized:
            roles = [entry.role for entry in normalized if entry.role not in INSTRUCTION_ROLES]
            if not roles or roles[-1] not in ("user", "tool"):
                normalized.append(self._create_entry(_CONTINUE_MESSAGE))
        return normalized

    def _create_entry(self, message: ChatMessage) -> PromptEntry:
        entry = PromptEntry.from_chat_message(message, Category.WINDOW)
        self.added_tokens[Category.WINDOW] += entry.tokens
        return entry

    def _replace_item(
        self, entry: PromptEntry, item: Item, token_delta: int, format: str = CHAT
    ) -> PromptEntry:
        # An item of another format may be sent unchanged in that format, so no saving is counted.
        token_delta = token_delta if entry.format == CHAT else max(token_delta, 0)
        self.added_tokens[entry.category] += token_delta
        entry = entry.copy()
        entry.body, entry.format = to_json(item), format
        return entry

    def _is_native(self, entry: PromptEntry) -> bool:
        """Return whether `entry` is already in the provider-specific target format."""
        return entry.format == self._format != CHAT

    def _normalize_fields(self, entries: Sequence[PromptEntry]) -> Iterator[PromptEntry]:
        old_messages = {
            index: entry.chat_message
            for index, entry in enumerate(entries)
            if not (entry.is_plain or self._is_native(entry))
        }
        new_messages = {
            index: fields.normalize_message(message, self._family)
            for index, message in old_messages.items()
        }
        bodies = (entries[index].body for index in old_messages)
        if (
            sum(body.count(cache_breakpoints.FIELD) for body in bodies)
            > cache_breakpoints.MAX_BREAKPOINTS
        ):
            new_messages = deepcopy(new_messages)
            cache_breakpoints.add_breakpoints(list(new_messages.values()), ())
        pending_media: list[parts.Part] = []
        for index, entry in enumerate(entries):
            if pending_media and entry.role != "tool":
                yield self._create_media_entry(pending_media)
                pending_media = []
            if (old := old_messages.get(index)) is None:
                yield entry
            elif entry.format == CHAT or entry.role != "assistant" or _has_content(old):
                new = new_messages[index]
                token_delta = parts.count_token_difference(old, new)
                if self._rejects_media(entry) and (
                    media := list(parts.iterate_media(new["content"]))
                ):
                    pending_media += media
                    texts = filter(parts.is_text, new["content"])
                    new = new | {"content": [*texts, _MOVED_MEDIA_NOTE]}
                    token_delta += parts.count_value_tokens(_MOVED_MEDIA_NOTE)
                yield entry if new == old else self._replace_item(entry, new, token_delta)
        if pending_media:
            yield self._create_media_entry(pending_media)

    def _rejects_media(self, entry: PromptEntry) -> bool:
        """Return whether `entry` is a tool result that may contain only text."""
        accepts_images = self._family.accepts_tool_images and entry.format == CHAT
        return entry.role == "tool" and self._format == CHAT and not accepts_images

    def _create_media_entry(self, media: list[parts.Part]) -> PromptEntry:
        """Return a user message with `media`, whose tokens remain counted in the tool results."""
        entry = self._create_entry({"role": "user", "content": _MOVED_MEDIA_HEADING})
        content = [parts.make_text_part(_MOVED_MEDIA_HEADING), *media]
        entry.body = to_json({"role": "user", "content": content})
        return entry

    def _has_valid_ids(self, entries: Sequence[PromptEntry]) -> bool:
        calls = [entry for entry in entries if entry.call_ids and entry.role != "tool"]
        if not calls or self._id_pattern is None:
            return True
        ids = [id for entry in calls for id in entry.call_ids]
        return len(set(ids)) == len(ids) and all(map(re.compile(self._id_pattern).fullmatch, ids))

    def _replace_invalid_ids(self, entries: Iterable[PromptEntry]) -> Iterator[PromptEntry]:
        used_ids: set[str] = set()
        # The new ids of the calls that have no result yet, by their stored id.
        open_ids: dict[str, list[str]] = defaultdict(list)
        for entry in entries:
            replacements: dict[str, str] = {}
            for old_id in entry.call_ids:
                if entry.role == "tool":
                    new_id = open_ids[old_id].pop() if open_ids[old_id] else old_id
                else:
                    is_usable = old_id not in used_ids and self._is_valid_id(old_id, entry)
                    new_id = old_id if is_usable else _derive_call_id(old_id, entry, used_ids)
                    used_ids.add(new_id)
                    open_ids[old_id].append(new_id)
                if new_id != old_id:
                    replacements[old_id] = new_id
            if replacements:
                token_delta = sum(
                    parts.count_token_difference({"id": old_id}, {"id": new_id})
                    for old_id, new_id in replacements.items()
                )
                item = FORMATS[entry.format].replace_call_ids(entry.item, replacements)
                entry = self._replace_item(entry, item, token_delta, entry.format)
            yield entry

    def _is_valid_id(self, call_id: str, call: PromptEntry) -> bool:
        if self._id_pattern is None or re.fullmatch(self._id_pattern, call_id):
            return True
        return not self._family.uses_mistral_rules and self._is_native(call)

    def _alternate_roles(self, entries: Iterable[PromptEntry]) -> Iterator[PromptEntry]:
        """Merge consecutive entries of one role, and separate a user message from a tool result."""
        alternates = self._family.requires_alternating_roles
        groups: list[list[PromptEntry]] = []
        for entry in entries:
            if groups and self._should_merge(groups[-1][-1], entry):
                groups[-1].append(entry)
                continue
            if alternates and groups and groups[-1][0].role == "tool" and entry.role == "user":
                groups.append([self._create_entry(_ACKNOWLEDGEMENT_MESSAGE)])
            groups.append([entry])
        has_dialogue_started = False
        for group in groups:
            is_instruction = group[0].role in INSTRUCTION_ROLES
            has_dialogue_started = has_dialogue_started or not is_instruction
            if is_instruction and has_dialogue_started:
                yield from group
                continue
            is_unsupported_role = alternates and group[0].role == "developer"
            yield self._merge_entries(group) if len(group) > 1 or is_unsupported_role else group[0]

    def _should_merge(self, previous: PromptEntry, entry: PromptEntry) -> bool:
        alternates = self._family.requires_alternating_roles
        if entry.role != "assistant":
            are_instructions = (
                previous.role in INSTRUCTION_ROLES and entry.role in INSTRUCTION_ROLES
            )
            return alternates and (are_instructions or previous.role == entry.role == "user")
        if previous.role != "assistant":
            return False
        if self._format == RESPONSES:
            # In the Responses format, each tool call and each reasoning item is a separate item.
            rows = (item.message for item in (previous, entry) if self._is_native(item))
            return alternates and not any(row and row.exchange for row in rows)
        return alternates or bool(entry.message and entry.message.continues)

    def _merge_entries(self, group: Sequence[PromptEntry]) -> PromptEntry:
        messages = [entry.chat_message for entry in group]
        content, token_delta = _merge_contents([message.get("content") for message in messages])
        token_delta -= chat.FRAMING_TOKENS * (len(group) - 1)
        role = "system" if group[0].role in INSTRUCTION_ROLES else group[0].role
        merged = {"role": role, "content": content}
        if calls := [call for message in messages for call in message.get("tool_calls") or ()]:
            merged["tool_calls"] = calls
        for message in messages:
            for field in [name for name in message if name not in _MERGED_FIELDS]:
                token_delta -= parts.count_value_tokens(message[field]) if field in merged else 0
                merged.setdefault(field, message[field])
        # The change counts under the last entry, unless one in another format must keep its count.
        base = next((entry for entry in group if entry.format != CHAT), group[-1])
        entry = self._replace_item(base, merged, token_delta)
        entry.role, entry.has_cache_breakpoint = role, group[-1].has_cache_breakpoint
        return entry


def _has_content(message: ChatMessage) -> bool:
    return bool(message["content"] or message.get("tool_calls"))


def _derive_call_id(old_id: str, call: PromptEntry, used_ids: set[str]) -> str:
    """Return a deterministic unused id of nine letters and digits, which all providers accept."""
    seq = call.message and call.message.seq
    ids = (sha256(f"{seq} {attempt} {old_id}".encode()).hexdigest()[:9] for attempt in count())
    return next(id for id in ids if id not in used_ids)


def _merge_contents(contents: list[str | list[parts.Part] | None]) -> tuple[Any, int]:
    """Return the concatenation of `contents`, and the tokens that concatenating adds."""
    all_parts = [part for content in contents for part in parts.to_part_list(content)]
    if not all(part["type"] == "text" and len(part) == 2 for part in all_parts):
        return all_parts, 0
    texts = [part["text"] for part in all_parts]
    token_delta = sum(
        tokens.count_join_overhead(left, _TEXT_SEPARATOR, right) for left, right in pairwise(texts)
    )
    return _TEXT_SEPARATOR.join(texts) or None, token_delta
