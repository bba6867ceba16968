"""Adding messages to the search index in batches.

No concurrent write invalidates a batch. An edit indexes its own message, which the batch then
skips, and the entries of a deleted message are not inserted.
"""

from typing import NamedTuple

from ..core.records import Conversation, Message, MessageStatus
from ..core.search.chunks import IndexEntry, build_index_entries
from ..persistence import conversations, messages, search
from ..persistence.sql import MAX_INTEGER, Transaction

# Work is measured in tokens, and a typical message costs about 150.
_WORK_PER_MESSAGE = 50
_CHARACTERS_PER_WORK_UNIT = 16
# Large batches cost the least per message, so a small batch is indexed only before_seq a search.
LARGE_BATCH_WORK = 60_000
SMALL_BATCH_WORK = 8000
# A search scans up to this much pending_work work, instead of waiting for the indexer.
MAX_SCANNED_WORK = 20_000
_MAX_BATCH_WORK = 150_000
_MAX_BATCH_MESSAGES = 1000


def estimate_indexing_work(message: Message) -> int:
    # Images and metadata have few tokens, but their bytes have to be snapshot.
    return max(message.tokens, message.row_length // _CHARACTERS_PER_WORK_UNIT) + _WORK_PER_MESSAGE


def is_searchable(message: Message) -> bool:
    return message.status == MessageStatus.COMMITTED and not message.summary_of


class IndexBatch(NamedTuple):
    snapshot: Conversation
    entries: list[IndexEntry]
    last_seq: int
    work: int
    is_last: bool


def read_next_batch(tx: Transaction, conversation_key: int) -> IndexBatch | None:
    if (conversation := conversations.get_conversation(tx, conversation_key)) is None:
        return None
    after_seq, before_seq = conversation.indexed_seq, conversation.reply_seq or MAX_INTEGER
    seqs = search.list_next_seqs(tx, conversation_key, after_seq, before_seq, _MAX_BATCH_MESSAGES)
    rows, work = [], 0
    for message in messages.stream_by_seqs(tx, conversation, seqs):
        rows.append(message)
        if (work := work + estimate_indexing_work(message)) >= _MAX_BATCH_WORK:
            break
    is_last = len(rows) == len(seqs) < _MAX_BATCH_MESSAGES
    entries = build_index_entries(list(filter(is_searchable, rows)))
    return IndexBatch(conversation, entries, rows[-1].seq if rows else after_seq, work, is_last)


def store_batch(tx: Transaction, batch: IndexBatch) -> None:
    snapshot = batch.snapshot
    conversation = conversations.get_conversation(tx, snapshot.key)
    # Optimistic concurrency: another replica may have stored the same batch.
    if conversation is None or conversation.indexed_seq != snapshot.indexed_seq:
        return
    edited_seqs = search.list_indexed_seqs(tx, snapshot.key, snapshot.indexed_seq)
    search.insert_entries(
        tx, conversation, [entry for entry in batch.entries if entry.seq not in edited_seqs]
    )
    # Deletes make the total drift, so the last batch resets it. It is 0 only if none is pending.
    appended_work = conversation.pending_index_work - snapshot.pending_index_work
    pending_work = (
        max(appended_work, 0)
        if batch.is_last
        else max(conversation.pending_index_work - batch.work, 1)
    )
    conversations.update_conversation(
        tx, conversation, indexed_seq=batch.last_seq, pending_index_work=pending_work
    )
