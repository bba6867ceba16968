"""The state machine of a compaction. Every status change goes through `change_status`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from ..core.errors import Conflict, Failure
from ..core.records import ChangeKind, Compaction, CompactionStage, Conversation
from ..core.records import CompactionStatus as Status
from ..core.values import get_timestamp
from ..persistence import compactions, events
from ..persistence.sql import Transaction


class Transition(StrEnum):
    """A cause of a status change. Each value completes "The compaction cannot be ..."."""

    FINISH = "finished"
    FAIL = "marked as failed"
    REVERT = "reverted to its previous preview"
    EDIT = "edited"
    REGENERATE = "regenerated"
    CONFIRM = "confirmed"
    CANCEL = "cancelled"
    UNDO = "undone"
    RESTORE = "restored"


# For each transition, the statuses that allow it and the resulting status. A compaction is created
# as RUNNING. With `autoConfirm`, FINISH and CONFIRM occur in one transaction.
TRANSITIONS: dict[Transition, tuple[tuple[Status, ...], Status]] = {
    Transition.FINISH: ((Status.RUNNING,), Status.READY),
    Transition.FAIL: ((Status.RUNNING,), Status.FAILED),
    Transition.REVERT: ((Status.RUNNING,), Status.READY),
    Transition.EDIT: ((Status.READY,), Status.READY),
    Transition.REGENERATE: ((Status.READY, Status.FAILED), Status.RUNNING),
    Transition.CONFIRM: ((Status.READY,), Status.APPLIED),
    Transition.CANCEL: ((Status.RUNNING, Status.READY, Status.FAILED), Status.CANCELLED),
    Transition.UNDO: ((Status.APPLIED,), Status.UNDONE),
    Transition.RESTORE: ((Status.UNDONE,), Status.APPLIED),
}


def check_transition(compaction: Compaction, transition: Transition) -> Status:
    """Return the status that `transition` results in, or raise `Conflict` if it is not allowed."""
    allowed_statuses, next_status = TRANSITIONS[transition]
    if compaction.status not in allowed_statuses:
        raise Conflict(
            f"The compaction cannot be {transition}, because its `status` is {compaction.status}; "
            f"expected {' or '.join(allowed_statuses)}."
        )
    if transition == Transition.RESTORE and compaction.state.restore_after is None:
        raise Conflict(f"Compaction {compaction.id} cannot be restored: it is not suspended.")
    return next_status


def change_status(
    tx: Transaction,
    compaction: Compaction,
    transition: Transition,
    failure: Failure | None = None,
    **columns: Any,
) -> Compaction:
    """Check and store `transition`, along with `columns`. `failure` replaces the stored error."""
    status = check_transition(compaction, transition)
    return compactions.update_compaction(
        tx,
        compaction,
        status=status,
        error_code=failure and failure.code,
        error_message=failure and failure.message,
        ended_at=None if status == Status.RUNNING else get_timestamp(),
        **columns,
    )


def publish_change(
    tx: Transaction,
    conversation: Conversation,
    compaction: Compaction,
    seqs: Sequence[int] = (),
    removed_ids: Sequence[str] = (),
) -> None:
    """Notify the subscribers of `compaction` and of `conversation` when `tx` commits."""
    tx.changed_ids.add(compaction.id)
    events.publish_event(
        tx,
        conversation,
        ChangeKind.COMPACTION_CHANGED,
        compaction=compaction.number,
        seqs=seqs,
        removed_ids=removed_ids,
    )


def abort_attempt(
    tx: Transaction, conversation: Conversation, compaction: Compaction, failure: Failure | None
) -> None:
    """End the running attempt without a summary, and revert to the previous preview.

    If there is no previous preview, the status becomes FAILED, or CANCELLED if `failure` is None.
    """
    if (fallback := compaction.state.fallback_attempt) is None:
        compactions.update_current_attempt(
            tx, compaction, stage=CompactionStage.FINISHED, text=None
        )
        change_status(tx, compaction, Transition.FAIL if failure else Transition.CANCEL, failure)
    else:
        compactions.delete_attempt(tx, compaction.conversation_key, compaction.attempt.number)
        change_status(
            tx, compaction, Transition.REVERT, failure, attempt=fallback, fallback_attempt=None
        )
    publish_change(tx, conversation, compaction)
