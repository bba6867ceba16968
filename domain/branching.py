"""Rewinding, switching and deleting branches."""

from ..core.errors import InvalidInput
from ..core.records import Actor, Branch, ChangeKind, Conversation, Message
from ..core.values import get_timestamp
from ..persistence import branches, events, messages
from ..persistence.sql import Transaction
from . import access, deleting, history, linking, replying
from .compaction import suspension

# Erasing a message from the search index can take a millisecond.
_DELETE_BATCH_SIZE = 100


def set_last_active_message(
    tx: Transaction, actor: Actor, conversation: Conversation, seq: int
) -> Conversation:
    """Make the message at `seq`, on any branch, the last active message.

    If `seq` is 0, every message becomes inactive.
    """
    conversation_key, path = conversation.key, []
    roles_before = _list_always_sent_roles(tx, conversation_key)
    while (last := messages.get_message(tx, conversation_key, seq)) and (
        branch := branches.get_branch(tx, conversation_key, last.branch)
    ):
        path.append((branch, seq))
        seq = branch.after_seq
    if conversation.reply_seq and (
        reply := messages.get_message(tx, conversation_key, conversation.reply_seq)
    ):
        conversation, _ = replying.stop_reply(tx, conversation, reply)
    conversation = suspension.suspend_summaries_after(tx, conversation, seq)
    conversation = history.detach_messages(tx, conversation, seq)
    for branch, until in reversed(path):
        conversation = history.reattach_messages(tx, conversation, branch, until)
    # Detaching or reattaching an instruction needs the same permission as deleting or adding it.
    access.check_roles(
        actor, (role for _, role in roles_before ^ _list_always_sent_roles(tx, conversation_key))
    )
    return suspension.restore_summaries(tx, conversation) if path else conversation


def _list_always_sent_roles(tx: Transaction, conversation_key: int) -> set[tuple[int, str]]:
    return {
        (message.seq, message.role) for message in messages.list_always_sent(tx, conversation_key)
    }


def edit_as_branch(
    tx: Transaction, actor: Actor, conversation: Conversation, edited: Message
) -> Message:
    """Move a message and its successors to an inactive branch, and append the copy `edited`."""
    if not edited.from_user:
        raise InvalidInput(
            f"`asBranch` requires a user message, and message {edited.id} is not one. Omit "
            "`asBranch` to edit it in place."
        )
    previous_seq = branches.get_last_seq(tx, conversation.key, 0, edited.seq - 1)
    conversation = set_last_active_message(tx, actor, conversation, previous_seq)
    [seq] = linking.compute_next_seqs(conversation, 1)
    copy = edited._replace(
        seq=seq, created_at=get_timestamp(), pinned=False, always_sent=False, folded_by=0
    )
    history.add_messages(tx, conversation, [copy])
    return copy


def switch_branch(
    tx: Transaction, actor: Actor, conversation: Conversation, branch: Branch
) -> Conversation:
    return set_last_active_message(
        tx, actor, conversation, branches.get_last_seq(tx, conversation.key, branch.number)
    )


def delete_branch_batch(tx: Transaction, conversation: Conversation, branch: Branch) -> bool:
    """Delete one batch from the end of `branch`, and return whether the branch is now deleted.

    Batches keep each write short. Messages that a child branch depends on are moved to that branch.
    """
    last = branches.list_message_headers(
        tx, conversation.key, branch.number, limit=_DELETE_BATCH_SIZE, newest=True
    )
    child_branches = branches.list_forks_after(
        tx, conversation.key, [message.seq for message in last]
    )
    successor = max(child_branches, key=lambda child: child.after_seq, default=None)
    if deleted := [
        message for message in last if not successor or message.seq > successor.after_seq
    ]:
        deleting.delete_with_dependents(tx, conversation, deleted, force=True)
    if successor:
        branches.move_messages(
            tx, conversation.key, branch.number, 0, successor.after_seq, successor.number
        )
        branches.set_fork_point(tx, successor, branch.after_seq)
        branches.delete_branch(tx, branch)
    if is_deleted := branches.get_branch(tx, conversation.key, branch.number) is None:
        events.publish_event(tx, conversation, ChangeKind.CONVERSATION_UPDATED)
    return is_deleted
