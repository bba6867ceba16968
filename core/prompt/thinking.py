"""Signed thinking blocks, which are valid only after the prompt prefix that produced them.

Anthropic's newer models reject a block if any earlier content has changed, but allow the oldest
blocks to be removed. A block is therefore kept only while the prompt has changed only by appends.
"""

import math
from collections.abc import Sequence
from itertools import dropwhile, pairwise

from ..formats.chat import INSTRUCTION_ROLES
from .entries import PromptEntry, Unit
from .window import is_answer


def find_last_invalid_seq(units: Sequence[Unit], changed_seq: int) -> float:
    """Return the last seq whose message may have been generated after a different prefix.

    `changed_seq` is the last seq that existed when the prompt last changed other than by an append.
    """
    changed_seq = max(changed_seq, _find_last_moved_instruction(units))
    return max(
        _find_next_dialogue_seq(units, changed_seq),
        _find_last_late_result(units),
        _find_folded_turn_end(units),
    )


def _find_next_dialogue_seq(units: Sequence[Unit], changed_seq: int) -> float:
    """Return the seq of the first dialogue message after `changed_seq`.

    That message may have been generated concurrently with the change.
    """
    if not changed_seq:
        return 0
    dialogue = (message for unit in units for message in unit.messages if message.in_dialogue)
    return min((message.seq for message in dialogue if message.seq > changed_seq), default=math.inf)


def _find_last_moved_instruction(units: Sequence[Unit]) -> int:
    """Return the seq of the last instruction that moves in front of earlier messages, or 0."""
    rest = dropwhile(lambda unit: unit.head.role in INSTRUCTION_ROLES, units)
    return max((unit.head.seq for unit in rest if unit.head.role in INSTRUCTION_ROLES), default=0)


def _find_last_late_result(units: Sequence[Unit]) -> int:
    """Return the seq of the last result that replaced a placeholder before other messages, or 0."""
    boundaries = (
        (unit.messages[-1].seq, next_unit.head.seq) for unit, next_unit in pairwise(units)
    )
    return max((end_seq for end_seq, next_seq in boundaries if end_seq > next_seq), default=0)


def _find_folded_turn_end(units: Sequence[Unit]) -> float:
    """Return the seq at which an answered, folded user message left the prompt, or 0."""
    is_answered = False
    for message in dropwhile(lambda head: not head.summary_of, (unit.head for unit in units)):
        if message.starts_turn and not message.folded_by:
            return message.seq
        is_answered = is_answered or is_answer(message)
    return math.inf if is_answered else 0


def find_last_tools_change(units: Sequence[Unit], tools_digest: str) -> int:
    """Return the seq of the last reply that was generated with other tool definitions, or 0."""
    replies = (unit.head for unit in reversed(units) if unit.head.encoded_reply)
    return next(
        (row.seq for row in replies if row.reply.tools_digest not in (None, tools_digest)), 0
    )


def has_signed_blocks(entries: Sequence[PromptEntry]) -> bool:
    return "assistant" in [entry.role for entry in entries if entry.has_short_form]


def remove_signed_blocks(units: Sequence[Unit], max_seq: float = math.inf) -> None:
    for unit in units:
        for entry in unit.entries:
            if (row := entry.message) and row.has_signed_thinking and row.seq <= max_seq:
                entry.use_short_form()
