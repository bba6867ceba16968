"""Give tables and columns their standard names, and add the tables of release 0.3."""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, PrimaryKeyConstraint, Text, text

# Alembic loads this file by its path, outside the package.
from threadfold.persistence.migrations.backfill import recompute_derived_columns  # pyright: ignore

revision = "0003"
down_revision = "0002"

_RENAMED_TABLES = {
    "marks": "request_fingerprints",
    "parts": "summary_chunks",
    "readings": "compaction_inputs",
    "receipts": "idempotency_keys",
    "runs": "compaction_attempts",
    "sections": "search_chunks",
}
_RENAMED_COLUMNS = {
    "conversations": {
        "auto_held": "auto_compaction_paused",
        "longest_body": "max_row_length",
        "unindexed": "pending_index_work",
    },
    "compactions": {"run": "attempt", "fallback_run": "fallback_attempt"},
    "compaction_attempts": {
        "ceiling": "max_summary_tokens",
        "floor": "min_summary_tokens",
        "place": "position",
    },
    "compaction_inputs": {"run": "attempt"},
    "request_fingerprints": {
        "length": "message_count",
        "last_seq": "reply_seq",
        "instructed": "has_system_prompt",
    },
    "search_chunks": {"realm": "group_hash", "part": "chunk_index", "parts": "chunk_count"},
}
# The old name, the new name, and the definition from which SQLite must build the index again.
_RENAMED_INDEXES = [
    ("marks_by_digest", "requests_by_digest", "request_fingerprints (digest, conversation_key)"),
    (
        "runs_of_compaction",
        "attempts_of_compaction",
        "compaction_attempts (conversation_key, compaction)",
    ),
    (
        "sections_of_message",
        "search_chunks_of_message",
        "search_chunks (conversation_key, seq, chunk_index)",
    ),
    (
        "messages_set_aside",
        "messages_inactive",
        "messages (conversation_key, branch, seq) WHERE branch != 0",
    ),
]


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    # Signatures no longer count as tokens, and more forms of signed reasoning are recognized.
    recompute_derived_columns(op.get_bind(), "role = 'assistant'")
    _apply_standard_names(is_sqlite)
    _add_import_segments()
    _add_answer_fingerprints()
    _add_explicit_settings()
    op.add_column("compactions", Column("restore_after", BigInteger))
    op.add_column("compaction_attempts", Column("manual_spans", Text))
    op.add_column(
        "compaction_attempts",
        Column("available_tokens", BigInteger, nullable=False, server_default=text("0")),
    )
    if is_sqlite:
        _add_pending_vacuum()
        _disable_index_secure_delete()


def _apply_standard_names(is_sqlite: bool) -> None:
    for old_name, new_name in _RENAMED_TABLES.items():
        op.rename_table(old_name, new_name)
        if not is_sqlite:
            op.execute(f"ALTER INDEX {old_name}_pkey RENAME TO {new_name}_pkey")
    for table, columns in _RENAMED_COLUMNS.items():
        for old_name, new_name in columns.items():
            op.execute(f'ALTER TABLE {table} RENAME COLUMN "{old_name}" TO "{new_name}"')
    for old_name, new_name, definition in _RENAMED_INDEXES:
        if is_sqlite:
            op.drop_index(old_name)
            op.execute(f"CREATE INDEX {new_name} ON {definition}")
        else:
            op.execute(f"ALTER INDEX {old_name} RENAME TO {new_name}")


def _define_conversation_key() -> Column[int]:
    foreign_key = ForeignKey("conversations.key", ondelete="CASCADE")
    return Column("conversation_key", BigInteger, foreign_key, nullable=False)


def _add_import_segments() -> None:
    op.create_table(
        "import_segments",
        _define_conversation_key(),
        Column("number", BigInteger, nullable=False),
        Column("source_digest", Text, nullable=False),
        Column("imported_at", BigInteger, nullable=False),
        Column("source_updated_at", BigInteger, nullable=False),
        Column("encoded_seqs", Text),
        PrimaryKeyConstraint("conversation_key", "number"),
    )
    op.execute(
        "CREATE INDEX import_segments_source ON import_segments (source_digest, imported_at) "
        "WHERE number = 0"
    )
    # The source id of an earlier import is unknown, so it is looked up by its creation time.
    op.execute(
        "INSERT INTO import_segments "
        "SELECT key, 0, group_name || ':' || CAST(created_at AS TEXT), 0, 0, NULL "
        "FROM conversations WHERE fingerprint IS NOT NULL"
    )


def _add_answer_fingerprints() -> None:
    op.create_table(
        "answer_fingerprints",
        _define_conversation_key(),
        Column("digest", Text, nullable=False),
        Column("created_at", BigInteger, nullable=False),
        PrimaryKeyConstraint("conversation_key", "digest"),
    )
    op.create_index("answers_by_digest", "answer_fingerprints", ["digest", "created_at"])
    # Release 0.2.0 replaced a request's digest with that of its answer.
    op.execute("""
        INSERT INTO answer_fingerprints
        SELECT conversation_key, digest, updated_at
        FROM request_fingerprints JOIN conversations ON key = conversation_key
    """)


def _add_explicit_settings() -> None:
    """Mark a setting as explicit if it differs from what release 0.2.0 chose.

    The chat endpoint chose auto-compaction and a FULL window, so FULL without auto-compaction is a
    caller's change in its conversations.
    """
    op.add_column(
        "conversations", Column("explicit_settings", Text, nullable=False, server_default="")
    )
    is_chat = "key IN (SELECT conversation_key FROM request_fingerprints)"
    op.execute(f"""
        UPDATE conversations SET explicit_settings = trim(
            CASE WHEN auto_threshold IS NULL AND window_size = 'FULL' AND {is_chat}
                   OR auto_threshold IS NOT NULL AND NOT (
                       {is_chat} AND auto_threshold = 0.75 AND auto_size = 'MEDIUM'
                       AND auto_keep_recent IN (4, 10))
                 THEN 'auto_compaction ' ELSE '' END ||
            CASE WHEN window_size = CASE WHEN auto_threshold IS NULL THEN 'MEDIUM' ELSE 'FULL' END
                 THEN '' ELSE 'window_size' END
        )
    """)


def _add_pending_vacuum() -> None:
    op.execute(
        "CREATE TABLE pending_vacuum (id INTEGER PRIMARY KEY CHECK (id = 1), "
        "first_deleted_at BIGINT NOT NULL, last_deleted_at BIGINT NOT NULL)"
    )
    # An earlier release kept no such record, and may have been stopped just after a deletion.
    op.execute(
        "INSERT INTO pending_vacuum SELECT 1, time, time "
        "FROM (SELECT strftime('%s', 'now') * 1000000 AS time) "
        "WHERE EXISTS (SELECT 1 FROM groups) OR EXISTS (SELECT 1 FROM conversations)"
    )


def _disable_index_secure_delete() -> None:
    """Turn off FTS5's `secure-delete`, which rewrites an index page for every deleted term.

    The merge that precedes each `VACUUM` removes those terms instead.
    """
    if op.get_bind().scalar(text("SELECT v FROM search_config WHERE k = 'secure-delete'")):
        op.execute("INSERT INTO search (search, rank) VALUES ('secure-delete', 0)")
