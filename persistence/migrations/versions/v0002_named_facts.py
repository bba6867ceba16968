"""Every packed fact gets a column and a plain name, and the tables grow for release 0.2."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Integer,
    PrimaryKeyConstraint,
    Text,
    text,
)

# Alembic loads this file by its path, outside the package.
from threadfold.persistence.migrations.backfill import describe_messages  # pyright: ignore

revision = "0002"
down_revision = "0001"

_CHILDREN = "messages blocks compactions runs parts open_calls receipts events"
_RENAMED = [
    ("conversations", "folded_title", "search_title"),
    ("conversations", "live_count", "active_count"),
    ("conversations", "live_tokens", "active_tokens"),
    ("messages", "anchored", "always_sent"),
    ("messages", "reply", "encoded_reply"),
    *((table, "key", "conversation_key") for table in _CHILDREN.split()),
]
_STEP = 2**16

# Each of a section's terms, between its realm and the upper bits of its id.
_TERMS = "{row}realm || replace({row}terms, ' ', {bits} || ' ' || {row}realm) || {bits}"
_NEW, _OLD = (
    _TERMS.format(row=row, bits=f"printf('%x', {row}id >> 28)") for row in ("new.", "old.")
)
_FTS5 = [
    "CREATE VIRTUAL TABLE search "
    "USING fts5(terms, content='', tokenize=ascii, detail=none, columnsize=0)",
    "CREATE TRIGGER search_add AFTER INSERT ON sections BEGIN "
    f"INSERT INTO search (rowid, terms) VALUES (new.id, {_NEW}); END",
    "CREATE TRIGGER search_remove AFTER DELETE ON sections BEGIN "
    f"INSERT INTO search (search, rowid, terms) VALUES ('delete', old.id, {_OLD}); END",
]
_GIN = [
    "DROP FUNCTION keyed_terms",
    # In PL/pgSQL, which is not inlined, so that its cost keeps the planner from scanning the table.
    "CREATE FUNCTION search_terms(id bigint, realm text, terms text) RETURNS tsvector "
    "IMMUTABLE LANGUAGE plpgsql COST 10000 AS $$ BEGIN RETURN array_to_tsvector(string_to_array("
    f"{_TERMS.format(row='', bits='to_hex(id >> 13)')}, ' ')); END $$",
    "CREATE INDEX search ON sections USING gin (search_terms(id, realm, terms)) "
    "WITH (gin_pending_list_limit = 1024)",
]


def upgrade() -> None:
    _rename_columns()
    _name_hidden_conversations()
    _unpack_sources()
    _add_sessions()
    _add_external_ids()
    _add_branches()
    _add_marks()
    _index_by_section()
    _describe_messages()
    _add("conversations", "recall_scope", Text, "'CONVERSATION'")
    _add("conversations", "title_seq", BigInteger)
    op.execute("UPDATE conversations SET title_seq = 0 WHERE title = 'New conversation'")
    _add("runs", "warnings", Text, "'[]'")
    _move_keep_recent()
    _add("runs", "edited", Boolean, "false")
    # Events are kept only for subscribers that are connected.
    op.execute("DELETE FROM events")
    op.execute("ALTER TABLE events DROP COLUMN kind")


def _add(table: str, name: str, kind: type, default: str | None = None) -> None:
    """With no default, the column takes nulls. No row is rewritten, on either database."""
    filled = None if default is None else text(default)
    op.add_column(table, Column(name, kind, nullable=default is None, server_default=filled))


def _index(name: str, table: str, columns: str, where: str = "", unique: bool = False) -> None:
    only = {"sqlite_where": text(where), "postgresql_where": text(where)} if where else {}
    op.create_index(name, table, columns.split(), unique=unique, **only)  # pyright: ignore[reportArgumentType]


def _conversation_key() -> Column[int]:
    owner = ForeignKey("conversations.key", ondelete="CASCADE")
    return Column("conversation_key", BigInteger, owner, nullable=False)


def _describe_messages() -> None:
    # Thinking is bound to the prompt that it followed, and prompts are now mended.
    op.execute("""
        UPDATE conversations SET rewritten_seq = last_seq
        WHERE key IN (SELECT conversation_key FROM messages WHERE signed)
    """)
    op.execute("ALTER TABLE messages DROP COLUMN signed")
    _add("messages", "format", Text, "'CHAT'")
    _add("messages", "continues", Boolean, "false")
    _add("messages", "plain", Boolean, "true")
    _add("messages", "size", BigInteger, "0")
    _add("messages", "images", BigInteger, "0")
    _add("messages", "encoded_call_ids", Text)
    _add("messages", "short_tokens", BigInteger, "0")
    _add("messages", "short_body", Text)
    describe_messages(op.get_bind())


def _add_sessions() -> None:
    op.create_table(
        "sessions",
        Column("digest", Text, nullable=False),
        Column("group_name", Text, nullable=False),
        Column("subject", Text),
        Column("key_digest", Text),
        Column("expires_at", BigInteger, nullable=False),
        PrimaryKeyConstraint("digest"),
    )
    _index("sessions_expiry", "sessions", "expires_at")


def _rename_columns() -> None:
    for table, old, new in _RENAMED:
        op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    true = "1" if op.get_bind().dialect.name == "sqlite" else "true"
    op.drop_index("messages_anchored")
    _index(
        "messages_always_sent",
        "messages",
        "conversation_key always_sent seq",
        f"always_sent = {true}",
    )


def _name_hidden_conversations() -> None:
    """An empty group's name meant a deletion, or an import, that had not ended."""
    _add("conversations", "purge_after", BigInteger)
    op.execute("UPDATE conversations SET purge_after = 0 WHERE group_name = ''")
    op.drop_index("conversations_recent")
    op.drop_index("conversations_owned")
    _index("conversations_recent", "conversations", "group_name purge_after updated_at key")
    _index(
        *("conversations_owned", "conversations", "group_name owner purge_after updated_at key"),
        "owner IS NOT NULL",
    )
    _index("conversations_hidden", "conversations", "purge_after", "purge_after IS NOT NULL")


