"""Queries for the fingerprints by which the chat endpoint finds the conversation of a history."""

from collections.abc import Iterable

from sqlalchemy import select

from ..core.records import Conversation, RequestFingerprint
from ..core.values import get_timestamp
from .sql import Statement, Transaction, bind_limit, bind_parameter, build_insert_if_absent
from .tables import VISIBLE, answer_fingerprints, conversations, request_fingerprints

_LAST_REQUEST = Statement(
    select(request_fingerprints).where(
        request_fingerprints.c.conversation_key == bind_parameter("key")
    )
)
_CANDIDATES = (
    select(request_fingerprints, conversations)
    .join_from(request_fingerprints, conversations)
    .where(VISIBLE)
)
_BY_REQUEST = Statement(
    _CANDIDATES.where(request_fingerprints.c.digest == bind_parameter("digest")).limit(bind_limit())
)
_BY_ANSWER = Statement(
    _CANDIDATES.join(answer_fingerprints)
    .where(answer_fingerprints.c.digest == bind_parameter("digest"))
    .order_by(answer_fingerprints.c.created_at.desc())
    .limit(bind_limit())
)
_ADD_ANSWER = build_insert_if_absent(answer_fingerprints)


def get_last_request(tx: Transaction, conversation_key: int) -> RequestFingerprint | None:
    row = tx.fetch_row(_LAST_REQUEST, key=conversation_key)
    return row and RequestFingerprint._make(row)


def find_by_request(
    tx: Transaction, digest: str, limit: int
) -> list[tuple[RequestFingerprint, Conversation]]:
    """Return the conversations whose last request has this fingerprint."""
    return _select_candidates(tx, _BY_REQUEST, digest, limit)


def find_by_answer(
    tx: Transaction, digest: str, limit: int
) -> list[tuple[RequestFingerprint, Conversation]]:
    """Return the conversations that generated an answer with this fingerprint, newest first."""
    return _select_candidates(tx, _BY_ANSWER, digest, limit)


def _select_candidates(
    tx: Transaction, statement: Statement, digest: str, limit: int
) -> list[tuple[RequestFingerprint, Conversation]]:
    rows, width = (
        tx.fetch_rows(statement, digest=digest, limit=limit),
        len(RequestFingerprint._fields),
    )
    return [
        (RequestFingerprint._make(row[:width]), Conversation._make(row[width:])) for row in rows
    ]


def set_last_request(tx: Transaction, fingerprint: RequestFingerprint) -> None:
    tx.delete_rows(request_fingerprints, conversation_key=fingerprint.conversation_key)
    tx.insert_rows(request_fingerprints, [fingerprint])


def add_answer_fingerprints(tx: Transaction, conversation_key: int, digests: Iterable[str]) -> None:
    for digest in digests:
        tx.execute_statement(
            _ADD_ANSWER,
            conversation_key=conversation_key,
            digest=digest,
            created_at=get_timestamp(),
        )
