"""Protection of a task from the cancellation of the coroutine that awaits it."""

import asyncio
from collections.abc import Awaitable
from typing import Any

# The event loop holds only weak references to its tasks.
_running_tasks: set[asyncio.Future[Any]] = set()


async def run_shielded[Result](awaitable: Awaitable[Result]) -> Result:
    """Await `awaitable`, which continues to run if the caller is cancelled.

    `asyncio.shield` logs an exception that is raised after the cancellation as an error. Such an
    exception is usually the response to a client that has disconnected, so it is discarded here.
    """
    task = asyncio.ensure_future(awaitable)
    _running_tasks.add(task)
    task.add_done_callback(_release_task)
    await asyncio.wait([task])
    return task.result()


def _release_task(task: asyncio.Future[Any]) -> None:
    _running_tasks.discard(task)
    if not task.cancelled():
        task.exception()
