"""Replacing a compaction's sources with its summary, and undoing the replacement."""

from ...core.errors import Conflict
from ...core.records import Block, Compaction, Conversation, InputKind, Message
from ...core.values import get_timestamp
from ...persistence import blocks, conversations, messages
from ...persistence.sql import Transaction
from .. import history, lifecycle, staleness
from . import preview


def fold_sources(
    tx: Transaction,
    conversation: Conversation,
    compaction: Compaction,
    transition: lifecycle.Transition,
) -> tuple[Conversation, Compaction]:
    """Replace the sources with the summary. `transition` is CONFIRM or RESTORE."""
    fold = _fold_blocks if compaction.is_block_compaction else _fold_messages
    conversation, result = fold(tx, conversation, compaction)
    compaction = lifecycle.change_status(
        tx, compaction, transition, applied_at=get_timestamp(), result=result, restore_after=None
    )
    staleness.invalidate_after_fold(tx, compaction)
    lifecycle.publish_change(
        tx, conversation, compaction, [] if compaction.is_block_compaction else [result]
    )
    return conversation, compaction


def _fold_messages(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> tuple[Conversation, int]:
    attempt, summary = compaction.attempt, preview.build_summary_message(compaction)
    regenerating_seq = preview.find_regenerating_seq(tx, conversation)
    if regenerating_seq and regenerating_seq < attempt.position:
        raise Conflict(
            f"A source message of compaction {compaction.id} is a reply that is being regenerated. "
            "Wait for the new reply, or call `stopReply`."
        )
    return history.fold_messages(tx, conversation, attempt, summary), summary.seq


def _fold_blocks(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> tuple[Conversation, int]:
    sources = preview.list_source_blocks(tx, compaction)
    for block in sources:
        blocks.update_block(tx, block, folded_by=compaction.number)
    conversation, number = conversations.allocate_number(tx, conversation)
    summary = preview.build_summary_block(compaction, number)
    blocks.insert_block(tx, summary)
    conversation = history.record_block_changes(
        tx, conversation, added=[summary], removed=sources, block=number
    )
    return conversation, number


def undo_compaction(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> tuple[Conversation, Compaction]:
    """Unfold the sources, remove the summary, and pause auto-compaction until the next append."""
    lifecycle.check_transition(compaction, lifecycle.Transition.UNDO)
    unfold = _unfold_blocks if compaction.is_block_compaction else _unfold_messages
    conversation, removed_ids = unfold(tx, conversation, compaction)
    conversation = conversations.update_conversation(tx, conversation, auto_compaction_paused=True)
    lifecycle.publish_change(tx, conversation, compaction, removed_ids=removed_ids)
    return conversation, lifecycle.change_status(
        tx, compaction, lifecycle.Transition.UNDO, result=None
    )


def _check_not_folded(summary: Message | Block) -> None:
    if summary.folded_by:
        raise Conflict(
            f"Summary {summary.id} is folded by a later compaction. Undo that compaction first."
        )


def _unfold_messages(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> tuple[Conversation, list[str]]:
    summary = messages.get_message(tx, conversation.key, compaction.state.result or 0)
    assert summary
    _check_not_folded(summary)
    staleness.invalidate_after_undo(tx, compaction.attempt, InputKind.MESSAGE, summary.seq)
    return history.unfold_messages(tx, conversation, compaction.attempt, summary), [summary.id]


def _unfold_blocks(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> tuple[Conversation, list[str]]:
    summary = blocks.get_block(tx, conversation.key, compaction.state.result or 0)
    assert summary
    _check_not_folded(summary)
    sources = preview.list_source_blocks(tx, compaction)
    for block in sources:
        blocks.update_block(tx, block, folded_by=0)
    staleness.invalidate_after_undo(tx, compaction.attempt, InputKind.BLOCK, summary.number)
    if summary.edited:
        blocks.update_block(tx, summary, enabled=False, summary_of=0)
        conversation = history.record_block_changes(
            tx, conversation, added=sources, block=summary.number
        )
        return conversation, []
    blocks.delete_block(tx, summary)
    conversation = history.record_block_changes(tx, conversation, added=sources, removed=[summary])
    return conversation, [summary.id]
