"""The Starlette application, with its routes and lifespan."""

import asyncio
import gc
import logging
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute

from ..adapters import llm, models
from ..core import tokens
from ..core.errors import Unavailable
from ..persistence import conversations
from ..workers.app_context import AppContext
from ..workers.jobs import JobScheduler
from ..workers.maintenance import Maintenance
from . import chat_endpoint, metrics, pages
from .auth import Authenticator
from .bootstrap import open_app_context
from .cycle_collector import CycleCollector
from .endpoint import Endpoint
from .process import configure_process
from .settings import Settings, load_settings

logger = logging.getLogger(__name__)

# The time that running replies and compactions have to finish during shutdown.
GRACE_SECONDS = 5


async def report_health(_: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def report_readiness(request: Request) -> Response:
    app: AppContext = request.state.app_context
    with suppress(Unavailable):
        await app.database.read(conversations.get_conversation, 0)
        if app.database.is_writable and not app.is_stopping:
            return JSONResponse({"status": "ready"})
    return JSONResponse({"status": "unavailable"}, 503)


async def _load_litellm(owns_process: bool) -> None:
    await llm.preload_litellm()
    if owns_process:
        # Traversing LiteLLM's objects would otherwise dominate every full garbage collection.
        gc.freeze()


def create_standalone_app() -> Starlette:
    return create_app(owns_process=True)


def create_app(settings: Settings | None = None, *, owns_process: bool = False) -> Starlette:
    """Create the ASGI application.

    The garbage collector, signal handlers and event loop are reconfigured only if `owns_process` is
    true.
    """
    settings = settings or load_settings()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
        jobs = JobScheduler(settings.jobs_per_group)
        async with open_app_context(settings, jobs.enqueue_job) as app:
            jobs.attach_app(app)
            maintenance = Maintenance(app, jobs)
            tokens.load_encoding()
            # Load the system's MIME types now. `mimetypes.init` would discard types that a host
            # program added.
            mimetypes.guess_file_type("index.html")
            models.load_catalog()  # Cached now, so that no request waits for it.
            if owns_process:
                configure_process(app)
            await maintenance.send_heartbeat()
            maintenance_task = asyncio.create_task(maintenance.run_periodic_tasks())
            if app.models.names:
                app.background.start_task("Loading LiteLLM", _load_litellm, owns_process)
            logger.info("Started as replica %s", app.replica)
            yield {"app_context": app, "authenticator": Authenticator(app, settings)}
            await app.background.close(GRACE_SECONDS)
            maintenance_task.cancel()
            await jobs.close()
            await maintenance.deregister_replica()
            logger.info("Stopped")

    graphql_endpoint = Endpoint(settings)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
    )
    routes = [
        Route("/graphql", graphql_endpoint, methods=["GET", "POST"]),
        WebSocketRoute("/graphql", graphql_endpoint),
        *chat_endpoint.ROUTES,
        Route("/health", report_health),
        Route("/ready", report_readiness),
        Route("/metrics", metrics.serve_metrics),
        Route("/signin", pages.sign_in, methods=["GET", "POST"]),
        Route("/signout", pages.sign_out, methods=["POST"]),
        Route("/", pages.serve_console),
        Mount("/static", pages.ConsoleFiles(directory=pages.WEB_DIRECTORY)),
    ]
    middleware = [Middleware(CycleCollector)] if owns_process else []
    if settings.cors_origins:
        middleware.append(cors)
    return Starlette(routes=routes, lifespan=lifespan, middleware=middleware)
