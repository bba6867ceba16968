"""The actions on a compaction that has not been applied: finish, confirm, edit, stop and cancel."""

from ...adapters.models import Models
from ...core import versions
from ...core.records import Compaction, CompactionStage, CompactionStatus, Conversation
from ...core.values import get_timestamp
from ...persistence import compactions
from ...persistence.signals import ERASED
from ...persistence.sql import Transaction
from .. import lifecycle, staleness
from ..lifecycle import Transition
from ..optimistic import Precomputed
from . import folding, preview


def finish_attempt(
    tx: Transaction, compaction: Compaction, summary: preview.CheckedSummary
) -> Compaction:
    """Store `summary` as the preview. The caller must confirm the preview or publish the change."""
    compaction = compactions.update_current_attempt(
        tx,
        _delete_retry_state(tx, compaction),
        **summary._asdict(),
        stage=CompactionStage.FINISHED,
        fraction=1.0,
        processing_ms=max(1, (get_timestamp() - compaction.attempt.started_at) // 1000),
    )
    return lifecycle.change_status(tx, compaction, Transition.FINISH)


def confirm_preview(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    compaction: Compaction,
    effect: Precomputed[preview.PromptEffect] | None,
) -> Compaction:
    """Apply the summary and record its `effect`. This operation is idempotent."""
    if compaction.status == CompactionStatus.APPLIED:
        return compaction
    lifecycle.check_transition(compaction, Transition.CONFIRM)
    if compaction.attempt.stale:
        raise staleness.build_stale_error()
    before, after, _ = preview.measure_effect(tx, models, conversation, compaction, effect).value
    _, compaction = folding.fold_sources(tx, conversation, compaction, Transition.CONFIRM)
    return compactions.update_current_attempt(
        tx, compaction, prompt_tokens_before=before, prompt_tokens_after=after
    )


def check_editable(compaction: Compaction, expected_version: str | None) -> None:
    lifecycle.check_transition(compaction, Transition.EDIT)
    if compaction.attempt.erased:
        raise staleness.build_stale_error()
    versions.check_version(compaction, expected_version)


def edit_preview(
    tx: Transaction,
    conversation: Conversation,
    compaction: Compaction,
    summary: preview.CheckedSummary,
    checked_attempt: int,
) -> Compaction:
    """Replace the preview with `summary`, which was checked against attempt `checked_attempt`."""
    if compaction.attempt.number != checked_attempt:
        raise staleness.build_stale_error()
    compaction = store_edit(tx, conversation, compaction, summary)
    return lifecycle.change_status(tx, compaction, Transition.EDIT)


def store_edit(
    tx: Transaction,
    conversation: Conversation,
    compaction: Compaction,
    summary: preview.CheckedSummary,
) -> Compaction:
    """Store a manual edit of a preview or applied summary, and schedule erasure of the old text."""
    tx.changed_ids.add(ERASED)
    lifecycle.publish_change(tx, conversation, compaction)
    return compactions.update_current_attempt(tx, compaction, **summary._asdict(), edited=True)


def stop_attempt(tx: Transaction, conversation: Conversation, compaction: Compaction) -> Compaction:
    """Abort the running attempt, if there is one."""
    if compaction.status == CompactionStatus.RUNNING:
        lifecycle.abort_attempt(tx, conversation, compaction, None)
    # The current attempt may now be the previous one.
    return compactions.list_by_numbers(tx, conversation.key, [compaction.number])[0]


def cancel_compaction(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> Compaction:
    """Cancel `compaction` and discard any partial draft. This operation is idempotent."""
    if compaction.status == CompactionStatus.CANCELLED:
        return compaction
    compaction = lifecycle.change_status(tx, compaction, Transition.CANCEL)
    compaction = compactions.update_current_attempt(
        tx, compaction, stage=CompactionStage.FINISHED, text=compaction.summary
    )
    lifecycle.publish_change(tx, conversation, compaction)
    return _delete_retry_state(tx, compaction)


def _delete_retry_state(tx: Transaction, compaction: Compaction) -> Compaction:
    """Delete the summary chunks and previous preview, which are needed only after a failure."""
    compactions.delete_summary_chunks(tx, compaction.conversation_key, compaction.number)
    if compaction.state.fallback_attempt is None:
        return compaction
    compactions.delete_attempt(tx, compaction.conversation_key, compaction.state.fallback_attempt)
    return compactions.update_compaction(tx, compaction, fallback_attempt=None)
