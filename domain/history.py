"""All writes of messages, and of the running totals that a conversation keeps for them."""

from collections.abc import Sequence
from typing import Any

from ..core import limits
from ..core.drafts import ContentColumns, Draft, parse_drafts
from ..core.errors import Conflict, PinLimit
from ..core.formats import chat
from ..core.records import (
    Attempt,
    Block,
    Branch,
    ChangeKind,
    Conversation,
    InputKind,
    Message,
    MessageStatus,
    Reply,
    number_to_seq,
)
from ..core.search.chunks import IndexEntry
from ..core.values import get_timestamp, to_json
from ..persistence import branches, compaction_inputs, conversations, events, messages, search
from ..persistence.sql import MAX_INTEGER, Transaction
from . import forks, linking, staleness, titles
from .indexing import estimate_indexing_work


def check_no_streaming_reply(conversation: Conversation) -> None:
    if conversation.reply_seq is not None:
        raise Conflict(
            f"A reply is being generated in conversation {conversation.id}. Wait for it to "
            "finish, or call `stopReply`."
        )


def _update_totals(
    tx: Transaction,
    conversation: Conversation,
    removed: Sequence[Message],
    added: Sequence[Message],
    **changes: Any,
) -> Conversation:
    """Update the running totals. An updated row appears in both `removed` and `added`."""
    count, pins = conversation.message_count, conversation.pin_count
    active, tokens = conversation.active_count, conversation.active_tokens
    for sign, rows in ((-1, removed), (1, added)):
        for row in rows:
            if row.active:
                active, tokens = active + sign, tokens + sign * row.tokens
            if not row.branch:
                count += sign
                pins += sign * row.holds_pin
    return conversations.update_conversation(
        tx,
        conversation,
        message_count=count,
        active_count=active,
        active_tokens=tokens,
        pin_count=pins,
        max_row_length=max([conversation.max_row_length, *(row.row_length for row in added)]),
        **changes,
    )


def _build_rewrite_columns(conversation: Conversation) -> dict[str, int]:
    """Return the columns that record a change to the content of earlier prompts."""
    revision = conversation.revision + 1
    return {
        "rewritten_seq": conversation.last_seq,
        "revision": revision,
        "updated_at": get_timestamp(),
    }


def add_messages(
    tx: Transaction, conversation: Conversation, rows: Sequence[Message], **changes: Any
) -> Conversation:
    """Append `rows`, whose seqs are greater than those of all stored messages."""
    messages.insert_messages(tx, rows)
    conversation = _update_totals(
        *(tx, conversation, (), rows),
        last_seq=number_to_seq(rows[-1].number),
        pending_index_work=conversation.pending_index_work + sum(map(estimate_indexing_work, rows)),
        auto_compaction_paused=False,
        updated_at=get_timestamp(),
        **changes,
    )
    seqs = [row.seq for row in rows if not row.branch]
    kind = ChangeKind.MESSAGES_ADDED if seqs else ChangeKind.CONVERSATION_UPDATED
    events.publish_event(tx, conversation, kind, seqs=seqs)
    return titles.update_derived_title(tx, conversation, rows)


def append_drafts(
    tx: Transaction, conversation: Conversation, drafts: Sequence[Draft]
) -> tuple[Conversation, list[Message]]:
    check_no_streaming_reply(conversation)
    if not drafts:
        return conversation, []
    rows = linking.build_linked_rows(
        tx, conversation, drafts, linking.compute_next_seqs(conversation, len(drafts))
    )
    return add_messages(tx, conversation, rows), rows


def _update_messages(
    tx: Transaction,
    conversation: Conversation,
    old: Sequence[Message],
    columns: dict[str, Any],
    **changes: Any,
) -> tuple[Conversation, list[Message]]:
    new = [messages.update_message(tx, row, **columns) for row in old]
    conversation = _update_totals(tx, conversation, old, new, **changes)
    events.publish_event(
        tx, conversation, ChangeKind.MESSAGES_UPDATED, seqs=[row.seq for row in new]
    )
    return conversation, new


