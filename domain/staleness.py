"""Invalidation of the unapplied compaction attempts that depend on a changed message or block.

`history.py` calls this module and `compaction/` calls `history.py`, so this module and
`lifecycle.py` are outside `compaction/` to avoid an import cycle.
"""

from ..core.errors import StalePreview
from ..core.records import Attempt, Compaction, CompactionStatus, Conversation, InputKind
from ..persistence import compaction_inputs, compactions
from ..persistence.signals import ERASED
from ..persistence.sql import Transaction
from . import lifecycle

_ERASED_COLUMNS = {"stale": True, "erased": True, "warnings": "[]"} | dict.fromkeys(
    ["text", "fidelity", "tokens_after", "manual_spans"]
)


def build_stale_error() -> StalePreview:
    return StalePreview(
        "The preview is stale: a source message or block was edited, deleted or folded after the "
        "compaction started. Call `regenerateCompaction`."
    )


def invalidate_dependents(
    tx: Transaction, conversation_key: int, kind: InputKind, numbers: list[int]
) -> list[tuple[int, int]]:
    """Mark the attempts that read any of `numbers` as stale.

    Return the attempt number and the compaction number of each marked attempt.
    """
    dependents = compaction_inputs.list_unapplied_dependents(tx, conversation_key, kind, numbers)
    for attempt_number, _ in dependents:
        compactions.update_attempt(tx, conversation_key, attempt_number, {"stale": True})
    return dependents


def invalidate_after_edit(
    tx: Transaction, conversation_key: int, kind: InputKind, number: int
) -> None:
    """Invalidate the dependents of an edited source, and schedule the erasure of its old text.

    Previews keep their text, because it may contain manual edits.
    """
    tx.changed_ids.add(ERASED)
    for _, compaction_number in invalidate_dependents(tx, conversation_key, kind, [number]):
        compactions.prevent_restoration(tx, conversation_key, compaction_number)


def invalidate_after_fold(tx: Transaction, applied: Compaction) -> None:
    """Invalidate the attempts that conflict with the compaction `applied`."""
    conversation_key = applied.conversation_key
    if applied.is_block_compaction:
        numbers = compaction_inputs.list_input_numbers(tx, applied.attempt, InputKind.BLOCK)
        invalidate_dependents(tx, conversation_key, InputKind.BLOCK, numbers)
        return
    # No other attempt includes the new summary, and a prompt has at most one summary message.
    for attempt_number in compaction_inputs.list_unapplied_message_attempts(tx, conversation_key):
        compactions.update_attempt(tx, conversation_key, attempt_number, {"stale": True})


def invalidate_after_undo(tx: Transaction, undone: Attempt, kind: InputKind, number: int) -> None:
    """Invalidate the attempts that read summary `number`, and add a dependency on `undone`."""
    conversation_key = undone.conversation_key
    for attempt_number, _ in invalidate_dependents(tx, conversation_key, kind, [number]):
        compaction_inputs.insert_inputs(
            tx, conversation_key, attempt_number, InputKind.ATTEMPT, [undone.number]
        )
        if kind == InputKind.MESSAGE:
            # A later summary may reuse the seq.
            compaction_inputs.delete_input(tx, conversation_key, attempt_number, kind, number)


def erase_dependents(
    tx: Transaction, conversation: Conversation, kind: InputKind, numbers: list[int]
) -> None:
    """Erase the summary text that derives, transitively, from the deleted sources `numbers`."""
    tx.changed_ids.add(ERASED)
    conversation_key, visited = conversation.key, set()
    list_dependents = compaction_inputs.list_unapplied_dependents
    # Summary chunks outlive the attempts that wrote them, so their sources are unknown.
    compactions.delete_all_summary_chunks(tx, conversation_key)
    queue = list_dependents(tx, conversation_key, kind, numbers)
    if kind == InputKind.MESSAGE:
        queue += list_dependents(tx, conversation_key, InputKind.PIN, numbers)
    for attempt_number, compaction_number in queue:
        if attempt_number in visited:
            continue
        visited.add(attempt_number)
        queue += list_dependents(tx, conversation_key, InputKind.ATTEMPT, [attempt_number])
        compactions.update_attempt(tx, conversation_key, attempt_number, _ERASED_COLUMNS)
        compaction = compactions.get_compaction(tx, conversation_key, compaction_number)
        assert compaction
        is_current_attempt = compaction.attempt.number == attempt_number
        if is_current_attempt and compaction.status == CompactionStatus.RUNNING:
            lifecycle.abort_attempt(tx, conversation, compaction, build_stale_error().failure)
        else:
            lifecycle.publish_change(tx, conversation, compaction)
