"""Running a long task while its progress is stored for subscribers on any replica."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ..core.errors import Unavailable, WriteRejected

_POLL_INTERVAL_SECONDS = 0.5
_MAX_OUTAGE_SECONDS = 60


class Abandoned(Exception):
    """Raised when a task was cancelled, stopped or deleted, so its result is no longer needed."""


class ProgressWriter[State]:
    """Stores a task's state. `store` and `is_active` both return whether the task may continue."""

    def __init__(
        self,
        state: State,
        store: Callable[[State], Awaitable[bool]],
        is_active: Callable[[], Awaitable[bool]],
        interval_seconds: float,
        *,
        stop_on_rejected_write: bool = False,
    ) -> None:
        self._stop_on_rejected_write = stop_on_rejected_write
        self.state = self._stored = state
        self._store, self._is_active, self._interval_seconds = store, is_active, interval_seconds
        self._ended = False

    def report_state(self, state: State) -> None:
        """Record `state`, from any thread. Raise `Abandoned` to stop a thread whose task ended."""
        if self._ended:
            raise Abandoned
        self.state = state

    async def run_with_progress[Outcome](self, coroutine: Coroutine[Any, Any, Outcome]) -> Outcome:
        task = asyncio.create_task(coroutine)
        idle_seconds = 0.0
        try:
            while not (await asyncio.wait([task], timeout=self._interval_seconds))[0]:
                state, is_active, idle_seconds = (
                    self.state,
                    True,
                    idle_seconds + self._interval_seconds,
                )
                try:
                    if state != self._stored:
                        is_active, self._stored, idle_seconds = await self._store(state), state, 0
                    elif idle_seconds >= _POLL_INTERVAL_SECONDS:
                        is_active, idle_seconds = await self._is_active(), 0
                except Unavailable as error:
                    if self._stop_on_rejected_write and isinstance(error, WriteRejected):
                        raise
                if not is_active:
                    raise Abandoned
            return task.result()
        finally:
            task.cancel()
            self._ended = True
            await asyncio.gather(task, return_exceptions=True)


async def retry_on_outage[Outcome](
    write: Callable[[], Awaitable[Outcome]],
    on_rejection: Callable[[WriteRejected], None] = lambda _: None,
) -> Outcome:
    """Retry `write`, which stores the result of a billed model call, once per second.

    An outage is retried for `_MAX_OUTAGE_SECONDS`. A rejected write is passed to `on_rejection`,
    and is retried until the storage accepts it.
    """
    outage_seconds = 0
    while True:
        try:
            return await write()
        except WriteRejected as error:
            on_rejection(error)
        except Unavailable:
            if (outage_seconds := outage_seconds + 1) > _MAX_OUTAGE_SECONDS:
                raise
        await asyncio.sleep(1)
