"""Adding the new messages of a later export to the conversation that an earlier export created.

Messages are compared with the import history instead of the stored messages, so an import does not
revert an edit or a deletion that was made in Threadfold.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.drafts import Draft
from ...core.errors import InvalidInput, NotFound
from ...core.records import Branch, Conversation, Message
from ...core.values import get_timestamp
from ...persistence import branches, conversations, imports, messages
from ...persistence.sql import Transaction
from .. import history, linking
from .matching import ImportHistory
from .sources import make_segment
from .storing import MAX_MESSAGES_PER_WRITE, PreparedConversation, split_into_chunks


class Extension(NamedTuple):
    conversation: Conversation
    added_count: int


def extend_conversation(
    tx: Transaction, prepared: PreparedConversation, imported: ImportHistory
) -> tuple[Extension, bool]:
    """Store the next chunk of new messages. Return the extension and whether more chunks remain."""
    source = prepared.source
    assert source
    if (conversation := conversations.get_conversation(tx, imported.conversation_key)) is None:
        raise NotFound("The conversation was deleted during the import. Import the file again.")
    if conversation.reply_seq:
        raise InvalidInput(
            f"A reply is streaming in conversation {conversation.id}. Import the file again when "
            "it has finished."
        )
    imported.load_segments(tx)
    start = imported.count_imported_messages(source)
    remaining = prepared.drafts[start : start + MAX_MESSAGES_PER_WRITE]
    if not (drafts := remaining[next(split_into_chunks(remaining))]):
        return Extension(conversation, 0), False

    def get_stored_message(index: int) -> Message | None:
        seq = imported.seqs_by_digest[source.message_digests[index]]
        return messages.get_message(tx, imported.conversation_key, seq)

    parent = next(filter(None, map(get_stored_message, reversed(range(start)))), None)
    # The seq of the tool call that each id refers to, or 0 if the call has been deleted.
    call_seqs: dict[str, int] = {}
    for call_id, index in _find_earlier_calls(prepared.drafts, start, drafts).items():
        call_seqs[call_id] = call.seq if (call := get_stored_message(index)) else 0
    kept: dict[str, Draft] = {}
    deleted_calls = {call_id for call_id, seq in call_seqs.items() if not seq}
    digests = source.message_digests[start : start + len(drafts)]
    for digest, draft in zip(digests, drafts, strict=True):
        deleted_calls.difference_update(draft.call_ids)
        if draft.answered_call_id in deleted_calls or imported.is_deleted(tx, digest):
            deleted_calls.update(draft.call_ids)
        else:
            kept[digest] = draft

    source_updated_at = prepared.conversation.updated_at
    updated_at = max(conversation.updated_at, min(source_updated_at, get_timestamp()))
    rows: list[Message] = []
    if kept and _can_activate(tx, conversation, parent, imported, source_updated_at):
        conversation = history.detach_messages(tx, conversation, parent.seq if parent else 0)
        conversation, rows = history.append_drafts(tx, conversation, list(kept.values()))
    elif kept:
        conversation, rows = _add_inactive_messages(
            tx, conversation, parent, list(kept.values()), call_seqs
        )
    seqs = dict.fromkeys(digests, 0) | dict(zip(kept, (row.seq for row in rows), strict=True))
    imports.add_segment(
        tx, make_segment(source, conversation.key, imported.segment_count, source_updated_at, seqs)
    )
    conversation = conversations.update_conversation(tx, conversation, updated_at=updated_at)
    return Extension(conversation, len(rows)), start + len(drafts) < len(prepared.drafts)


def _find_earlier_calls(
    all_drafts: Sequence[Draft], start: int, new_drafts: Sequence[Draft]
) -> dict[str, int]:
    """Return the index before `start` of each tool call that has a result in `new_drafts`."""
    missing: set[str] = set()
    for draft in reversed(new_drafts):
        missing.difference_update(draft.call_ids)
        if draft.answered_call_id is not None:
            missing.add(draft.answered_call_id)
    indexes: dict[str, int] = {}
    for index in reversed(range(start)):
        if not missing:
            break
        indexes |= dict.fromkeys(missing.intersection(all_drafts[index].call_ids), index)
        missing.difference_update(all_drafts[index].call_ids)
    return indexes


def _can_activate(
    tx: Transaction,
    conversation: Conversation,
    parent: Message | None,
    imported: ImportHistory,
    source_updated_at: int,
) -> bool:
    """Return whether new messages after `parent` may become the active branch.

    The messages that would be detached must all be from an older export, unpinned and not folded.
    """
    if parent and parent.branch:
        return False
    if not (
        tail := branches.list_message_headers(tx, conversation.key, 0, parent.seq if parent else 0)
    ):
        return True
    imported_seqs = set(imported.seqs_by_digest.values())
    return source_updated_at >= imported.source_updated_at and all(
        row.seq in imported_seqs and not row.pinned and not row.folded_by for row in tail
    )


def _add_inactive_messages(
    tx: Transaction,
    conversation: Conversation,
    parent: Message | None,
    drafts: Sequence[Draft],
    call_seqs: dict[str, int],
) -> tuple[Conversation, list[Message]]:
    """Store `drafts` after `parent` on an inactive branch, which leaves the prompt unchanged."""
    if (
        parent
        and parent.branch
        and branches.get_last_seq(tx, conversation.key, parent.branch) == parent.seq
    ):
        number = parent.branch
    else:
        conversation, number = conversations.allocate_number(tx, conversation)
        branches.insert_branch(
            tx, Branch(conversation.key, number, parent.seq if parent else 0, get_timestamp())
        )
    # A call on an inactive branch awaits no result, so `linking` must not open or close it.
    unlinked = [draft._replace(call_ids=(), answered_call_id=None) for draft in drafts]
    seqs = linking.compute_next_seqs(conversation, len(drafts))
    rows = []
    for draft, row in zip(
        drafts, linking.build_linked_rows(tx, conversation, unlinked, seqs), strict=True
    ):
        call_seqs = call_seqs | dict.fromkeys(draft.call_ids, row.seq)
        exchange = row.seq if draft.call_ids else call_seqs.get(draft.answered_call_id or "", 0)
        rows.append(row._replace(branch=number, exchange=exchange))
    return history.add_messages(tx, conversation, rows), rows