def replace_text(
    tx: Transaction,
    conversation: Conversation,
    old: Message,
    new: Message,
    entries: Sequence[IndexEntry],
) -> Conversation:
    changes = _build_rewrite_columns(conversation)
    # This also applies past `indexed_seq`, because an index batch skips messages with entries.
    search.delete_entries(tx, old)
    search.insert_entries(tx, conversation, entries)
    staleness.invalidate_after_edit(tx, conversation.key, InputKind.MESSAGE, old.seq)
    columns = {name: getattr(new, name) for name in ContentColumns._fields}
    return titles.update_derived_title(
        tx, *_update_messages(tx, conversation, [old], columns, **changes)
    )


def toggle_pin(
    tx: Transaction, conversation: Conversation, members: Sequence[Message], *, in_window: bool
) -> list[Message]:
    """Toggle the pin of `members`, which are one message or one tool exchange."""
    pinned = not members[0].pinned
    columns = {"pinned": pinned, "always_sent": pinned or not members[0].in_dialogue}
    rewritten_seq = conversation.rewritten_seq if in_window else conversation.last_seq
    return _update_messages(
        tx,
        conversation,
        members,
        columns,
        rewritten_seq=rewritten_seq,
        revision=conversation.revision + 1,
    )[1]


def store_partial_reply(
    tx: Transaction, reply: Message, body: chat.ChatMessage, reply_state: Reply
) -> None:
    """Store the partial `body` of `reply`. Its tokens are counted when the reply ends."""
    messages.update_message(tx, reply, body=to_json(body), encoded_reply=reply_state.encode())
    tx.changed_ids.add(reply.id)


def end_reply(
    tx: Transaction,
    conversation: Conversation,
    reply: Message,
    body: chat.ChatMessage,
    reply_state: Reply,
) -> tuple[Conversation, Message]:
    [draft] = parse_drafts([body])
    columns = draft.content._asdict() | {
        "exchange": linking.build_linked_rows(tx, conversation, [draft], [reply.seq])[0].exchange,
        "status": MessageStatus.FAILED if reply_state.error else MessageStatus.COMMITTED,
        "encoded_reply": reply_state.encode(),
    }
    pending_index_work = conversation.pending_index_work + estimate_indexing_work(
        reply._replace(**draft.content._asdict())
    )
    conversation, [reply] = _update_messages(
        tx,
        conversation,
        [reply],
        columns,
        reply_seq=None,
        pending_index_work=pending_index_work,
        updated_at=get_timestamp(),
    )
    tx.changed_ids.add(reply.id)
    return conversation, reply


def delete_messages(
    tx: Transaction, conversation: Conversation, deleted: Sequence[Message]
) -> Conversation:
    """Delete messages, their search entries, and the unapplied summaries derived from them."""
    for message in deleted:
        messages.delete_message(tx, message)
        search.delete_entries(tx, message)
        tx.changed_ids.add(message.id)
    seqs = [message.seq for message in deleted]
    forks.repair_fork_points(tx, deleted)
    staleness.erase_dependents(tx, conversation, InputKind.MESSAGE, seqs)
    changes = _build_rewrite_columns(conversation)
    if not any(message.active for message in deleted):
        changes = {"revision": changes["revision"]}
    reply_seq = None if conversation.reply_seq in seqs else conversation.reply_seq
    conversation = _update_totals(tx, conversation, deleted, (), reply_seq=reply_seq, **changes)
    removed_ids = [message.id for message in deleted]
    events.publish_event(tx, conversation, ChangeKind.MESSAGES_DELETED, removed_ids=removed_ids)
    return titles.update_derived_title(tx, conversation, sorted(deleted))


def detach_messages(
    tx: Transaction, conversation: Conversation, after: int, until: int = MAX_INTEGER
) -> Conversation:
    """Move the unfolded messages with seqs in (`after`, `until`] to a new inactive branch."""
    if not (detached := branches.list_message_headers(tx, conversation.key, 0, after, until)):
        return conversation
    conversation, number = conversations.allocate_number(tx, conversation)
    branches.insert_branch(
        tx,
        Branch(
            conversation.key,
            number,
            branches.get_last_seq(tx, conversation.key, 0, after),
            get_timestamp(),
        ),
    )
    staleness.invalidate_dependents(
        tx, conversation.key, InputKind.MESSAGE, [row.seq for row in detached]
    )
    conversation = _move_to_branch(tx, conversation, detached, number)
    removed_ids = [row.id for row in detached]
    events.publish_event(tx, conversation, ChangeKind.MESSAGES_DELETED, removed_ids=removed_ids)
    return titles.update_derived_title(tx, conversation, detached)


