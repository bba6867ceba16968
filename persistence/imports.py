"""Rows of `import_segments`, and finding the conversations that an export was imported into."""

from sqlalchemy import select

from ..core.records.imports import ImportSegment
from .sql import Statement, Transaction, bind_limit, bind_parameter
from .tables import FIRST_SEGMENT, import_segments

_segment = import_segments.c
_KEYS = Statement(
    select(_segment.conversation_key)
    .where(
        FIRST_SEGMENT,
        _segment.source_digest == bind_parameter("digest"),
        _segment.imported_at < bind_parameter("before"),
    )
    .order_by(_segment.imported_at.desc())
    .limit(bind_limit())
)
_SEGMENTS = Statement(
    select(import_segments)
    .where(
        _segment.conversation_key == bind_parameter("key"),
        _segment.number >= bind_parameter("start"),
    )
    .order_by(_segment.number)
)


def find_conversation_keys(tx: Transaction, digest: str, before: int, limit: int) -> list[int]:
    """Return up to `limit` conversations first imported before `before`, newest first."""
    return tx.fetch_column(_KEYS, digest=digest, before=before, limit=limit)


def get_segments(tx: Transaction, conversation_key: int, start: int = 0) -> list[ImportSegment]:
    return list(
        map(ImportSegment._make, tx.fetch_rows(_SEGMENTS, key=conversation_key, start=start))
    )


def add_segment(tx: Transaction, segment: ImportSegment) -> None:
    tx.insert_rows(import_segments, [segment])


def remove_segments(tx: Transaction, conversation_key: int) -> None:
    tx.delete_rows(import_segments, conversation_key=conversation_key)
