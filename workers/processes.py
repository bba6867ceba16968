"""A process pool for CPU-bound work, which in a thread would hold the GIL and delay every turn.

`ProcessPoolExecutor` cannot stop a running call, and fails all calls when one process dies. AnyIO's
pool never stops its last process. Neither reports progress, and both import the host's `__main__`.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from ..adapters.child_main import RETURNED
from ..adapters.child_process import ChildProcess, ProgressCallback
from .group_limiter import GroupLimiter

IDLE_SECONDS = 30


class Processes:
    """A pool whose processes start on demand and stop after `IDLE_SECONDS` without a call."""

    def __init__(self, max_processes: int, niceness: int = 0) -> None:
        self._limiter, self._niceness = GroupLimiter(max_processes), niceness
        # Each idle process, and the timer that stops it.
        self._idle: dict[ChildProcess, asyncio.TimerHandle] = {}
        # The processes that have completed a call, and so have finished their imports.
        self._warm: set[ChildProcess] = set()
        self._reaping: set[asyncio.Future[None]] = set()

    @property
    def has_warm_process(self) -> bool:
        return bool(self._warm)

    async def run[Result](
        self,
        group: str,
        work: Callable[..., Result],
        *arguments: Any,
        report: ProgressCallback | None = None,
    ) -> Result:
        """Call the module-level function `work` in a child process. Cancellation kills the child.

        If `report` is given, `work` receives a `report` keyword argument that forwards each value
        to the `report` callback. The callback runs in another thread.
        """
        group_semaphore = self._limiter.get_semaphore(group)
        await group_semaphore.acquire()
        process = self._acquire_process()
        try:
            kind, value = await process.submit_call(work, arguments, report)
        except BaseException:
            self._stop_process(process)
            raise
        finally:
            group_semaphore.release()
        self._warm.add(process)
        loop = asyncio.get_running_loop()
        self._idle[process] = loop.call_later(IDLE_SECONDS, self._stop_process, process)
        if kind == RETURNED:
            return value
        try:
            raise value
        finally:
            del value  # This breaks the reference cycle between the frame and the error.

    def _acquire_process(self) -> ChildProcess:
        while self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if process.is_alive:
                return process
            self._stop_process(process)
        return ChildProcess(self._niceness)

    def _stop_process(self, process: ChildProcess) -> None:
        self._warm.discard(process)
        if timer := self._idle.pop(process, None):
            timer.cancel()
        self._reaping.add(reaped := process.kill_process())
        reaped.add_done_callback(self._reaping.discard)

    async def close(self) -> None:
        """Stop the idle processes. Callers must cancel their running calls first."""
        for process in list(self._idle):
            self._stop_process(process)
        await asyncio.gather(*self._reaping)
