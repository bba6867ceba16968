"""The scheduling of checkpoints and `VACUUM` on SQLite. docs/deleting.md states the rules."""

import asyncio
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..core.errors import Unavailable
from ..core.values import get_timestamp
from ..persistence import vacuum
from ..persistence.sqlite import SQLite

# `benchmarks/deleting.py` measures how long a VACUUM of this size blocks writes.
SMALL_DATABASE_BYTES = 16 * 2**20
IDLE_SECONDS = 60
# Deletions within this interval share one VACUUM.
MIN_INTERVAL_SECONDS = 20
# With the longest retry delay, this leaves an hour for the VACUUM itself to end within a day.
MAX_PENDING_SECONDS = 22 * 3600
_MAX_RETRY_DELAY_SECONDS = 3600
# Attempts that fail or are interrupted take at most 1% of the time.
_RETRY_DELAY_FACTOR = 100


class VacuumScheduler:
    def __init__(self, database: SQLite) -> None:
        self._database = database
        # The previous server may have been killed before its checkpoint.
        self._needs_checkpoint = True
        self._pending: vacuum.PendingVacuum | None = None
        self._next_vacuum_at = 0.0

    async def run_due_work(self) -> None:
        database = self._database
        pending = await database.read(vacuum.get_pending_vacuum)
        self._needs_checkpoint |= pending != self._pending
        self._pending = pending
        # First, so that no VACUUM adds a copy of the database to a WAL that cannot be emptied.
        await self._checkpoint_if_needed()
        if pending is None or time.monotonic() < self._next_vacuum_at:
            return
        last_write_at = database.last_write_at
        is_overdue = get_timestamp() - pending.first_deleted_at >= MAX_PENDING_SECONDS * 1_000_000
        if is_overdue or await database.read(vacuum.get_used_bytes) <= SMALL_DATABASE_BYTES:
            await self._run_vacuum(should_yield=lambda: False)
        elif time.monotonic() - last_write_at >= IDLE_SECONDS:
            await self._run_vacuum(should_yield=lambda: database.last_write_at != last_write_at)

    async def _run_vacuum(self, should_yield: Callable[[], bool]) -> None:
        started_at, retry_delay = time.monotonic(), 0.0
        # Also after a failure, which can leave a WAL that fills the disk.
        self._needs_checkpoint = True
        try:
            await self._run_in_thread(vacuum.vacuum_database, should_yield)
        except Unavailable:
            duration = time.monotonic() - started_at
            retry_delay = min(duration * _RETRY_DELAY_FACTOR, _MAX_RETRY_DELAY_SECONDS)
            if not should_yield():
                raise
        finally:
            self._next_vacuum_at = time.monotonic() + max(retry_delay, MIN_INTERVAL_SECONDS)
        await self._checkpoint_if_needed()

    async def _checkpoint_if_needed(self) -> None:
        if self._needs_checkpoint:
            await self._run_in_thread(vacuum.truncate_wal)
            self._needs_checkpoint = False

    async def _run_in_thread(
        self,
        operation: Callable[[Path, Callable[[], bool]], None],
        should_yield: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run `operation`, which is aborted on cancellation or once `should_yield` is true."""
        cancelled = threading.Event()
        try:
            await asyncio.to_thread(
                operation, self._database.path, lambda: cancelled.is_set() or should_yield()
            )
        finally:
            cancelled.set()
