"""Periodic background tasks: the heartbeat, and the recovery of work that was left unfinished."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from ..core.errors import Unavailable
from ..persistence import replicas
from ..persistence.database import Database
from ..persistence.opening import open_database
from ..persistence.sql import SQLITE, Transaction
from ..persistence.sqlite import SQLite
from ..persistence.storage_probe import probe_storage
from . import indexer, purge, reply_job
from .app_context import AppContext
from .jobs import JobScheduler
from .vacuum_scheduler import VacuumScheduler

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 1.5
_HEARTBEAT_TIMEOUT_SECONDS = 7
# After an outage every heartbeat is stale, so other replicas get this long to send a new one.
_GRACE_PERIOD_SECONDS = 4


class Maintenance:
    def __init__(self, app: AppContext, jobs: JobScheduler) -> None:
        self._app, self._jobs = app, jobs
        self._is_only_replica = app.database.url.get_backend_name() == SQLITE
        self._heartbeats_started_at = self._last_heartbeat_at = 0.0
        # Heartbeats use a separate pool, because the main one may be busy or blocked on a lock.
        self._heartbeat_database: Database | None = None

    async def run_periodic_tasks(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._app.database.listen())
            tasks.create_task(_run_periodically(partial(probe_storage, self._app.database)))
            sweeps = [
                partial(sweep, self._app)
                for sweep in (purge.purge_expired, indexer.index_idle_conversations)
            ]
            for periodic_task in (
                self.send_heartbeat,
                self._sweep_replies,
                self._sweep_jobs,
                *sweeps,
            ):
                tasks.create_task(_run_periodically(periodic_task))
            if isinstance(database := self._app.database, SQLite):
                tasks.create_task(_run_periodically(VacuumScheduler(database).run_due_work))

    async def send_heartbeat(self) -> None:
        if self._is_only_replica:
            return
        self._heartbeat_database = self._heartbeat_database or await open_database(
            self._app.database.url
        )
        await self._heartbeat_database.write(replicas.record_heartbeat, self._app.replica)
        if not self._has_recent_heartbeat:
            self._heartbeats_started_at = time.monotonic()
        self._last_heartbeat_at = time.monotonic()
        if self._can_detect_failures and await self._heartbeat_database.write(
            replicas.fence_expired_replicas, _HEARTBEAT_TIMEOUT_SECONDS
        ):
            logger.warning(
                "Terminated the open transactions of a replica whose heartbeat timed out"
            )

    @property
    def _has_recent_heartbeat(self) -> bool:
        return time.monotonic() - self._last_heartbeat_at < _GRACE_PERIOD_SECONDS

    @property
    def _can_detect_failures(self) -> bool:
        is_stable = (
            self._has_recent_heartbeat
            and time.monotonic() - self._heartbeats_started_at > _GRACE_PERIOD_SECONDS
        )
        return self._is_only_replica or is_stable

    def _list_live_replicas(self, tx: Transaction) -> set[str]:
        other_ids = (
            set()
            if self._is_only_replica
            else replicas.list_live_replica_ids(tx, _HEARTBEAT_TIMEOUT_SECONDS)
        )
        return other_ids | {self._app.replica}

    async def _sweep_replies(self) -> None:
        if self._can_detect_failures:
            await reply_job.fail_orphaned_replies(self._app, self._list_live_replicas)

    async def _sweep_jobs(self) -> None:
        if not self._app.is_stopping:
            await self._jobs.reconcile_jobs(self._list_live_replicas_if_known)

    async def _list_live_replicas_if_known(self) -> set[str] | None:
        return (
            await self._app.database.read(self._list_live_replicas)
            if self._can_detect_failures
            else None
        )

    async def deregister_replica(self) -> None:
        """Delete this replica's heartbeat, so that other replicas take over immediately."""
        if self._heartbeat_database:
            with suppress(Unavailable):
                await self._heartbeat_database.write(replicas.delete_replica, self._app.replica)
            await self._heartbeat_database.close()


async def _run_periodically(periodic_task: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await periodic_task()
        except Unavailable as error:
            logger.warning("Maintenance is postponed. %s", error)
        except Exception:
            logger.warning("A maintenance task failed, and will be retried", exc_info=True)
        await asyncio.sleep(_INTERVAL_SECONDS)
