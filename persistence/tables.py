"""The table definitions. Times are microseconds since 1970 and JSON is text, on every database.

The full-text index differs by database, so a migration creates the index, and search.py documents
it.
"""

from typing import Any, get_args, get_type_hints

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    true,
)

from ..core import records
from ..core.records.imports import ImportSegment
from ..core.search.chunks import IndexEntry
from .sql import inline_constant

metadata = MetaData()

_TYPES = {int: BigInteger, str: Text, bool: Boolean, float: Double}


def _define_table(name: str, fields: dict[str, Any], *primary_key: str) -> Table:
    """Define a table with a column for each annotation in `fields`."""
    columns = []
    for field, annotation in fields.items():
        python_type, *optional_types = get_args(annotation) or [annotation]
        is_child = field == "conversation_key"
        foreign_keys = [ForeignKey("conversations.key", ondelete="CASCADE")] if is_child else []
        columns.append(
            Column(
                field,
                _TYPES[python_type],
                *foreign_keys,
                nullable=bool(optional_types),
                autoincrement=False,
            )
        )
    return Table(name, metadata, *columns, PrimaryKeyConstraint(*primary_key))


def _define_partial_index(
    name: str, where: ColumnElement[bool], *columns: Any, unique: bool = False
) -> None:
    Index(name, *columns, sqlite_where=where, postgresql_where=where, unique=unique)


groups = _define_table("groups", {"name": str, "created_at": int}, "name")
api_keys = _define_table(
    "api_keys",
    {"digest": str, "id": str, "group_name": str, "created_at": int, "expires_at": int | None},
    "digest",
)
sessions = _define_table(
    "sessions",
    {
        "digest": str,
        "group_name": str,
        "subject": str | None,
        "key_digest": str | None,
        "expires_at": int,
    },
    "digest",
)
Index("sessions_expiry", sessions.c.expires_at)
credentials = _define_table(
    "credentials", {"group_name": str, "kind": str, "secret": str}, "group_name", "kind"
)
replicas = _define_table("replicas", {"id": str, "seen_at": int}, "id")

conversations = _define_table("conversations", get_type_hints(records.Conversation), "key")
messages = _define_table("messages", get_type_hints(records.Message), "conversation_key", "seq")
branches = _define_table("branches", get_type_hints(records.Branch), "conversation_key", "number")
request_fingerprints = _define_table(
    "request_fingerprints", get_type_hints(records.RequestFingerprint), "conversation_key"
)
answer_fingerprints = _define_table(
    "answer_fingerprints",
    {"conversation_key": int, "digest": str, "created_at": int},
    *("conversation_key", "digest"),
)
blocks = _define_table("blocks", get_type_hints(records.Block), "conversation_key", "number")
compactions = _define_table(
    "compactions", get_type_hints(records.CompactionState), "conversation_key", "number"
)
compaction_attempts = _define_table(
    "compaction_attempts", get_type_hints(records.Attempt), "conversation_key", "number"
)
# The inputs of each compaction attempt. `kind` is an `InputKind`.
compaction_inputs = _define_table(
    "compaction_inputs",
    {"conversation_key": int, "attempt": int, "kind": str, "number": int},
    *("conversation_key", "attempt", "kind", "number"),
)
# The indexed form of each message: an `IndexEntry`, with the checksum of its group's name.
search_chunks = _define_table(
    "search_chunks",
    {
        "id": int,
        "conversation_key": int,
        "created_at": int,
        "group_hash": str,
        **get_type_hints(IndexEntry),
    },
    "id",
)
# SQLite uses a primary key as the rowid only if its type is INTEGER.
search_chunks.c.id.type = BigInteger().with_variant(Integer, "sqlite")
# The completed chunks of a model's summary, which a retry reuses instead of paying for again.
summary_chunks = _define_table(
    "summary_chunks",
    {"conversation_key": int, "compaction": int, "digest": str, "usage": str, "text": str},
    *("conversation_key", "compaction", "digest"),
)
open_calls = _define_table(
    "open_calls",
    {"conversation_key": int, "digest": str, "seq": int},
    "conversation_key",
    "digest",
    "seq",
)
idempotency_keys = _define_table(
    "idempotency_keys",
    {
        "conversation_key": int,
        "idempotency_key": str,
        "digest": str,
        "first_seq": int,
        "last_seq": int,
    },
    *("conversation_key", "idempotency_key"),
)
events = _define_table(
    "events", {"conversation_key": int, "number": int, "detail": str}, "conversation_key", "number"
)
import_segments = _define_table(
    "import_segments", get_type_hints(ImportSegment), "conversation_key", "number"
)
FIRST_SEGMENT = import_segments.c.number == inline_constant(0)
_define_partial_index(
    "import_segments_source",
    FIRST_SEGMENT,
    *(import_segments.c.source_digest, import_segments.c.imported_at),
)

