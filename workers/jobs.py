"""Compactions as DBOS workflows, which are distributed over replicas and resumed after a crash.

The `compactions` table is the source of truth. A periodic sweep reconciles DBOS with that table, so
that no job is lost between the two systems and no workflow record remains after its job.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from ..persistence import compactions
from . import compaction_job
from .app_context import AppContext, CompactionJob
from .job_queue import ENQUEUED, RECOVERY_EXHAUSTED, RUNNING, JobQueue, format_job_id

logger = logging.getLogger(__name__)

_MAX_JOBS_PER_REPLICA = 32


class JobScheduler:
    _app: AppContext
    _loop: asyncio.AbstractEventLoop
    _queue: JobQueue

    def __init__(self, max_per_group: int) -> None:
        self._max_per_group, self._max_per_replica = (
            max_per_group,
            max(_MAX_JOBS_PER_REPLICA, max_per_group),
        )
        self._running_ids: set[str] = set()
        # The workflows that had no task at the last sweep. The next sweep removes them.
        # A workflow that has acquired a task by then is kept.
        self._orphaned_ids: set[str] = set()

    def attach_app(self, app: AppContext) -> None:
        self._app, self._loop = app, asyncio.get_running_loop()
        self._queue = JobQueue(
            app.database.url,
            app.replica,
            self._run_workflow,
            self._max_per_group,
            self._max_per_replica,
        )

    def enqueue_job(self, job: CompactionJob) -> None:
        self._app.background.start_task(f"Queueing {format_job_id(job)}", self._queue.add_job, job)

    def _start_task(self, job: CompactionJob) -> asyncio.Task[Exception | None]:
        """Return the task that runs `job`, and start it if none is running."""

        async def run_job() -> None:
            self._running_ids.add(format_job_id(job))
            try:
                await compaction_job.run_job(self._app, job)
            finally:
                self._running_ids.remove(format_job_id(job))

        return self._app.background.start_task(f"Compacting {format_job_id(job)}", run_job)

    def _run_workflow(self, job: CompactionJob) -> None:
        """Run `job` on the event loop, and block the calling DBOS thread until it ends."""

        async def run_on_event_loop() -> None:
            if not self._app.is_stopping:
                await asyncio.wait([self._start_task(job)])
                self._queue.schedule_wakeup()

        asyncio.run_coroutine_threadsafe(run_on_event_loop(), self._loop).result()

    async def reconcile_jobs(
        self, list_live_replicas: Callable[[], Awaitable[set[str] | None]]
    ) -> None:
        """Reconcile DBOS with the database. `list_live_replicas` returns None for "unknown"."""
        queue, database = self._queue, self._app.database
        # Workflows are read first, because a job's row and its replica's heartbeat precede them.
        workflows = await queue.list_workflows()
        running_jobs = {
            format_job_id(job := CompactionJob(*row)): job
            for row in await database.read(compactions.list_running)
        }
        removable = self._find_removable(workflows, running_jobs)
        for workflow in removable:
            if workflow.status == RECOVERY_EXHAUSTED and (
                job := running_jobs.pop(workflow.workflow_id, None)
            ):
                await database.write(
                    compaction_job.store_failure, job, compaction_job.INTERNAL_FAILURE
                )
        removed_ids = {workflow.workflow_id for workflow in removable}
        await queue.remove_workflows(removed_ids)

        kept = [workflow for workflow in workflows if workflow.workflow_id not in removed_ids]
        executor_ids = {workflow.executor_id for workflow in kept if workflow.status == RUNNING}
        if (
            executor_ids
            and (live_replicas := await list_live_replicas())
            and (dead_replicas := executor_ids - live_replicas)
        ):
            logger.info("Taking over the jobs of %d stopped server(s)", len(dead_replicas))
            await queue.recover_workflows(dead_replicas)

        for id in running_jobs.keys() - {workflow.workflow_id for workflow in kept}:
            self.enqueue_job(running_jobs[id])

    def _find_removable(self, workflows: list[Any], running_jobs: Collection[str]) -> list[Any]:
        """Return the `workflows` that have ended, are stuck, or are queued without a job."""
        # If DBOS cannot record the end of a workflow, as on a full disk, its slot stays occupied.
        orphaned_ids = {
            workflow.workflow_id
            for workflow in workflows
            if workflow.status == RUNNING
            and workflow.executor_id == self._app.replica
            and workflow.workflow_id not in self._running_ids
        }
        stuck_ids, self._orphaned_ids = orphaned_ids & self._orphaned_ids, orphaned_ids
        return [
            workflow
            for workflow in workflows
            if workflow.workflow_id in stuck_ids
            or workflow.status not in (RUNNING, ENQUEUED)
            or (workflow.status == ENQUEUED and workflow.workflow_id not in running_jobs)
        ]

    async def close(self) -> None:
        await self._queue.close()
