"""Detecting that a database which rejected a write accepts writes again."""

import secrets

from .database import Database
from .sql import Transaction
from .tables import sessions

# A small write can succeed on a full disk, because it fits in pages that are already allocated.
_PROBE_BYTES = 8 * 2**20


async def probe_storage(database: Database) -> None:
    """Set `database.is_writable` if a large test write succeeds, or else raise `Unavailable`."""
    if not database.is_writable:
        await database.write(_write_probe_row)
        database.is_writable = True


def _write_probe_row(tx: Transaction) -> None:
    """Insert and delete an expired session, which is never visible to other transactions."""
    # Random, because PostgreSQL compresses large values.
    digest, padding = secrets.token_hex(), secrets.token_hex(_PROBE_BYTES // 2)
    tx.insert_rows(sessions, [(digest, "", padding, None, 0)])
    tx.delete_rows(sessions, digest=digest)