def reattach_messages(
    tx: Transaction, conversation: Conversation, branch: Branch, until: int
) -> Conversation:
    """Activate `branch` up to seq `until`. It must fork from the active branch's last message."""
    rows = branches.list_message_headers(tx, conversation.key, branch.number, until=until)
    conversation = _move_to_branch(tx, conversation, rows, 0, rewritten_seq=conversation.last_seq)
    if conversation.pin_count > limits.PINS:
        raise PinLimit(
            f"With branch {branch.id} the conversation would have {conversation.pin_count} pins; "
            f"the limit is {limits.PINS}. Unpin messages first."
        )
    forks.move_fork_point(tx, branch, until)
    events.publish_event(
        tx, conversation, ChangeKind.MESSAGES_ADDED, seqs=[row.seq for row in rows]
    )
    return titles.update_derived_title(tx, conversation, rows)


def _move_to_branch(
    tx: Transaction,
    conversation: Conversation,
    rows: Sequence[Message],
    branch: int,
    **changes: Any,
) -> Conversation:
    branches.move_messages(
        tx, conversation.key, rows[0].branch, rows[0].seq - 1, rows[-1].seq, branch
    )
    _normalize_exchanges(
        tx, conversation.key, sorted({row.exchange for row in rows if row.exchange})
    )
    moved = [row._replace(branch=branch) for row in rows]
    revision = conversation.revision + 1
    return _update_totals(
        tx, conversation, rows, moved, revision=revision, updated_at=get_timestamp(), **changes
    )


def _normalize_exchanges(tx: Transaction, conversation_key: int, heads: list[int]) -> None:
    """Recompute each exchange's open calls, and copy its first member's pin to all members."""
    messages.delete_open_calls(tx, conversation_key, heads)
    for head in heads:
        linking.reopen_calls(
            tx, members := messages.list_exchange_members(tx, conversation_key, [head])
        )
        for member in members:
            if member.pinned != (pinned := bool(members[0].pinned)):
                messages.update_message(tx, member, pinned=pinned, always_sent=pinned)


def fold_messages(
    tx: Transaction, conversation: Conversation, attempt: Attempt, summary: Message
) -> Conversation:
    """Insert `summary`, and mark the source messages of `attempt` as folded."""
    _set_folded(tx, attempt, attempt.compaction)
    messages.insert_messages(tx, [summary])
    return _update_totals(
        tx,
        _adjust_source_totals(conversation, attempt, -1),
        (),
        [summary],
        **_build_rewrite_columns(conversation),
    )


def unfold_messages(
    tx: Transaction, conversation: Conversation, attempt: Attempt, summary: Message
) -> Conversation:
    messages.delete_message(tx, summary)
    _set_folded(tx, attempt, 0)
    return _update_totals(
        tx,
        _adjust_source_totals(conversation, attempt, 1),
        [summary],
        (),
        **_build_rewrite_columns(conversation),
    )


def _set_folded(tx: Transaction, attempt: Attempt, compaction: int) -> None:
    compaction_inputs.set_folded(tx, attempt, compaction)
    if earlier := compaction_inputs.find_source_summary(tx, attempt):
        messages.update_message(tx, earlier, always_sent=not compaction)


def _adjust_source_totals(conversation: Conversation, attempt: Attempt, sign: int) -> Conversation:
    """Add or subtract the totals stored in `attempt`, which avoids reading its source messages."""
    return conversation._replace(
        active_count=conversation.active_count + sign * attempt.source_count,
        active_tokens=conversation.active_tokens + sign * attempt.tokens_before,
    )


def record_block_changes(
    tx: Transaction,
    conversation: Conversation,
    *,
    added: Sequence[Block] = (),
    removed: Sequence[Block] = (),
    block: int = 0,
) -> Conversation:
    """Update the block counts for `added` and `removed`, and publish the change."""
    live_count_change = sum(changed_block.is_live for changed_block in added) - sum(
        changed_block.is_live for changed_block in removed
    )
    conversation = conversations.update_conversation(
        tx,
        conversation,
        block_count=conversation.block_count + len(added) - len(removed),
        live_block_count=conversation.live_block_count + live_count_change,
        **_build_rewrite_columns(conversation),
    )
    removed_ids = [changed_block.id for changed_block in removed]
    events.publish_event(
        tx, conversation, ChangeKind.BLOCKS_CHANGED, block=block, removed_ids=removed_ids
    )
    return conversation
