"""Whole-database copies: a backup of SQLite, and the move from SQLite to PostgreSQL."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, Connection, Table, func, select

from ..core.errors import Conflict, Unavailable
from .migrations import migrate_database, open_transaction, redact_url
from .sqlite import create_private_file
from .sqlite_connection import open_connection
from .tables import conversations, groups, metadata
from .vacuum import merge_search_indexes

_COPY_BATCH_SIZE = 500


@contextmanager
def create_file_atomically(destination: Path) -> Iterator[Path]:
    """Yield a private temporary file, which is atomically renamed to `destination` on success."""
    if destination.exists():
        raise Conflict(f"{destination} already exists. Choose another name, or remove it first.")
    destination.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished-", dir=destination.parent) as directory:
        create_private_file(temporary_path := Path(directory, "copy"))
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())
        temporary_path.rename(destination)


def back_up_database(database: Path, destination: Path) -> None:
    """Copy a consistent snapshot of `database` to `destination`, without blocking writes."""
    with create_file_atomically(destination) as temporary_path:
        create_private_file(snapshot := temporary_path.with_name("snapshot"))
        try:
            with closing(open_connection(database)) as connection:
                connection.execute("VACUUM INTO ?", [str(snapshot.resolve())])
            with closing(open_connection(snapshot)) as connection:
                _purge_hidden_conversations(connection)
                # The second copy omits what those deletions left in the snapshot's pages.
                connection.execute("VACUUM INTO ?", [str(temporary_path.resolve())])
        except sqlite3.Error as error:
            raise Unavailable(f"The backup of {database} failed: {error}.") from None


def _purge_hidden_conversations(connection: sqlite3.Connection) -> None:
    """Complete the pending deletions in a snapshot, which may have any release's schema."""
    find_purge_column = (
        "SELECT 1 FROM pragma_table_info('conversations') WHERE name = 'purge_after'"
    )
    connection.execute("PRAGMA journal_mode=OFF")
    if connection.execute(find_purge_column).fetchone():
        connection.execute("DELETE FROM conversations WHERE purge_after IS NOT NULL")
    merge_search_indexes(connection)


def move_database(
    source: URL, target: URL, report_progress: Callable[[float], None]
) -> dict[str, int]:
    """Copy every row in one transaction, and return the counts by table."""
    migrate_database(source)
    migrate_database(target)
    with open_transaction(source) as reader, open_transaction(target) as writer:
        reader.exec_driver_sql("BEGIN")
        if _count_rows(writer, groups) or _count_rows(writer, conversations):
            raise Conflict(
                f"{redact_url(target)} already contains Threadfold data. Use an empty database."
            )
        counts = {table.name: _count_rows(reader, table) for table in metadata.sorted_tables}
        copied_count = 0
        for table in metadata.sorted_tables:
            for rows in reader.execute(select(table)).partitions(_COPY_BATCH_SIZE):
                _copy_rows(writer, table, rows)
                copied_count += len(rows)
                report_progress(copied_count / sum(counts.values()))
    return counts


def _count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def _copy_rows(connection: Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    import psycopg

    cursor: Any = connection.connection.cursor()
    columns = ", ".join(f'"{column.name}"' for column in table.c)
    try:
        with cursor.copy(f'COPY "{table.name}" ({columns}) FROM STDIN') as copy:
            for row in rows:
                copy.write_row(tuple(row))
    except psycopg.Error as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"The move failed, and changed nothing: {cause}") from None
