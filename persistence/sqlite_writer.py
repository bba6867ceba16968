"""SQLite's single writer, which uses group commit: all pending writes share one transaction."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiosqlite

from ..core.errors import Unavailable, WriteRejected
from .signals import Signals
from .sql import SQLITE, Transaction

# How long to wait for another process, such as an import, to finish a write.
BUSY_SECONDS = 30
_RETRY_SECONDS = 0.001
_MAX_BATCH_SIZE = 64
_STORAGE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
_OUTAGE_ERRORS = ("SQLITE_BUSY", "SQLITE_CANTOPEN", *_STORAGE_ERRORS)


class Connection(aiosqlite.Connection):
    """A connection that runs a whole operation in its thread, rather than each statement."""

    @property
    def driver(self) -> sqlite3.Connection:
        return self._conn

    def run_in_thread(self, operation: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return self._execute(operation, *arguments)


class SQLiteTransaction(Transaction):
    dialect = SQLITE


def translate_error(error: BaseException) -> BaseException:
    """Return `Unavailable` or `WriteRejected` for an outage, and any other `error` unchanged."""
    if (name := getattr(error, "sqlite_errorname", "")).startswith(_OUTAGE_ERRORS):
        error_type = WriteRejected if name.startswith(_STORAGE_ERRORS) else Unavailable
        return error_type(f"The database is not available: {error}. Try again later.")
    return error


@dataclass(slots=True)
class _PendingWrite:
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]
    is_inline: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None
    commit_callbacks: Sequence[Callable[[], None]] = ()


class Writer:
    """A queue of writes, each of which runs in a savepoint of the batch's transaction.

    Inline writes run on the event loop, and only their commit, which waits for the disk, runs in
    the thread. SQLite releases the GIL at every row, and reacquiring the GIL costs more than
    processing the row.
    """

    def __init__(
        self, connection: Connection, signals: Signals, on_rejection: Callable[[], None]
    ) -> None:
        # The event loop must never block on a lock, so `_commit_batch` polls for it in the thread.
        self._cursor = connection.driver.execute("PRAGMA busy_timeout=0")
        self._connection, self._signals = connection, signals
        self._on_rejection = on_rejection
        self._pending: list[_PendingWrite] = []
        self._drain_task: asyncio.Task[None] | None = None
        self._changed_ids: set[str] = set()

    def submit_write(
        self, operation: Callable[..., Any], arguments: tuple[Any, ...], *, is_inline: bool
    ) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        write = _PendingWrite(operation, arguments, is_inline, loop.create_future())
        self._pending.append(write)
        self._drain_task = self._drain_task or loop.create_task(self._drain_queue())
        return write.future

    async def _drain_queue(self) -> None:
        try:
            while batch := self._pending[:_MAX_BATCH_SIZE]:
                del self._pending[:_MAX_BATCH_SIZE]
                with self._fail_batch_on_error(batch):
                    if all(write.is_inline for write in batch) and self._try_begin():
                        self._apply_batch(batch)
                        await self._connection.commit()
                    else:
                        await self._connection.run_in_thread(self._commit_batch, batch)
                self._resolve_futures(batch)
        finally:
            self._drain_task = None

    @contextmanager
    def _fail_batch_on_error(self, batch: list[_PendingWrite]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with suppress(sqlite3.Error):
                self._connection.driver.rollback()
            for write in batch:
                write.error = translate_error(error)

    def _try_begin(self) -> bool:
        """Begin a write transaction. Return False if another process holds the write lock."""
        try:
            self._cursor.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        return True

    def _commit_batch(self, batch: list[_PendingWrite]) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while not self._try_begin():
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Another process has held the database's write lock for {BUSY_SECONDS} "
                    "seconds. Try again later."
                )
            time.sleep(_RETRY_SECONDS)
        self._apply_batch(batch)
        self._connection.driver.commit()

    def _apply_batch(self, batch: list[_PendingWrite]) -> None:
        cursor = self._cursor
        for write in batch:
            cursor.execute("SAVEPOINT write")
            transaction = SQLiteTransaction(cursor, is_write=True)
            try:
                write.result = write.operation(transaction, *write.arguments)
                write.commit_callbacks = transaction.commit_callbacks
                self._changed_ids |= transaction.changed_ids
            except Exception as error:
                # A full disk ends the whole transaction, not only this write.
                if not self._connection.in_transaction:
                    raise
                write.error = translate_error(error)
                cursor.execute("ROLLBACK TO write")
            cursor.execute("RELEASE write")

    def _resolve_futures(self, batch: list[_PendingWrite]) -> None:
        self._signals.notify_watchers(self._changed_ids)
        self._changed_ids.clear()
        for write in batch:
            if isinstance(write.error, WriteRejected):
                self._on_rejection()
            if write.future.cancelled():
                continue
            if write.error:
                write.future.set_exception(write.error)
            else:
                for callback in write.commit_callbacks:
                    callback()
                write.future.set_result(write.result)

    async def close(self) -> None:
        if self._drain_task:
            await self._drain_task
        await self._connection.close()
