"""Maintenance of each branch's fork point: the message that the branch follows."""

from collections.abc import Sequence

from ..core.records import Branch, Message
from ..persistence import branches
from ..persistence.sql import Transaction


def move_fork_point(tx: Transaction, branch: Branch, seq: int) -> None:
    """Set the fork point of `branch` to `seq`, or delete the branch if it has no messages."""
    if branches.get_last_seq(tx, branch.conversation_key, branch.number):
        branches.set_fork_point(tx, branch, seq)
    else:
        branches.delete_branch(tx, branch)


def repair_fork_points(tx: Transaction, deleted: Sequence[Message]) -> None:
    """Move each fork point in `deleted` to the preceding message, and delete empty branches."""
    conversation_key, by_seq = (
        deleted[0].conversation_key,
        {message.seq: message for message in deleted},
    )
    child_branches = branches.list_forks_after(tx, conversation_key, list(by_seq))
    for branch in sorted(child_branches, key=lambda branch: branch.after_seq):
        fork_message = by_seq[branch.after_seq]
        parent = branches.get_branch(tx, conversation_key, fork_message.branch)
        previous_seq = branches.get_last_seq(
            tx, conversation_key, fork_message.branch, fork_message.seq
        )
        branches.set_fork_point(tx, branch, previous_seq or (parent.after_seq if parent else 0))
    for branch in branches.list_by_numbers(
        tx, conversation_key, [message.branch for message in deleted]
    ):
        move_fork_point(tx, branch, branch.after_seq)
