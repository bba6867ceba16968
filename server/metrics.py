"""Prometheus metrics. No label contains a group, an id or another client-controlled value."""

import asyncio
import os
from pathlib import Path

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from starlette.requests import Request
from starlette.responses import Response

from ..core.errors import Unavailable
from ..persistence import compactions, conversations

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

request_seconds = Histogram(
    "threadfold_request_seconds",
    "Duration of a query or mutation over HTTP.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10),
)
errors = Counter("threadfold_errors", "Errors sent to clients.", ["code"])
streams = Gauge(
    "threadfold_open_streams", "Open WebSockets and event streams.", multiprocess_mode="livesum"
)
_running_compactions = Gauge(
    "threadfold_running_compactions",
    "Compactions that are running or queued, on all replicas.",
    multiprocess_mode="mostrecent",
)
_streaming_replies = Gauge(
    "threadfold_streaming_replies",
    "Replies that are streaming, on all replicas.",
    multiprocess_mode="mostrecent",
)
_database_up = Gauge(
    "threadfold_database_up",
    "1 if the database is reachable, otherwise 0.",
    multiprocess_mode="mostrecent",
)


def _remove_dead_worker_gauges() -> None:
    """Remove the gauges of killed workers, whose streams would otherwise be counted as open."""
    if os.name != "posix":  # On Windows, signal 0 is not a harmless existence check.
        return
    for file in Path(os.environ[MULTIPROCESS_DIRECTORY_VARIABLE]).glob("gauge_livesum_*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except OSError:
            multiprocess.mark_process_dead(pid)


async def serve_metrics(request: Request) -> Response:
    database = request.state.app_context.database
    try:
        _running_compactions.set(len(await database.read(compactions.list_running)))
        _streaming_replies.set(len(await database.read(conversations.list_streaming_replies)))
        _database_up.set(1)
    except Unavailable:
        _database_up.set(0)
    return Response(await asyncio.to_thread(_render_metrics), media_type=CONTENT_TYPE_LATEST)


def _render_metrics() -> bytes:
    registry = REGISTRY
    if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
        _remove_dead_worker_gauges()
        multiprocess.MultiProcessCollector(registry := CollectorRegistry())
    return generate_latest(registry)
