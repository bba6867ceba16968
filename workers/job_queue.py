"""The DBOS queue of jobs. DBOS is synchronous, so every call to it is made in a thread."""

import asyncio
import sys
from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from ..core.errors import Conflict, Unavailable
from ..persistence import migrations, privileges
from ..persistence.database import get_sqlite_path
from ..persistence.sqlite import create_private_file
from ..persistence.sqlite_connection import DurableConnection
from .app_context import CompactionJob
from .shielding import run_shielded

ENQUEUED, RUNNING, RECOVERY_EXHAUSTED = "ENQUEUED", "PENDING", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"

_QUEUE_NAME = "compactions"
# A job that has been recovered this many times is assumed to be the cause of the crashes.
_MAX_RECOVERY_ATTEMPTS = 30
# A replica wakes its own queue, so polling is only for jobs that another has no capacity for.
_POLL_SECONDS = 0.5
_WAKE_DELAY_SECONDS = 0.02


def format_job_id(job: CompactionJob) -> str:
    return f"{job.conversation_key:x}-{job.attempt_number}"


def _require_unused_dbos() -> None:
    """Raise `Conflict` if the host uses DBOS, a singleton that a second launch would destroy."""
    module = sys.modules.get("dbos._dbos")
    if module and (module._dbos_global_instance or module._dbos_global_registry):
        raise Conflict(
            "The process already uses DBOS, which allows one instance. Run Threadfold in a "
            "separate process, with `threadfold serve`."
        )


def _destroy_dbos() -> None:
    from dbos import DBOS

    DBOS.destroy(destroy_registry=True)


class JobQueue:
    _dbos: Any = None
    _workflow: Any

    def __init__(
        self,
        url: URL,
        replica: str,
        run_job: Callable[[CompactionJob], None],
        max_per_group: int,
        max_per_replica: int,
    ) -> None:
        _require_unused_dbos()
        # On SQLite DBOS has a separate file, to avoid contention for the write lock.
        self._file = get_sqlite_path(url, ".jobs")
        self._url = url.set(database=str(self._file)) if self._file else url
        self._replica, self._run_job = replica, run_job
        self._max_per_group, self._max_per_replica = max_per_group, max_per_replica
        self._launch_task: asyncio.Task[None] | None = None
        # On PostgreSQL, DBOS's tables as they were before the first attempt to launch it.
        self._old_table_oids: set[int] | None = None

    async def add_job(self, job: CompactionJob) -> None:
        """Enqueue `job`, unless it is already in the queue."""

        def enqueue_workflow() -> None:
            from dbos import SetEnqueueOptions, SetWorkflowID

            with (
                SetWorkflowID(format_job_id(job)),
                SetEnqueueOptions(queue_partition_key=job.group),
            ):
                self._dbos.enqueue_workflow(_QUEUE_NAME, self._workflow, *job)
            self._dbos.wake_queue(_QUEUE_NAME)

        await self._call_in_thread(enqueue_workflow)

    async def list_workflows(self) -> list[Any]:
        return await self._call_in_thread(
            lambda: self._dbos.list_workflows(load_input=False, load_output=False)
        )

    async def remove_workflows(self, ids: Collection[str]) -> None:
        if ids:
            await self._call_in_thread(lambda: self._dbos.delete_workflows(list(ids)))
            self.schedule_wakeup()

    async def recover_workflows(self, replicas: Collection[str]) -> None:
        await self._call_in_thread(lambda: self._dbos.recover_workflows(list(replicas)))
        self.schedule_wakeup()

    def schedule_wakeup(self) -> None:
        """Poll the queue after a delay, which gives DBOS time to record that a slot is free."""

        def wake_queue() -> None:
            if self._dbos:
                self._dbos.wake_queue(_QUEUE_NAME)

        asyncio.get_running_loop().call_later(_WAKE_DELAY_SECONDS, wake_queue)

    async def _call_in_thread(self, function: Callable[[], Any]) -> Any:
        launch_task = self._launch_task
        if launch_task is None or (launch_task.done() and not self._dbos):
            launch_task = self._launch_task = asyncio.create_task(
                asyncio.to_thread(self._launch_dbos)
            )
        try:
            await run_shielded(launch_task)
            return await asyncio.to_thread(function)
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise Unavailable(f"The job queue is not available: {cause}") from None

    def _launch_dbos(self) -> None:
        # The import takes most of a second, which the server's start does not wait for.
        from dbos import DBOS, DBOSPortableJSONSerializer

        if self._file:
            # A crash can leave the file incomplete, and the sweep enqueues the jobs again.
            for suffix in ("", "-journal"):
                self._file.with_name(self._file.name + suffix).unlink(missing_ok=True)
            create_private_file(self._file)
        elif self._old_table_oids is None:
            with migrations.open_transaction(self._url) as connection:
                self._old_table_oids = privileges.find_job_table_oids(connection)
        engine_options = {"connect_args": {"factory": DurableConnection}} if self._file else {}
        _destroy_dbos()
        instance = DBOS(
            config={
                "name": "threadfold",
                "system_database_url": self._url.render_as_string(hide_password=False),
                "sys_db_pool_size": 4,
                "db_engine_kwargs": engine_options,
                # A replica that freezes while it claims a job must not keep the queue locked.
                "sys_db_idle_transaction_timeout_sec": 5,
                "use_listen_notify": False,
                "application_version": "1",
                "executor_id": self._replica,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "WARNING",
            }
        )
        self._workflow = DBOS.workflow(
            name="compact", max_recovery_attempts=_MAX_RECOVERY_ATTEMPTS
        )(lambda *job: self._run_job(CompactionJob._make(job)))
        DBOS.launch()
        self._revoke_default_grants()
        # After an outage, DBOS's backoff of up to 90 seconds is slower than the sweep.
        instance._sys_db._retry_connection_errors = False
        DBOS.register_queue(
            _QUEUE_NAME,
            partition_concurrency=self._max_per_group,
            worker_concurrency=self._max_per_replica,
            polling_interval_sec=_POLL_SECONDS,
            on_conflict="always_update",
        )
        self._dbos = DBOS

    def _revoke_default_grants(self) -> None:
        if self._old_table_oids is not None:
            with migrations.open_transaction(self._url) as connection:
                if new_oids := privileges.find_job_table_oids(connection) - self._old_table_oids:
                    migrations.lock_schema(connection)
                    privileges.revoke_table_grants(connection, new_oids)

    async def close(self) -> None:
        if self._launch_task:
            await asyncio.wait([self._launch_task])
            self._dbos = None
            # A failed launch also leaves an instance to destroy.
            await asyncio.to_thread(_destroy_dbos)
