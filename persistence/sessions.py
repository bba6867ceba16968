"""Queries on browser sessions."""

from typing import NamedTuple

from sqlalchemy import exists, select

from ..core.values import get_timestamp
from .sql import Statement, Transaction, bind_parameter
from .tables import api_keys, sessions

_session = sessions.c

_API_KEY_IS_VALID = _session.key_digest.is_(None) | exists().where(
    api_keys.c.digest == _session.key_digest
)
_FIND = Statement(
    select(sessions).where(_session.digest == bind_parameter("digest"), _API_KEY_IS_VALID)
)
_DELETE_EXPIRED = Statement(sessions.delete().where(_session.expires_at < bind_parameter("now")))


class Session(NamedTuple):
    digest: str
    group_name: str
    # A session starts from a user JWT or an API key. Revoking the API key ends the session.
    subject: str | None
    key_digest: str | None
    expires_at: int


def insert_session(tx: Transaction, session: Session, replaced_digest: str | None) -> None:
    if replaced_digest:
        delete_session(tx, replaced_digest)
    tx.execute_statement(_DELETE_EXPIRED, now=get_timestamp())
    tx.insert_rows(sessions, [session])


def find_session(tx: Transaction, digest: str) -> Session | None:
    row = tx.fetch_row(_FIND, digest=digest)
    return row and Session._make(row)


def delete_session(tx: Transaction, digest: str) -> None:
    tx.delete_rows(sessions, digest=digest)
