"""The elements of a prompt: stored messages, the entries that are sent, and units of entries."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import orjson

from ..formats import chat
from ..formats.items import CHAT, FORMATS, Item
from ..records import Message
from ..values import to_json


class ShortMessage(Message):
    """A message whose `body` is its short form, if it has one. Its `metadata` is not usable.

    Prompt fitting uses short forms, so that a large body is read only if that body will be sent.
    """

    @classmethod
    def from_message(cls, message: Message) -> ShortMessage:
        return cls._make(
            message._replace(body=message.short_body) if message.short_body else message
        )

    @cached_property
    def shared_unit(self) -> Unit | None:
        """The message's unit in a window, or None if fitting may have to modify that unit.

        The unit stays in the window cache with the message, so later prompts reuse it.
        """
        if self.exchange or self.short_body or self.summary_of or self.folded_by:
            return None
        # The copy avoids a reference cycle, which would delay freeing the text.
        message = self._make(self)
        return Unit(
            message, [PromptEntry.from_row(message)], bool(self.always_sent), in_window=True
        )


class Category(StrEnum):
    """The field of the token breakdown that counts an entry."""

    SYSTEM_PROMPT = "system_prompt"
    BLOCKS = "blocks"
    PINS = "pins"
    SUMMARY = "summary"
    WINDOW = "window"
    RECALL = "recall"


@dataclass(slots=True)
class PromptEntry:
    """One message of a prompt. `body` stays JSON text, and is parsed only to be modified."""

    # None for a generated entry, such as a block or a placeholder result.
    message: Message | None
    role: str
    format: str
    body: str
    tokens: int
    # The size after the maximum truncation.
    min_tokens: int
    # Every provider accepts the fields of `body` unchanged.
    is_plain: bool = True
    # Copied from `message`, because a slot is read several times faster than a tuple field.
    byte_size: int = 0
    image_count: int = 0
    has_short_form: bool = False
    call_ids: Sequence[str] = ()
    # The short form is sent or, if `tokens` is larger, the full body truncated to `tokens`.
    is_shortened: bool = False
    generated_category: Category = Category.WINDOW
    has_cache_breakpoint: bool = False

    @staticmethod
    def from_row(row: Message) -> PromptEntry:
        entry = PromptEntry(row, row.role, row.format, row.body, row.tokens, row.tokens, row.plain)
        entry.byte_size, entry.image_count = row.size, row.images
        entry.has_short_form = bool(row.short_body)
        if row.encoded_call_ids:
            entry.call_ids = orjson.loads(row.encoded_call_ids)
            if row.clippable:
                entry.min_tokens = min(row.short_tokens, row.tokens)
        return entry

    @staticmethod
    def from_chat_message(
        message: chat.ChatMessage, category: Category, tokens: int | None = None
    ) -> PromptEntry:
        tokens = chat.count_message_tokens(message) if tokens is None else tokens
        body = to_json(message)
        return PromptEntry(
            None, message["role"], CHAT, body, tokens, tokens, generated_category=category
        )

    def copy(self) -> PromptEntry:
        """Return a shallow copy. This is several times faster than `dataclasses.replace`."""
        return PromptEntry(
            *(self.message, self.role, self.format, self.body, self.tokens, self.min_tokens),
            *(self.is_plain, self.byte_size, self.image_count, self.has_short_form, self.call_ids),
            *(self.is_shortened, self.generated_category, self.has_cache_breakpoint),
        )

    @property
    def category(self) -> Category:
        if not (row := self.message):
            return self.generated_category
        if row.summary_of:
            return Category.SUMMARY
        if row.pinned:
            return Category.PINS
        return Category.WINDOW if row.in_dialogue else Category.SYSTEM_PROMPT

    @property
    def item(self) -> Item:
        return json.loads(self.body)

    @property
    def chat_message(self) -> chat.ChatMessage:
        return FORMATS[self.format].to_chat(self.item)

    def use_short_form(self) -> None:
        assert self.message and self.message.short_body
        self.body, self.is_shortened = self.message.short_body, True
        self.tokens = self.min_tokens = self.message.short_tokens


@dataclass(slots=True)
class Unit:
    """Entries that are sent or omitted together: one message, or one tool exchange."""

    head: Message
    entries: list[PromptEntry]
    is_required: bool
    in_window: bool

    @property
    def tokens(self) -> int:
        return sum([entry.tokens for entry in self.entries])

    @property
    def min_tokens(self) -> int:
        return sum([entry.min_tokens for entry in self.entries])

    @property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries if entry.message]

    def copy(self) -> Unit:
        """Return a copy whose tool results can be truncated without affecting this unit."""
        entries = [entry.copy() if entry.role == "tool" else entry for entry in self.entries]
        return Unit(self.head, entries, self.is_required, self.in_window)


def list_unanswered_call_ids(exchange: Iterable[PromptEntry]) -> list[str]:
    """Return the ids of the tool calls in `exchange` that have no result."""
    open_counts: Counter[str] = Counter()
    for entry in exchange:
        for call_id in entry.call_ids:
            open_counts[call_id] += -1 if entry.role == "tool" else 1
    return list(open_counts.elements())
