"""The SQLite backend, with a pool of read connections and a single writer."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, override

from sqlalchemy import URL

from ..core.errors import Unavailable
from .database import READER_THREADS, Database
from .migrations import migrate_database
from .signals import ERASED
from .sql import Transaction
from .sqlite_connection import open_connection
from .sqlite_writer import Connection, SQLiteTransaction, Writer, translate_error
from .vacuum import record_deletion


def create_private_file(path: Path) -> None:
    """Create a file that only its owner can read. SQLite gives its journals the same mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)


def _prepare_database(url: URL) -> None:
    create_private_file(path := Path(url.database or ""))
    migrate_database(url)
    with closing(open_connection(path)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")


def _run_read(
    connection: sqlite3.Connection, operation: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    try:
        with connection:
            return operation(
                SQLiteTransaction(connection.execute("BEGIN"), is_write=False), *arguments
            )
    except sqlite3.Error as error:
        raise translate_error(error) from None


def _run_write(tx: Transaction, operation: Callable[..., Any], *arguments: Any) -> Any:
    result = operation(tx, *arguments)
    # In the same transaction, so that no crash can separate a deletion from its vacuum.
    if ERASED in tx.changed_ids:
        record_deletion(tx)
    return result


def read_in_current_thread(url: URL, operation: Callable[..., Any], *arguments: Any) -> Any:
    with closing(open_connection(Path(url.database or ""))) as connection:
        return _run_read(connection, operation, arguments)


class SQLite(Database):
    def __init__(self, url: URL, writer: Connection, *readers: Connection) -> None:
        super().__init__(url)
        self._writer = Writer(writer, self.signals, self.mark_unwritable)
        self._readers = readers
        self.path = Path(url.database or "")
        # When a write was last submitted, by `time.monotonic`.
        self.last_write_at = time.monotonic()
        # LIFO, because the most recently used connection has the warmest page cache.
        self._idle_readers: asyncio.LifoQueue[Connection] = asyncio.LifoQueue()
        for reader in readers:
            self._idle_readers.put_nowait(reader)

    @classmethod
    async def open(cls, url: URL) -> SQLite:
        connect = partial(open_connection, Path(url.database or ""))
        try:
            await asyncio.to_thread(_prepare_database, url)
            return cls(url, *[await Connection(connect, 1) for _ in range(1 + READER_THREADS)])  # pyright: ignore[reportArgumentType]
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"The database {url.database} cannot be opened: {error}.") from None

    @override
    async def read(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        reader = await self._idle_readers.get()
        release = partial(
            asyncio.get_running_loop().call_soon_threadsafe, self._idle_readers.put_nowait
        )

        def read_and_release() -> Any:
            try:
                return _run_read(reader.driver, operation, arguments)
            finally:
                # The reader's thread releases it, because a cancelled read still runs to
                # completion.
                release(reader)

        return await reader.run_in_thread(read_and_release)

    @override
    def write(self, operation: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        self.last_write_at = time.monotonic()
        return self._writer.submit_write(_run_write, (operation, *arguments), is_inline=False)

    @override
    def write_inline(self, operation: Callable[..., Any]) -> Awaitable[Any]:
        self.last_write_at = time.monotonic()
        return self._writer.submit_write(_run_write, (operation,), is_inline=True)

    @override
    async def listen(self) -> None:
        """Return immediately, because only one server can use a SQLite file."""

    @override
    async def close(self) -> None:
        await self._writer.close()
        for reader in self._readers:
            await reader.close()
