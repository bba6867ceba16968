"""Suspending a branch's summaries on deactivation, and restoring them on reactivation.

A suspended compaction is UNDONE, and its `restore_after` holds the number of the compaction whose
summary it folded, or 0. Editing one of its source messages clears that field.
"""

from ...core.records import (
    Compaction,
    CompactionStatus,
    Conversation,
    InputKind,
    Message,
    number_to_seq,
    seq_to_number,
)
from ...persistence import branches, compaction_inputs, compactions, conversations, messages
from ...persistence.sql import Transaction
from ..lifecycle import Transition
from . import folding


def suspend_summaries_after(tx: Transaction, conversation: Conversation, seq: int) -> Conversation:
    """Undo the compactions that folded a message after `seq`."""
    while (
        summary := _get_current_summary(tx, conversation.key)
    ) and summary.number > seq_to_number(seq):
        conversation = _suspend_summary(tx, conversation, summary)
    return conversation


def restore_summaries(tx: Transaction, conversation: Conversation) -> Conversation:
    """Apply the longest chain of suspended compactions whose sources are on the active branch."""
    current = _get_current_summary(tx, conversation.key)
    suspended = {
        candidate.number: candidate
        for candidate in compactions.list_suspended(tx, conversation.key)
    }
    restorable: dict[int, Compaction] = {}
    for number, compaction in sorted(suspended.items()):
        parent = compaction.state.restore_after or 0
        if (parent in restorable or _is_base(tx, conversation.key, parent)) and _can_restore(
            tx, compaction
        ):
            restorable[number] = compaction
    last = max(
        restorable.values(),
        key=lambda candidate: (candidate.attempt.position, candidate.number),
        default=None,
    )
    if last is None or (current and seq_to_number(last.attempt.position) <= current.number):
        return conversation
    chain = [last]
    while (base := chain[-1].state.restore_after or 0) in restorable:
        chain.append(restorable[base])
    while (summary := _get_current_summary(tx, conversation.key)) and summary.summary_of != base:
        conversation = _suspend_summary(tx, conversation, summary)
    for compaction in reversed(chain):
        conversation = _restore_compaction(tx, conversation, compaction)
    return conversation


def _get_current_summary(tx: Transaction, conversation_key: int) -> Message | None:
    return next(
        (
            message
            for message in messages.list_always_sent(tx, conversation_key)
            if message.summary_of
        ),
        None,
    )


def _suspend_summary(tx: Transaction, conversation: Conversation, summary: Message) -> Conversation:
    compaction = compactions.get_compaction(tx, conversation.key, summary.summary_of)
    assert compaction
    updated, compaction = folding.undo_compaction(tx, conversation, compaction)
    # An imported compaction has no record of its summary's position.
    compaction = compactions.update_current_attempt(tx, compaction, position=summary.seq)
    parent = _get_current_summary(tx, conversation.key)
    compactions.update_compaction(tx, compaction, restore_after=parent.summary_of if parent else 0)
    # The caller did not request this undo, so it does not pause auto-compaction.
    return conversations.update_conversation(
        tx, updated, auto_compaction_paused=conversation.auto_compaction_paused
    )


def _is_base(tx: Transaction, conversation_key: int, number: int) -> bool:
    compaction = compactions.get_compaction(tx, conversation_key, number) if number else None
    return not number or (compaction is not None and compaction.status == CompactionStatus.APPLIED)


def _can_restore(tx: Transaction, compaction: Compaction) -> bool:
    """Return whether every source message is on the active branch, and none has been pinned."""
    conversation_key, attempt = compaction.conversation_key, compaction.attempt
    last_source_seq = number_to_seq(seq_to_number(attempt.position))
    if (
        attempt.erased
        or branches.get_last_seq(tx, conversation_key, 0, last_source_seq) != last_source_seq
    ):
        return False
    pinned_seqs = {pin.seq for pin in messages.list_pinned(tx, [conversation_key])}
    return pinned_seqs.isdisjoint(
        compaction_inputs.list_input_numbers(tx, attempt, InputKind.MESSAGE)
    )


def _restore_compaction(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> Conversation:
    conversation_key, attempt = conversation.key, compaction.attempt
    if parent_summary := _get_current_summary(tx, conversation_key):
        compaction_inputs.replace_earlier_summary(tx, attempt, parent_summary.seq)
    totals = compaction_inputs.sum_source_messages(tx, attempt)
    compaction = compactions.update_current_attempt(
        tx, compaction, stale=False, source_count=totals.message_count, tokens_before=totals.tokens
    )
    return folding.fold_sources(tx, conversation, compaction, Transition.RESTORE)[0]
