"""Ordering instructions. A system message is global, and a developer message applies to a turn."""

import math
from collections.abc import Sequence
from itertools import pairwise

from ..formats.chat import INSTRUCTION_ROLES
from ..records import Message
from .entries import PromptEntry
from .families import ModelFamily
from .window import PromptInputs


def remove_expired_instructions(inputs: PromptInputs) -> PromptInputs:
    """Remove the developer messages of turns before the window, except the first and last."""
    if len(groups := _group_developer_messages(inputs.always_sent)) < 3:
        return inputs
    dialogue = [row for row in inputs.window if row.in_dialogue]
    window_start = dialogue[0].seq if dialogue else math.inf
    request_numbers = {row.number for row in (*dialogue[:1], *inputs.tasks) if row.from_user}
    expired: list[Message] = []
    rewritten_seq = inputs.conversation.rewritten_seq
    for group, next_group in pairwise(groups[1:]):
        neighbor_numbers = (group[0].number - 1, group[-1].number + 1)
        if group[-1].seq < window_start and request_numbers.isdisjoint(neighbor_numbers):
            expired += [row for row in group if not row.pinned]
            rewritten_seq = max(rewritten_seq, next_group[0].seq)
    expired_seqs = {row.seq for row in expired}
    # Expired messages are neither omitted nor foldable, so they must not trigger a compaction.
    conversation = inputs.conversation._replace(
        active_count=inputs.conversation.active_count - len(expired),
        active_tokens=inputs.conversation.active_tokens - sum(row.tokens for row in expired),
        rewritten_seq=rewritten_seq,
    )
    return inputs._replace(
        conversation=conversation,
        window=[row for row in inputs.window if row.seq not in expired_seqs],
        always_sent=[row for row in inputs.always_sent if row.seq not in expired_seqs],
    )


def _group_developer_messages(rows: Sequence[Message]) -> list[list[Message]]:
    """Return the runs of consecutive developer messages."""
    groups: list[list[Message]] = []
    for row in rows:
        if row.role == "developer":
            if not groups or groups[-1][-1].number + 1 != row.number:
                groups.append([])
            groups[-1].append(row)
    return groups


def order_instructions(
    entries: Sequence[PromptEntry], family: ModelFamily, format: str
) -> list[PromptEntry]:
    """Move instructions to the front, except developer messages that `family` accepts inline."""
    if {entry.role for entry in entries[1:]}.isdisjoint(INSTRUCTION_ROLES):
        return list(entries)
    accepts_inline, has_dialogue_started = format in family.inline_instruction_formats, False
    front: list[PromptEntry] = []
    rest: list[PromptEntry] = []
    for entry in entries:
        if entry.role not in INSTRUCTION_ROLES:
            has_dialogue_started = has_dialogue_started or entry.message is not None
            rest.append(entry)
        elif accepts_inline and has_dialogue_started and entry.role == "developer":
            rest.append(entry)
        else:
            front.append(entry)
    return front + rest
