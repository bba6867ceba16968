"""The application context, which holds the server's shared components and background tasks."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..adapters.models import Models
from ..adapters.sources import Sources
from ..adapters.vault import Vault
from ..core.errors import Unavailable
from ..core.records import Compaction
from ..persistence.database import READER_THREADS, Database
from ..persistence.opening import read_in_current_thread
from ..persistence.sql import Transaction
from .group_limiter import GroupLimiter
from .processes import Processes
from .shielding import run_shielded

logger = logging.getLogger(__name__)

# Within `_BUSY_SECONDS` of a turn, a bulk write is followed by a sleep this many times as long.
_THROTTLE_RATIO = 2
_BUSY_SECONDS = 1


def _warm_up_child(_: Transaction) -> None:
    """Do nothing. A new child process imports its modules and opens the database for this call."""


class CompactionJob(NamedTuple):
    """The identity of one compaction attempt."""

    group: str
    conversation_key: int
    number: int
    attempt_number: int


class BackgroundTasks:
    """Named tasks that outlive the request that started them. Each name has at most one task."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[Exception | None]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tasks

    def start_task[*Arguments](
        self,
        name: str,
        work: Callable[[*Arguments], Coroutine[Any, Any, Any]],
        *arguments: *Arguments,
    ) -> asyncio.Task[Exception | None]:
        """Start `work`, unless a task with `name` is still running.

        The task does not raise. Its result is the exception that `work` raised, if any.
        """

        async def run_task() -> Exception | None:
            try:
                await work(*arguments)
            except Unavailable as error:
                logger.warning("%s stopped: %s", name, error)
                return error
            except Exception as error:
                logger.exception("%s failed", name)
                return error
            finally:
                del self._tasks[name]

        if name not in self._tasks:
            # With an inherited context, DBOS would treat a new workflow as a child of the caller's.
            self._tasks[name] = asyncio.create_task(run_task(), name=name, context=Context())
        return self._tasks[name]

    async def close(self, grace_seconds: float = 0) -> None:
        if self._tasks and grace_seconds:
            await asyncio.wait(self._tasks.values(), timeout=grace_seconds)
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@dataclass(slots=True)
class AppContext:
    database: Database
    models: Models
    sources: Sources
    vault: Vault
    # `JobScheduler.enqueue_job` in the server. The attempt's row is authoritative, so a sweep
    # enqueues a lost job again.
    start_job: Callable[[CompactionJob], None]
    source_cache_seconds: float
    replies_per_group: int
    subscriptions_per_group: int
    replica: str = field(default_factory=lambda: secrets.token_hex(8))
    background: BackgroundTasks = field(default_factory=BackgroundTasks)
    subscriptions: Counter[str] = field(default_factory=Counter)
    # The number of stateless requests in progress, by group.
    stateless_request_counts: Counter[str] = field(default_factory=Counter)
    # By reply id, the error that prevents storing a finished reply, for the reply's subscribers.
    reply_write_errors: dict[str, str] = field(default_factory=dict)
    # Set when the server begins to stop, which ends subscriptions.
    is_stopping: bool = False
    readers: GroupLimiter = field(default_factory=lambda: GroupLimiter(READER_THREADS))
    # Turns wait for indexing and recall, so those never queue behind a summary or an import.
    short_task_pool: Processes = field(default_factory=lambda: Processes(2))
    long_task_pool: Processes = field(default_factory=lambda: Processes(4, niceness=5))
    # A `time.monotonic` value.
    last_turn_at: float = 0

    async def read[*Arguments, Result](
        self,
        group: str,
        work: Callable[[Transaction, *Arguments], Result],
        *arguments: *Arguments,
        is_disconnected: Callable[[], Awaitable[bool]] | None = None,
        in_subprocess: bool = False,
    ) -> Result:
        """Run `work` in a read transaction, within the concurrency limit of `group`.

        With `in_subprocess`, `work` runs in a child process if one has started, so `work`,
        `arguments` and the result must be picklable.
        """

        async def read_and_release() -> Result:
            try:
                if was_queued and is_disconnected and await is_disconnected():
                    raise Unavailable("The client disconnected while its read was queued.")
                if in_subprocess and self.ensure_subprocess_started():
                    return await self.read_in_subprocess(group, work, *arguments)
                return await self.database.read(work, *arguments)
            finally:
                semaphore.release()

        semaphore = self.readers.get_semaphore(group)
        was_queued = semaphore.locked()
        await semaphore.acquire()
        # A read cannot be interrupted, so it holds its slot even if its caller is cancelled.
        return await run_shielded(read_and_release())

    def ensure_subprocess_started(self) -> bool:
        """Return whether a child process has started. If not, start one in the background."""
        if not (is_started := self.short_task_pool.has_warm_process):
            self.background.start_task(
                "Starting a process", self.read_in_subprocess, "", _warm_up_child
            )
        return is_started

    async def read_in_subprocess[*Arguments, Result](
        self, group: str, work: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return await self.short_task_pool.run(
            group, read_in_current_thread, self.database.url, work, *arguments
        )

    async def throttle_write[Result](self, write: Awaitable[Result]) -> Result:
        """Await one `write` of a bulk job, and then sleep if turns contend for the writer."""
        started_at = time.monotonic()
        result = await write
        if started_at - self.last_turn_at < _BUSY_SECONDS:
            await asyncio.sleep(_THROTTLE_RATIO * (time.monotonic() - started_at))
        return result

    def start_compaction(self, group: str, compaction: Compaction) -> Compaction:
        self.start_job(
            CompactionJob(
                group, compaction.conversation_key, compaction.number, compaction.attempt.number
            )
        )
        return compaction
