"""Recompute the message columns that are derived from a body, for rows of an earlier release.

The SQL uses the table and column names of revision 0002.
"""

import json

from sqlalchemy import Connection, Row, text

from ...core.drafts import derive_content
from ...core.prompt.fields import is_plain

_BATCH_SIZE = 100
_SELECT_BATCH = f"""
    SELECT conversation_key, seq, tokens, status, folded_by, branch, format, body FROM messages
    WHERE (conversation_key, seq) > (:key, :seq) AND summary_of = 0 AND {{condition}}
    ORDER BY conversation_key, seq LIMIT {_BATCH_SIZE}
"""
_UPDATE_MESSAGE = text("""
    UPDATE messages SET tokens = :tokens, plain = :plain, images = :images,
        encoded_call_ids = :encoded_call_ids, short_tokens = :short_tokens, short_body = :short_body
    WHERE conversation_key = :key AND seq = :seq
""")
_ADJUST_CONVERSATION_TOKENS = text(
    "UPDATE conversations SET active_tokens = active_tokens + :difference WHERE key = :key"
)
_ADD_METADATA_LENGTH = text("""
    UPDATE conversations SET longest_body = longest_body + coalesce((
        SELECT max(length(metadata)) FROM messages WHERE conversation_key = conversations.key
    ), 0)
""")
_ADJUST_ATTEMPT_TOKENS = text("""
    UPDATE runs SET tokens_before = tokens_before + :difference
    WHERE conversation_key = :key AND EXISTS (
        SELECT 1 FROM readings WHERE conversation_key = :key AND run = runs.number
            AND kind = 'MESSAGE' AND number = :seq
    )
""")


def describe_messages(connection: Connection) -> None:
    """Fill the derived columns that revision 0002 added."""
    is_sqlite = connection.dialect.name == "sqlite"
    byte_size = "length(CAST(body AS BLOB))" if is_sqlite else "octet_length(body)"
    connection.execute(text(f"UPDATE messages SET size = {byte_size}"))
    connection.execute(_ADD_METADATA_LENGTH)
    recompute_derived_columns(connection, "true")


def recompute_derived_columns(connection: Connection, condition: str) -> None:
    """Recompute the messages that satisfy the SQL `condition`, and adjust the token totals."""
    select_batch = text(_SELECT_BATCH.format(condition=condition))
    cursor = {"key": -(2**63), "seq": 0}
    while rows := connection.execute(select_batch, cursor).all():
        if updates := [update for row in rows if (update := _recompute_row(connection, row))]:
            connection.execute(_UPDATE_MESSAGE, updates)
        cursor = {"key": rows[-1].conversation_key, "seq": rows[-1].seq}


def _recompute_row(connection: Connection, row: Row) -> dict[str, object] | None:
    item = json.loads(row.body)
    if item.keys() == {"role", "content"} and isinstance(item["content"], str) and is_plain(item):
        return None
    content = derive_content(item, row.format)
    primary_key = {"key": row.conversation_key, "seq": row.seq}
    if difference := content.tokens - row.tokens:
        adjustment = primary_key | {"difference": difference}
        connection.execute(_ADJUST_ATTEMPT_TOKENS, adjustment)
        if row.status == "COMMITTED" and not (row.folded_by or row.branch):
            connection.execute(_ADJUST_CONVERSATION_TOKENS, adjustment)
    return primary_key | content._asdict()