def _unpack_sources() -> None:
    """An item was a message's seq, a pin's seq less one, or a block's or a run's negated number."""
    op.create_table(
        "readings",
        _conversation_key(),
        Column("run", BigInteger, nullable=False),
        Column("kind", Text, nullable=False),
        Column("number", BigInteger, nullable=False),
        PrimaryKeyConstraint("conversation_key", "run", "kind", "number"),
    )
    is_pin = f"item > 0 AND (item + 1) / {_STEP} * {_STEP} = item + 1"
    op.execute(f"""
        INSERT INTO readings SELECT key, run,
            CASE WHEN {is_pin} THEN 'PIN'
                WHEN item > 0 THEN 'MESSAGE'
                WHEN EXISTS (
                    SELECT 1 FROM runs WHERE conversation_key = sources.key AND number = -item
                ) THEN 'RUN'
                ELSE 'BLOCK' END,
            CASE WHEN {is_pin} THEN item + 1 ELSE abs(item) END
        FROM sources
    """)
    op.drop_table("sources")


def _move_keep_recent() -> None:
    """Each run may now keep another number of messages."""
    _add("runs", "keep_recent", BigInteger, "0")
    op.execute("""
        UPDATE runs SET keep_recent = coalesce((
            SELECT keep_recent FROM compactions
            WHERE conversation_key = runs.conversation_key AND number = runs.compaction
        ), 0)
    """)
    op.execute("ALTER TABLE compactions DROP COLUMN keep_recent")


def _add_external_ids() -> None:
    _add("conversations", "external_id", Text)
    for name, columns, where in [
        ("conversations_external", "group_name external_id owner", ""),
        ("conversations_external_unowned", "group_name external_id", " AND owner IS NULL"),
    ]:
        _index(name, "conversations", columns, f"external_id IS NOT NULL{where}", unique=True)


def _add_marks() -> None:
    op.create_table(
        "marks",
        _conversation_key(),
        Column("digest", Text, nullable=False),
        *(Column(name, BigInteger, nullable=False) for name in ("length", "last_seq")),
        *(
            Column(name, Boolean, nullable=False)
            for name in ("instructed", "offered_tools", "streamed")
        ),
        PrimaryKeyConstraint("conversation_key"),
    )
    _index("marks_by_digest", "marks", "digest conversation_key")


def _add_branches() -> None:
    op.create_table(
        "branches",
        _conversation_key(),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("number", "after_seq", "created_at")
        ),
        PrimaryKeyConstraint("conversation_key", "number"),
    )
    _index("branches_after", "branches", "conversation_key after_seq number")
    _add("messages", "branch", BigInteger, "0")
    op.drop_index("messages_folded")
    _index("messages_folded", "messages", "conversation_key folded_by branch seq")
    _index("messages_set_aside", "messages", "conversation_key branch seq", "branch != 0")


def _index_by_section() -> None:
    """The index starts again: a server fills it in the background, or when it is searched."""
    sqlite = op.get_bind().dialect.name == "sqlite"
    if sqlite:
        # Or its words would stay in free pages, after their messages were deleted.
        op.execute("PRAGMA secure_delete=ON")
    op.execute("DROP TABLE search")
    op.execute(f"UPDATE conversations SET indexed_seq = 0, unindexed = {2**40} WHERE last_seq > 0")
    _index("conversations_unindexed", "conversations", "group_name owner key", "unindexed > 0")
    op.create_table(
        "sections",
        # Only an INTEGER is SQLite's own row id.
        Column("id", Integer if sqlite else BigInteger, primary_key=True, autoincrement=False),
        _conversation_key(),
        Column("created_at", BigInteger, nullable=False),
        Column("realm", Text, nullable=False),
        *(Column(name, BigInteger, nullable=False) for name in ("seq", "part", "parts")),
        Column("terms", Text, nullable=False),
        Column("body", Text),
    )
    _index("sections_of_message", "sections", "conversation_key seq part")
    for statement in _FTS5 if sqlite else _GIN:
        op.execute(statement)
