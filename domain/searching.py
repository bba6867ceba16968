"""Search and recall, over the full-text index and the messages that are not indexed yet."""

from collections.abc import Collection, Iterable

from ..core import limits
from ..core.prompt.recall import RecallResult, build_recall_entry
from ..core.records import Conversation, Message, RecallScope, number_to_seq
from ..core.search import ranking, results
from ..core.search.candidates import retrieve_candidates
from ..core.search.chunks import MessageAddress, SearchChunk, split_message
from ..core.search.query import parse_dates, parse_query
from ..persistence import messages, search
from ..persistence.chunk_index import ChunkIndex
from ..persistence.sql import MAX_INTEGER, Transaction
from .indexing import is_searchable


def recall_passages(
    tx: Transaction,
    conversation: Conversation,
    text: str,
    excluded_numbers: Collection[int],
    max_tokens: int,
) -> RecallResult | None:
    """Quote the passages that best match `text`, except from the messages `excluded_numbers`."""
    excluded_seqs = set(map(number_to_seq, excluded_numbers))
    pending_chunks = _read_pending_chunks(tx, conversation, excluded_seqs)
    scope = get_recall_scope(conversation)
    index = ChunkIndex(tx, scope, conversation, pending_chunks, excluded_seqs)
    candidates = retrieve_candidates(index, [*parse_query(text), *parse_dates(text)], max_tokens)
    # The remaining steps do not read the database.
    titles = {key: title for key, title in index.titles.items() if key != conversation.key}
    return build_recall_entry(ranking.rank_passages(candidates), titles, max_tokens)


def get_recall_scope(conversation: Conversation) -> search.SearchScope:
    scope = search.SearchScope.from_conversation(conversation)
    # Applications use a blank owner for all anonymous users, so it must not widen the scope.
    has_owner = (conversation.owner or "").strip()
    is_owner_scope = has_owner and conversation.recall_scope == RecallScope.OWNER
    return scope._replace(key=None) if is_owner_scope else scope


def search_messages(
    tx: Transaction,
    scope: search.SearchScope,
    conversation: Conversation | None,
    text: str,
    count: int,
) -> list[Message]:
    """Return the best `count` matches. Only `conversation` may have unindexed messages."""
    pending_chunks = _read_pending_chunks(tx, conversation, ()) if conversation else ()
    index = ChunkIndex(tx, scope, conversation, pending_chunks)
    return read_messages(tx, results.search_messages(index, text, count))


def read_messages(tx: Transaction, addresses: Iterable[MessageAddress]) -> list[Message]:
    """Return the messages at `addresses` that exist, or raise if they exceed the response limit."""
    rows, byte_count = [], 0
    for conversation_key, seq in addresses:
        if message := messages.get_message(tx, conversation_key, seq):
            rows.append(message)
            limits.check_page_bytes(byte_count := byte_count + message.row_length)
    return rows


def _read_pending_chunks(
    tx: Transaction, conversation: Conversation, excluded_seqs: Collection[int]
) -> list[SearchChunk]:
    """Return the search chunks of the messages that are not indexed yet, newest first."""
    if not conversation.pending_index_work:
        return []
    after_seq = conversation.indexed_seq
    skipped_seqs = search.list_indexed_seqs(tx, conversation.key, after_seq).union(excluded_seqs)
    seqs = messages.list_seqs_between(tx, conversation.key, after_seq, MAX_INTEGER, MAX_INTEGER)
    rows = messages.stream_by_seqs(
        tx, conversation, [seq for seq in seqs if seq not in skipped_seqs]
    )
    return [chunk for row in filter(is_searchable, rows) for chunk in split_message(row)][::-1]
