"""Garbage collection by bytes received and time, in addition to Python's count of objects.

Python collects after a number of allocations, regardless of their size. As a result, a few objects
in a reference cycle, such as a traceback or LiteLLM's record of a call, can each keep a large
request in memory for hundreds of requests.
"""

import asyncio
import ctypes
import gc
import sys
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_UNCOLLECTED_BYTES = 8 * 2**20
# A small request can build a large prompt from stored messages, so time also triggers a collection.
_MIN_INTERVAL_SECONDS = 5
# The interval is at least this multiple of a collection's duration, which limits timed collections
# to 0.5% of the time.
_INTERVAL_FACTOR = 200
# glibc keeps freed memory in each thread's arena until this is called. musl has no such function.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class CycleCollector:
    """ASGI middleware that runs a full collection between requests."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._received_bytes = 0
        self._next_collection_at = time.monotonic() + _MIN_INTERVAL_SECONDS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()

        async def receive_and_count() -> Message:
            message = await receive()
            self._received_bytes += len(message.get("body") or message.get("text") or "")
            if scope["type"] == "websocket":
                loop.call_soon(self._collect_if_due)
            return message

        try:
            await self._app(scope, receive_and_count, send)
        finally:
            # Deferred until this task has ended and released its references to the request.
            loop.call_soon(self._collect_if_due)

    def _collect_if_due(self) -> None:
        started_at = time.monotonic()
        if self._received_bytes < _MAX_UNCOLLECTED_BYTES and started_at < self._next_collection_at:
            return
        gc.collect()
        if _malloc_trim and self._received_bytes >= _MAX_UNCOLLECTED_BYTES:
            _malloc_trim(0)
        interval = max((time.monotonic() - started_at) * _INTERVAL_FACTOR, _MIN_INTERVAL_SECONDS)
        self._received_bytes, self._next_collection_at = 0, started_at + interval