_conversation, _message = conversations.c, messages.c
VISIBLE = _conversation.purge_after.is_(None)
Index(
    "conversations_recent",
    _conversation.group_name,
    _conversation.purge_after,
    _conversation.updated_at,
    _conversation.key,
)
_define_partial_index(
    "conversations_owned",
    _conversation.owner.is_not(None),
    *(
        _conversation.group_name,
        _conversation.owner,
        _conversation.purge_after,
        _conversation.updated_at,
        _conversation.key,
    ),
)
_define_partial_index(
    "conversations_hidden", _conversation.purge_after.is_not(None), _conversation.purge_after
)
_define_partial_index(
    "conversations_imported",
    _conversation.fingerprint.is_not(None),
    _conversation.group_name,
    _conversation.fingerprint,
    unique=True,
)
_define_partial_index(
    "conversations_external",
    _conversation.external_id.is_not(None),
    _conversation.group_name,
    _conversation.external_id,
    _conversation.owner,
    unique=True,
)
# A unique index treats NULL owners as distinct, so those rows need a separate index.
_define_partial_index(
    "conversations_external_unowned",
    _conversation.external_id.is_not(None) & _conversation.owner.is_(None),
    _conversation.group_name,
    _conversation.external_id,
    unique=True,
)
_define_partial_index(
    "conversations_replying",
    _conversation.reply_seq.is_not(None),
    _conversation.group_name,
    _conversation.reply_seq,
)
UNINDEXED = _conversation.pending_index_work > inline_constant(0)
_define_partial_index(
    "conversations_unindexed",
    UNINDEXED,
    _conversation.group_name,
    _conversation.owner,
    _conversation.key,
)
Index(
    "search_chunks_of_message",
    search_chunks.c.conversation_key,
    search_chunks.c.seq,
    search_chunks.c.chunk_index,
)

# Each filter is also a column of its index. Otherwise SQLite may take the primary key instead,
# and read the whole conversation.
ALWAYS_SENT = _message.always_sent == true()
FROM_USER = _message.role == inline_constant("user")
# With `> 0`, SQLite would use a range scan over every exchange.
IN_EXCHANGE = _message.exchange != inline_constant(0)
ON_INACTIVE_BRANCH = _message.branch != inline_constant(0)
FAILED_REPLY = _message.status == inline_constant(records.MessageStatus.FAILED)
RUNNING = compactions.c.status == inline_constant(records.CompactionStatus.RUNNING)

Index(
    "messages_folded", _message.conversation_key, _message.folded_by, _message.branch, _message.seq
)
_define_partial_index(
    "messages_inactive",
    ON_INACTIVE_BRANCH,
    _message.conversation_key,
    _message.branch,
    _message.seq,
)
_define_partial_index(
    "messages_always_sent",
    ALWAYS_SENT,
    _message.conversation_key,
    _message.always_sent,
    _message.seq,
)
_define_partial_index(
    "messages_from_user", FROM_USER, _message.conversation_key, _message.role, _message.seq
)
_define_partial_index(
    "messages_in_exchange", IN_EXCHANGE, _message.conversation_key, _message.exchange, _message.seq
)
_define_partial_index(
    "messages_failed", FAILED_REPLY, _message.conversation_key, _message.status, _message.seq
)
_define_partial_index(
    "compactions_running", RUNNING, compactions.c.status, compactions.c.conversation_key
)
Index(
    "attempts_of_compaction",
    compaction_attempts.c.conversation_key,
    compaction_attempts.c.compaction,
)
Index("requests_by_digest", request_fingerprints.c.digest, request_fingerprints.c.conversation_key)
Index("branches_after", branches.c.conversation_key, branches.c.after_seq, branches.c.number)
Index("answers_by_digest", answer_fingerprints.c.digest, answer_fingerprints.c.created_at)
