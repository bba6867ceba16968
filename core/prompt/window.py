"""The messages that a prompt contains before the budget is applied, and their order."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..records import Block, Conversation, Message, WindowMode, WindowSize
from ..values import to_json
from . import framing
from .entries import Category, PromptEntry, ShortMessage, Unit, list_unanswered_call_ids

_WINDOW_LENGTHS: dict[str, int] = {WindowSize.SHORT: 10, WindowSize.MEDIUM: 25, WindowSize.LONG: 50}
_PLACEHOLDER_RESULT = "[No result was recorded for this call.]"


class PromptInputs(NamedTuple):
    """The rows from which a prompt is built."""

    conversation: Conversation
    blocks: Sequence[Block]
    # Oldest first.
    window: Sequence[ShortMessage]
    always_sent: Sequence[ShortMessage] = ()
    # The user messages that started the latest turn, and each turn that is only partly included.
    tasks: Sequence[ShortMessage] = ()
    # The members of the tool exchanges that start before the window and end in it.
    exchanges: Sequence[ShortMessage] = ()
    # The latest user message, unless it is both folded and answered.
    latest_task: ShortMessage | None = None
    # The oldest messages of the window were not read, because they cannot fit the budget.
    is_window_truncated: bool = False

    @property
    def leading_tokens(self) -> int:
        """The tokens of the system prompt and the blocks."""
        return self.conversation.system_tokens + sum([block.tokens for block in self.blocks])


def compute_window_length(size: str, mode: str, active_count: int) -> int:
    """Return the number of messages in a window of `size` and `mode`."""
    length = _WINDOW_LENGTHS.get(size, active_count)
    if active_count <= length:
        return active_count
    return length + (active_count % length if mode == WindowMode.STEPPED else 0)


def will_slide_next_turn(conversation: Conversation, size: str) -> bool:
    is_full = size in _WINDOW_LENGTHS and conversation.active_count >= _WINDOW_LENGTHS[size]
    return is_full and conversation.window_mode == WindowMode.SLIDING


def find_last_slide_seq(window: Sequence[Message], size: str) -> int:
    """Return the seq of the message whose append last moved the start of `window`."""
    return window[: _WINDOW_LENGTHS.get(size)][-1].seq


def is_answer(message: Message) -> bool:
    """Return whether `message` is an assistant message that ends a turn."""
    if message.role != "assistant" or message.encoded_call_ids:
        return False
    # Reasoning items and hosted calls have no text, and share an exchange with the next message.
    return not message.exchange or bool(message.content)


def build_leading_entries(inputs: PromptInputs) -> list[PromptEntry]:
    """Return the entries of the system prompt and the blocks."""
    entries = []
    if text := inputs.conversation.system_prompt:
        message, tokens = {"role": "system", "content": text}, inputs.conversation.system_tokens
        entries.append(PromptEntry.from_chat_message(message, Category.SYSTEM_PROMPT, tokens))
    for block in inputs.blocks:
        message = framing.frame_block(block.title, block.content)
        entries.append(PromptEntry.from_chat_message(message, Category.BLOCKS, block.tokens))
    return entries


def build_units(inputs: PromptInputs) -> list[Unit]:
    """Return the messages as units in conversation order, with results after their calls."""
    window = inputs.window
    start_seq = window[0].seq if window else 0
    units: list[Unit] = []
    exchanges: dict[int, Unit] = {}
    in_window = False
    for row in _merge_messages(inputs):
        # An unfolded row that follows a row of the window is in the window too.
        if in_window and (unit := row.shared_unit):
            units.append(unit)
            continue
        entry, in_window = PromptEntry.from_row(row), row.seq >= start_seq and not row.folded_by
        if row.summary_of:
            entry.body, entry.is_plain = to_json(framing.frame_summary(row.content)), True
        if unit := exchanges.get(row.exchange):
            unit.entries.append(entry)
            unit.in_window |= in_window
        else:
            units.append(Unit(row, [entry], bool(row.always_sent), in_window))
            if row.exchange:
                exchanges[row.seq] = units[-1]
    for unit in exchanges.values():
        if not _is_single_answered_call(unit.entries):
            unit.entries += _build_placeholder_results(unit)
    # The last dialogue message and the latest task are required. Both are usually near the end.
    last = next((row for row in reversed(window) if row.in_dialogue), None)
    required_seqs = {row.exchange or row.seq for row in (last, inputs.latest_task) if row}
    for index in reversed(range(len(units))):
        if not required_seqs:
            break
        if (unit := units[index]).head.seq in required_seqs:
            required_seqs.remove(unit.head.seq)
            units[index] = Unit(unit.head, unit.entries, True, unit.in_window)
    return units


def count_omitted_messages(inputs: PromptInputs, units: Sequence[Unit]) -> int:
    sent_count = sum(not message.folded_by for unit in units for message in unit.messages)
    return inputs.conversation.active_count - sent_count


def _merge_messages(inputs: PromptInputs) -> list[ShortMessage]:
    """Return the window merged with the messages outside it, without duplicates."""
    rows = list(inputs.window)
    start_seq = rows[0].seq if rows else math.inf
    for row in (*inputs.exchanges, *inputs.tasks, *inputs.always_sent):
        if row.seq < start_seq or row.folded_by or row.summary_of:
            index = bisect_left(rows, _get_sort_key(row), key=_get_sort_key)
            if index == len(rows) or rows[index].seq != row.seq:
                rows.insert(index, row)
    return rows


def _get_sort_key(message: Message) -> tuple[int, bool]:
    # A summary has the number of its last source message. That message is sent too only if it is
    # an unanswered request, which must come after the summary.
    return message.number, not message.summary_of


def _is_single_answered_call(entries: list[PromptEntry]) -> bool:
    return len(entries) == 2 and entries[1].role == "tool" and len(entries[0].call_ids) == 1


def _build_placeholder_results(exchange: Unit) -> Iterator[PromptEntry]:
    category = exchange.entries[0].category
    for call_id in list_unanswered_call_ids(exchange.entries):
        result = {"role": "tool", "tool_call_id": call_id, "content": _PLACEHOLDER_RESULT}
        yield replace(PromptEntry.from_chat_message(result, category), call_ids=(call_id,))
