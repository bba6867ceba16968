"""The full-text index of the `search_chunks` table: FTS5 on SQLite, and GIN on PostgreSQL.

Both indexes only return the chunks that contain given terms, so ranking is the same on both
databases. Both are maintained by the database, and contain checksums rather than words.

An owner's chunks share a *partition*, which is a range of ids that are allocated in order. A
conversation without an owner has its own partition. Each term is indexed as the concatenation of
the group's checksum, the term's checksum and the upper bits of the chunk id. A lookup in one
partition therefore reads no other partition, and a lookup in a group is a prefix query. A GIN scan
cannot stop early, so on PostgreSQL the upper bits change every 8,192 ids, and a lookup scans
backwards in steps of that size.

Result sets are aggregated into one JSON value, because the driver's cost per row exceeds the
database's.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import func, select, text

from ..core.records import Conversation, Message
from ..core.search.chunks import IndexEntry, MessageAddress, hash_term
from ..core.search.relevance import Lookup
from ..core.values import to_json
from .sql import POSTGRESQL, InList, Statement, Transaction, bind_limit, bind_parameter
from .tables import messages, search_chunks

_chunk, _message = search_chunks.c, messages.c
# The index definitions in revision 0002 depend on these values.
_OFFSET_BITS = 28
_PARTITION_BITS = 63 - _OFFSET_BITS


class SearchScope(NamedTuple):
    """The messages that a search may return: those of a group, an owner or a conversation."""

    group: str
    owner: str | None = None
    key: int | None = None

    @classmethod
    def from_conversation(cls, conversation: Conversation) -> SearchScope:
        return cls(conversation.group_name, conversation.owner, conversation.key)

    @property
    def partition(self) -> range | None:
        if self.owner is None and self.key is None:
            return None
        name = to_json([self.group, self.key if self.owner is None else self.owner])
        number = (
            int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 64 - _PARTITION_BITS
        )
        return range(number << _OFFSET_BITS, (number + 1 << _OFFSET_BITS) - 1)


_LAST_ID = Statement(
    select(func.max(_chunk.id)).where(
        _chunk.id.between(bind_parameter("first"), bind_parameter("last"))
    )
)
_LOCK_PARTITION = Statement(text("SELECT pg_advisory_xact_lock(:first)"))
# One statement inserts all entries, because FTS5 writes a segment per statement. The join skips
# messages that were deleted concurrently.
_INSERT_TEMPLATE = """
    INSERT INTO search_chunks
        (id, conversation_key, seq, chunk_index, chunk_count, created_at, group_hash, terms, body)
    SELECT :first + entry_index, conversation_key, seq, chunk_index, chunk_count, created_at,
        :group_hash, terms, copy
    FROM ({}) AS entry {} JOIN messages {} conversation_key = :key AND seq = message_seq
