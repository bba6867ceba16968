"""Removal of deleted data from SQLite's files.

`secure_delete` overwrites a deleted row, but not the row's copies in the WAL, in the unused space
of pages that SQLite has rebalanced, and in the segments of the FTS5 index. A truncating checkpoint
clears the WAL, `VACUUM` clears the unused space, and a segment merge clears the index.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import text

from ..core.errors import Unavailable
from ..core.values import get_timestamp
from .sql import Statement, Transaction
from .sqlite_connection import open_connection

# A truncating checkpoint blocks writes while it waits for reads, so it first waits only briefly.
_SHORT_BUSY_TIMEOUT_MS, _LONG_BUSY_TIMEOUT_MS = 50, 3000
_LONG_BUSY_TIMEOUT_AFTER_SECONDS = 15
_CHECKPOINT_TIMEOUT_SECONDS = 60
_CHECKPOINT_RETRY_SECONDS = 0.05
_INSTRUCTIONS_PER_ABORT_CHECK = 20_000

_RECORD_DELETION = Statement(
    text("""
        INSERT INTO pending_vacuum VALUES (1, :time, :time)
        ON CONFLICT (id) DO UPDATE SET last_deleted_at = max(:time, last_deleted_at + 1)
    """)
)
_PENDING_SQL = "SELECT first_deleted_at, last_deleted_at FROM pending_vacuum"
_PENDING = Statement(text(_PENDING_SQL))
_USED_BYTES = Statement(
    text("""
        SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """)
)
_SEARCH_INDEXES = "SELECT name, sql FROM sqlite_master WHERE sql LIKE '%USING fts5%'"


class PendingVacuum(NamedTuple):
    """The times of the deletions since the last `VACUUM`, in microseconds since 1970."""

    first_deleted_at: int
    last_deleted_at: int


def record_deletion(tx: Transaction) -> None:
    tx.execute_statement(_RECORD_DELETION, time=get_timestamp())


def get_pending_vacuum(tx: Transaction) -> PendingVacuum | None:
    row = tx.fetch_row(_PENDING)
    return row and PendingVacuum(*row)


def get_used_bytes(tx: Transaction) -> int:
    """Return the size of the file without its free pages, which is what `VACUUM` copies."""
    return tx.fetch_value(_USED_BYTES)


def merge_search_indexes(connection: sqlite3.Connection) -> None:
    """Rewrite each FTS5 index as one segment, without the terms and page keys of deleted rows."""
    for index, definition in connection.execute(_SEARCH_INDEXES).fetchall():
        column = connection.execute(f"PRAGMA table_info({index})").fetchall()[0][1]
        # `optimize` skips an index of one segment, in which an earlier release's `secure-delete`
        # left prefixes of deleted terms as page keys. A temporary row adds a second segment.
        statements = [
            f"INSERT INTO {index} (rowid, {column}) VALUES (-1, '0')",
            f"INSERT INTO {index} ({index}) VALUES ('optimize')",
            f"INSERT INTO {index} ({index}, rowid, {column}) VALUES ('delete', -1, '0')"
            if "content=''" in definition
            else f"DELETE FROM {index} WHERE rowid = -1",
        ]
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for statement in statements:
                connection.execute(statement)


def vacuum_database(path: Path, should_abort: Callable[[], bool] = lambda: False) -> None:
    """Rebuild the file in one transaction, and clear the pending vacuum. This blocks other writes.

    The old pages stay in the file until `truncate_wal` has run.
    """
    with _open_for_maintenance(path, "VACUUM") as connection:
        started_at = get_timestamp()
        pending = connection.execute(_PENDING_SQL).fetchall()
        connection.set_progress_handler(should_abort, _INSTRUCTIONS_PER_ABORT_CHECK)
        # Before SQLite 3.42, forcing a merge repeatedly can corrupt the index.
        if sqlite3.sqlite_version_info >= (3, 42):
            merge_search_indexes(connection)
        connection.execute("VACUUM")
        connection.set_progress_handler(None, 0)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if connection.execute(_PENDING_SQL).fetchall() == pending:
                connection.execute("DELETE FROM pending_vacuum")
            else:
                # A deletion ran concurrently. It needs another vacuum, with a deadline of its own.
                connection.execute("UPDATE pending_vacuum SET first_deleted_at = ?", [started_at])


def truncate_wal(path: Path, should_abort: Callable[[], bool] = lambda: False) -> None:
    """Checkpoint and truncate the WAL, after older read transactions have ended."""
    started_at = time.monotonic()
    with _open_for_maintenance(path, "The checkpoint") as connection:
        target_frame = None
        while (elapsed := time.monotonic() - started_at) < _CHECKPOINT_TIMEOUT_SECONDS:
            # A passive checkpoint blocks no write, so it does the waiting for a long read.
            is_busy, frame_count, copied_count = _run_checkpoint(connection, "PASSIVE")
            if not is_busy:
                target_frame = frame_count if target_frame is None else target_frame
                # The WAL restarts with fewer frames only after all of them have been copied.
                if copied_count >= target_frame or frame_count < target_frame:
                    is_late = elapsed > _LONG_BUSY_TIMEOUT_AFTER_SECONDS
                    timeout = _LONG_BUSY_TIMEOUT_MS if is_late else _SHORT_BUSY_TIMEOUT_MS
                    connection.execute(f"PRAGMA busy_timeout={timeout}")
                    if not _run_checkpoint(connection, "TRUNCATE")[0]:
                        return
                    target_frame = None
            if should_abort():
                break
            time.sleep(_CHECKPOINT_RETRY_SECONDS)
    raise Unavailable(
        f"Deleted text may still be in {path.name}, because a long transaction, such as a backup, "
        "blocks the checkpoint."
    )


def _run_checkpoint(connection: sqlite3.Connection, mode: str) -> tuple[int, int, int]:
    return connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()


@contextmanager
def _open_for_maintenance(path: Path, operation: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(open_connection(path)) as connection:
            yield connection
    except sqlite3.Error as error:
        message = f"{operation} of {path.name} did not finish: {error}. No data was lost."
        if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            message += (
                " Free disk space of the file's size is needed both beside it and in the "
                "temporary directory (SQLITE_TMPDIR)."
            )
        raise Unavailable(message) from None
