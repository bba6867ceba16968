"""The PostgreSQL backend, with a connection per pool thread and LISTEN/NOTIFY between replicas."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, override

import psycopg
from sqlalchemy import URL

from ..core.errors import Unavailable, WriteRejected
from .database import READER_THREADS, Database
from .sql import POSTGRESQL, Transaction

logger = logging.getLogger(__name__)

_WRITER_THREADS = 8
_CHANNEL = "threadfold"
_RECONNECT_SECONDS = 0.5
# These settings detect a lost database server within seconds rather than hours.
_CONNECTION_OPTIONS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "client_encoding": "utf8",
}
# Every query has an index, and a plan made while a table was small must not ignore it later.
_PLANNER_SETTINGS = "SET jit = off; SET enable_seqscan = off;"
_READER_SETTINGS = _PLANNER_SETTINGS + "SET default_transaction_isolation = 'repeatable read'"
# A command that hangs inside a transaction must not keep a conversation locked. A replica that
# hangs is fenced sooner, by the other replicas.
_WRITER_SETTINGS = _PLANNER_SETTINGS + "SET idle_in_transaction_session_timeout = '60s'"
_NOTIFY = f"SELECT pg_notify('{_CHANNEL}', id) FROM unnest(%s::text[]) AS id"
_STORAGE_ERRORS = (
    psycopg.errors.DiskFull,
    psycopg.errors.IoError,
    psycopg.errors.ReadOnlySqlTransaction,
)
_OUTAGE_ERRORS = (
    psycopg.OperationalError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    *_STORAGE_ERRORS,
)


class _Transaction(Transaction):
    dialect = POSTGRESQL


class PostgreSQL(Database):
    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._connect_options = {
            **_CONNECTION_OPTIONS,
            **url.get_dialect()().create_connect_args(url)[1],
        }
        self._local = threading.local()
        self._connections: set[psycopg.Connection[Any]] = set()
        self._readers = ThreadPoolExecutor(READER_THREADS, "reader")
        self._writers = ThreadPoolExecutor(_WRITER_THREADS, "writer")

    @override
    def read(self, operation: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(
            self._readers, self._run_transaction, operation, arguments, False
        )

    def read_in_current_thread(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        return self._run_transaction(operation, arguments, False)

    @override
    def write(self, operation: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(
            self._writers, self._run_transaction, operation, arguments, True
        )

    def _run_transaction(
        self, operation: Callable[..., Any], arguments: tuple[Any, ...], is_write: bool
    ) -> Any:
        try:
            cursor = getattr(self._local, "cursor", None) or self._open_cursor(is_write)
            try:
                result, commit_callbacks = self._run_uncommitted(
                    cursor, operation, arguments, is_write
                )
            except _OUTAGE_ERRORS:
                # Nothing was committed, so one retry is safe. A new connection recovers from a
                # restart or a failover, and the retry itself from a deadlock.
                self._local.cursor = None
                self._connections.discard(cursor.connection)
                cursor.connection.close()
                cursor = self._open_cursor(is_write)
                result, commit_callbacks = self._run_uncommitted(
                    cursor, operation, arguments, is_write
                )
            cursor.connection.commit()
        except _OUTAGE_ERRORS as error:
            logger.warning("The database is not available: %s", str(error).partition("\n")[0])
            cause = error.diag.message_primary or "it cannot be reached"
            message = f"The database is not available: {cause}. Try again later."
            if is_write and isinstance(error, _STORAGE_ERRORS):
                self.mark_unwritable()
                raise WriteRejected(message) from None
            raise Unavailable(message) from None
        for callback in commit_callbacks:
            callback()
        return result

    def _run_uncommitted(
        self,
        cursor: psycopg.Cursor[Any],
        operation: Callable[..., Any],
        arguments: tuple[Any, ...],
        is_write: bool,
    ) -> Any:
        transaction = _Transaction(cursor, is_write=is_write)
        try:
            result = operation(transaction, *arguments)
            if transaction.changed_ids:
                cursor.execute(_NOTIFY, [list(transaction.changed_ids)])
        except BaseException:
            if not cursor.connection.closed:
                cursor.connection.rollback()
            raise
        return result, transaction.commit_callbacks

    def _open_cursor(self, is_write: bool) -> psycopg.Cursor[Any]:
        connection = psycopg.connect(**self._connect_options)
        connection.execute(_WRITER_SETTINGS if is_write else _READER_SETTINGS)
        connection.commit()
        self._connections.add(connection)
        self._local.cursor = connection.cursor()
        return self._local.cursor

    @override
    async def listen(self) -> None:
        # A thread is used because psycopg's async connection does not support Windows' event loop.
        stop_event = threading.Event()
        try:
            await asyncio.to_thread(
                self._forward_notifications, asyncio.get_running_loop(), stop_event
            )
        finally:
            stop_event.set()

    def _forward_notifications(
        self, loop: asyncio.AbstractEventLoop, stop_event: threading.Event
    ) -> None:
        while not stop_event.is_set():
            try:
                with psycopg.connect(**self._connect_options, autocommit=True) as connection:
                    connection.execute(f"LISTEN {_CHANNEL}")
                    # Notifications may have been missed while disconnected.
                    loop.call_soon_threadsafe(self.signals.notify_all_watchers)
                    while not stop_event.is_set():
                        for notification in connection.notifies(timeout=_RECONNECT_SECONDS):
                            loop.call_soon_threadsafe(
                                self.signals.notify_watchers, [notification.payload]
                            )
            except psycopg.Error as error:
                logger.warning("Cannot listen for changes: %s", str(error).partition("\n")[0])
                stop_event.wait(_RECONNECT_SECONDS)

    @override
    async def close(self) -> None:
        await asyncio.to_thread(self._writers.shutdown)
        await asyncio.to_thread(self._readers.shutdown, cancel_futures=True)
        for connection in self._connections:
            connection.close()