"""
_INSERT_ENTRIES = Statement(
    text(
        _INSERT_TEMPLATE.format(
            """SELECT key AS entry_index, json_extract(value, '$[0]') AS message_seq,
                json_extract(value, '$[1]') AS chunk_index,
                json_extract(value, '$[2]') AS chunk_count,
                json_extract(value, '$[3]') AS terms, json_extract(value, '$[4]') AS copy
            FROM json_each(:entries)""",
            *("CROSS", "WHERE"),
        )
    ),
    postgresql=text(
        _INSERT_TEMPLATE.format(
            """SELECT ordinal - 1 AS entry_index, CAST(value ->> 0 AS bigint) AS message_seq,
                CAST(value ->> 1 AS bigint) AS chunk_index,
                CAST(value ->> 2 AS bigint) AS chunk_count,
                value ->> 3 AS terms, value ->> 4 AS copy
            FROM jsonb_array_elements(CAST(:entries AS jsonb))
                WITH ORDINALITY AS element(value, ordinal)""",
            *("", "ON"),
        )
    ),
)
_OF_CONVERSATION = _chunk.conversation_key == bind_parameter("key")
_DELETE_FIRST_CHUNKS = Statement(
    search_chunks.delete().where(
        _chunk.id.in_(
            select(_chunk.id)
            .where(_OF_CONVERSATION)
            .order_by(_chunk.seq, _chunk.chunk_index)
            .limit(bind_limit())
            .correlate(None)
        )
    )
)
_CHUNK_IDS = Statement(select(_chunk.id).where(_OF_CONVERSATION, InList(_chunk.seq, "seqs")))
_INDEXED_SEQS = Statement(
    select(_chunk.seq).where(
        _OF_CONVERSATION, _chunk.seq > bind_parameter("after"), _chunk.chunk_index == 0
    )
)
_SPLIT_MESSAGES = Statement(
    select(_chunk.id, _chunk.conversation_key, _chunk.seq).where(
        InList(_chunk.id, "ids"), _chunk.chunk_count > 1
    )
)
_NEXT_SEQS = Statement(
    select(_message.seq)
    .where(
        _message.conversation_key == bind_parameter("key"),
        _message.seq > bind_parameter("after"),
        _message.seq < bind_parameter("before"),
    )
    .order_by(_message.seq)
    .limit(bind_limit())
)


def _build_inactive_query(conversation_keys: str) -> Statement:
    sql = f"""
        SELECT m.conversation_key, m.seq, s.id FROM messages AS m {{}}
        LEFT JOIN search_chunks AS s ON s.conversation_key = m.conversation_key AND s.seq = m.seq
        WHERE m.conversation_key IN ({conversation_keys}) AND m.branch != 0
    """
    return Statement(
        text(sql.format("INDEXED BY messages_inactive")), postgresql=text(sql.format(""))
    )


_INACTIVE_OF_CONVERSATION = _build_inactive_query(":key")
_INACTIVE_OF_OWNER = _build_inactive_query(
    "SELECT key FROM conversations WHERE group_name = :group AND owner = :owner"
)

# SQLite stores `branch` after the body, which may be large, so this reads it from an index.
_SQLITE_IS_ACTIVE = """EXISTS (
    SELECT 1 FROM messages INDEXED BY messages_folded
    WHERE conversation_key = m.conversation_key AND folded_by = m.folded_by
        AND branch = 0 AND seq = m.seq
)"""
# A group has too many inactive chunks to list, so each match is checked. A conversation without
# branches needs no read of its messages.
_SQLITE_CHUNK_IS_ACTIVE = f"""(
    NOT EXISTS (SELECT 1 FROM branches WHERE conversation_key = s.conversation_key) OR EXISTS (
        SELECT 1 FROM messages AS m
        WHERE m.conversation_key = s.conversation_key AND m.seq = s.seq AND {_SQLITE_IS_ACTIVE}
    )
)"""

# In a lookup's text, @ stands for the upper bits of the ids.
_POSTINGS_IN_PARTITION = Statement(
    text(f"""
        SELECT json_group_array(json((
            SELECT json_group_array(rowid) FROM (
                SELECT rowid FROM search
                WHERE search MATCH replace(lookup.value, '@', printf('%x', :last >> {_OFFSET_BITS}))
                    AND rowid <= :last AND +rowid NOT IN (SELECT value FROM json_each(:excluded))
                ORDER BY rowid DESC LIMIT :limit
            )
        ))) FROM json_each(:lookups) AS lookup
    """),
    # `id + 0` prevents the planner from scanning the primary key instead of the GIN index.
    postgresql=text("""
        SELECT CAST(json_agg(ARRAY(
            SELECT hit.id FROM generate_series(CAST(:last AS bigint), :first, -8192) AS upper_id,
            LATERAL (
                SELECT id FROM search_chunks
                WHERE search_terms(id, group_hash, terms)
                    @@ CAST(replace(lookup, '@', to_hex(upper_id >> 13)) AS tsquery)
                    AND id + 0 <= :last AND id NOT IN (SELECT unnest(CAST(:excluded AS bigint[])))
                ORDER BY id + 0 DESC LIMIT :limit
            ) AS hit LIMIT :limit
        ) ORDER BY ordinal) AS text)
        FROM unnest(CAST(:lookups AS text[])) WITH ORDINALITY AS lookups(lookup, ordinal)
    """),
)
_POSTINGS_IN_GROUP = Statement(
    text(f"""
        SELECT json_group_array(json((
            SELECT json_group_array(id) FROM (
                SELECT id FROM search CROSS JOIN search_chunks AS s ON id = search.rowid
                WHERE search MATCH replace(lookup.value, '@', '*')
                    AND {_SQLITE_CHUNK_IS_ACTIVE}
                ORDER BY created_at DESC, id DESC LIMIT :limit
            )
        ))) FROM json_each(:lookups) AS lookup
    """),
    # `OFFSET 0` makes PostgreSQL sort first, and so check only the matches up to the limit.
    postgresql=text(r"""
        SELECT CAST(json_agg(ARRAY(
            SELECT id FROM (
                SELECT id, conversation_key, seq, created_at FROM search_chunks
                WHERE search_terms(id, group_hash, terms)
                    @@ CAST(replace(lookup, '@', '\:*') AS tsquery)
                ORDER BY created_at DESC, id DESC OFFSET 0
            ) AS s
            WHERE (
                SELECT branch FROM messages
                WHERE conversation_key = s.conversation_key AND seq = s.seq
            ) = 0
            ORDER BY created_at DESC, id DESC LIMIT :limit
        ) ORDER BY ordinal) AS text)
        FROM unnest(CAST(:lookups AS text[])) WITH ORDINALITY AS lookups(lookup, ordinal)
    """),
)
# Only the owner of the index may merge it. The advisory lock skips a concurrent merge.
_MERGE_PENDING = Statement(
    text("""
        SELECT gin_clean_pending_list(oid) FROM pg_class
        WHERE oid = CAST('search' AS regclass) AND pg_has_role(relowner, 'USAGE')
            AND (SELECT pg_try_advisory_xact_lock(hashtextextended('threadfold search', 0)))
    """)
)


def _build_chunk_query(condition: str) -> Statement:
    """Build a query for chunks that also checks the scope, because checksums can collide."""
    sql = f"""
        SELECT s.id, c.title, s.conversation_key, s.seq, s.chunk_index, s.chunk_count,
            m.role, s.created_at, coalesce(s.body, m.body)
        FROM search_chunks AS s CROSS JOIN messages AS m CROSS JOIN conversations AS c
        WHERE m.conversation_key = s.conversation_key AND m.seq = s.seq
            AND c.key = s.conversation_key AND c.purge_after IS NULL AND c.group_name = :group
            AND (CAST(:owner AS text) IS NULL OR c.owner = :owner)
            AND (CAST(:key AS bigint) IS NULL OR c.key = :key) AND {condition}
    """
    return Statement(
        text(f"{sql} IN (SELECT value FROM json_each(:numbers)) AND {_SQLITE_IS_ACTIVE}"),
        postgresql=text(f"{sql} = ANY(CAST(:numbers AS bigint[])) AND m.branch = 0"),
    )


_CHUNKS_BY_ID = _build_chunk_query("s.id")
_FIRST_CHUNKS = _build_chunk_query(
    "s.conversation_key = :message_key AND s.chunk_index = 0 AND s.seq"
)
_MESSAGE_CHUNKS = _build_chunk_query("s.conversation_key = :message_key AND s.seq")


def list_next_seqs(
    tx: Transaction, conversation_key: int, after: int, before: int, limit: int
) -> list[int]:
    """Return the next seqs to index, including inactive messages, which can become active again."""
    return tx.fetch_column(
        _NEXT_SEQS, key=conversation_key, after=after, before=before, limit=limit
    )


def get_last_id(tx: Transaction, partition: range) -> int:
    """Return the highest chunk id in `partition`, or its unused first id if it is empty."""
    return tx.fetch_value(_LAST_ID, first=partition.start, last=partition.stop) or partition.start


def insert_entries(
    tx: Transaction, conversation: Conversation, entries: Sequence[IndexEntry]
) -> None:
    partition = SearchScope.from_conversation(conversation).partition
    assert partition
    if tx.dialect == POSTGRESQL:
        tx.fetch_rows(_LOCK_PARTITION, first=partition.start)
    first, group_hash = get_last_id(tx, partition) + 1, hash_term(conversation.group_name)
    tx.execute_statement(
        _INSERT_ENTRIES,
        first=first,
        key=conversation.key,
        group_hash=group_hash,
        entries=to_json(entries),
    )


def merge_pending_entries(tx: Transaction) -> None:
    """Merge GIN's pending list into the main index, because every search scans the whole list.

    This function does not modify any table row.
    """
    if tx.dialect == POSTGRESQL:
        tx.fetch_rows(_MERGE_PENDING)


def delete_entries(tx: Transaction, message: Message) -> None:
    tx.delete_rows(search_chunks, conversation_key=message.conversation_key, seq=message.seq)


def delete_first_chunks(tx: Transaction, conversation_key: int, limit: int) -> int:
    """Delete up to `limit` search chunks of a conversation, and return the number deleted."""
    return tx.execute_statement(_DELETE_FIRST_CHUNKS, key=conversation_key, limit=limit)


def get_chunk_ids(tx: Transaction, conversation_key: int, seqs: Collection[int]) -> set[int]:
    return (
        set(tx.fetch_column(_CHUNK_IDS, key=conversation_key, seqs=list(seqs))) if seqs else set()
    )


def list_indexed_seqs(tx: Transaction, conversation_key: int, after: int) -> set[int]:
    return set(tx.fetch_column(_INDEXED_SEQS, key=conversation_key, after=after))


def list_inactive(tx: Transaction, scope: SearchScope) -> list[tuple[int, int, int | None]]:
    """Return (conversation key, seq, chunk id) for the messages on inactive branches in `scope`.

    The chunk id is None for a message that is not indexed yet.
    """
    statement = _INACTIVE_OF_OWNER if scope.key is None else _INACTIVE_OF_CONVERSATION
    return tx.fetch_rows(statement, **scope._asdict())


def find_split_messages(tx: Transaction, ids: Sequence[int]) -> dict[int, MessageAddress]:
    """Return the message of each chunk in `ids` whose message has several chunks."""
    return {
        id: MessageAddress(conversation_key, seq)
        for id, conversation_key, seq in tx.fetch_rows(_SPLIT_MESSAGES, ids=list(ids))
    }


def read_postings(
    tx: Transaction,
    scope: SearchScope,
    lookups: Sequence[Lookup],
    limit: int,
    last_id: int,
    excluded_ids: Collection[int],
) -> list[list[int]]:
    """Return the latest `limit` chunk ids for each lookup.

    In a partition, the ids are at most `last_id` and omit `excluded_ids`. In a group, the ids omit
    the chunks of inactive branches.
    """
    group_hash = hash_term(scope.group)
    or_operator, and_operator = (" | ", " & ") if tx.dialect == POSTGRESQL else (" OR ", " AND ")

    def build_any_term_query(terms: Iterable[str]) -> str:
        return f"({or_operator.join(f'{group_hash}{hash_term(term)}@' for term in terms)})"

    queries = [and_operator.join(map(build_any_term_query, lookup)) for lookup in lookups]
    if partition := scope.partition:
        result = tx.fetch_value(
            _POSTINGS_IN_PARTITION,
            lookups=queries,
            first=partition.start,
            last=last_id,
            excluded=list(excluded_ids),
            limit=limit,
        )
    else:
        result = tx.fetch_value(_POSTINGS_IN_GROUP, lookups=queries, limit=limit)
    return json.loads(result)


def read_chunks(tx: Transaction, scope: SearchScope, ids: Sequence[int]) -> list[Any]:
    """Return rows of a chunk's id, its conversation's title, and the chunk's fields."""
    return tx.fetch_rows(_CHUNKS_BY_ID, **scope._asdict(), numbers=list(ids)) if ids else []


def read_first_chunks(
    tx: Transaction, scope: SearchScope, addresses: Iterable[MessageAddress]
) -> list[Any]:
    """Return rows as `read_chunks` does, for the first chunk of each message in `addresses`."""
    seqs: dict[int, list[int]] = {}
    for key, seq in addresses:
        seqs.setdefault(key, []).append(seq)
    scope_values = scope._asdict()
    return [
        row
        for key in seqs
        for row in tx.fetch_rows(_FIRST_CHUNKS, **scope_values, message_key=key, numbers=seqs[key])
    ]


def read_message_chunks(tx: Transaction, scope: SearchScope, address: MessageAddress) -> list[Any]:
    """Return rows as `read_chunks` does, for all chunks of the message at `address`."""
    return tx.fetch_rows(
        _MESSAGE_CHUNKS,
        **scope._asdict(),
        message_key=address.conversation_key,
        numbers=[address.seq],
    )
