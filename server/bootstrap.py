"""Construction of the application context from the settings."""

import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from tempfile import NamedTemporaryFile

from filelock import FileLock, Timeout
from sqlalchemy import URL

from ..adapters.models import Models
from ..adapters.sources import Sources
from ..adapters.vault import Vault
from ..core.errors import Conflict, SourceFailed
from ..persistence import replicas
from ..persistence.database import get_sqlite_path, parse_url
from ..persistence.opening import open_database
from ..persistence.sqlite import create_private_file
from ..workers.app_context import AppContext, CompactionJob
from .settings import Settings


@contextmanager
def lock_sqlite_database(url: URL) -> Iterator[None]:
    """Lock a SQLite database against other servers. PostgreSQL needs no lock."""
    with ExitStack() as stack:
        if file := get_sqlite_path(url, ".lock"):
            create_private_file(file)
            try:
                stack.enter_context(FileLock(file, blocking=False, mode=0o600))
            except Timeout:
                raise Conflict(
                    f"A server is running on {url.database}, and SQLite supports only "
                    "one. Stop that server, or use PostgreSQL to run several."
                ) from None
        yield


def _load_secret_key(settings: Settings, url: URL) -> str:
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    if (file := get_sqlite_path(url, ".key")) is None:
        raise SourceFailed(
            "THREADFOLD_SECRET_KEY is not set, and storing credentials on PostgreSQL requires "
            "it. Set it to the same value on every replica."
        )
    if not file.exists():
        # Linking a synced temporary file is atomic, and never replaces another process's key.
        with (
            NamedTemporaryFile(dir=file.parent, buffering=0) as temporary,
            suppress(FileExistsError),
        ):
            temporary.write(secrets.token_hex(32).encode())
            os.fsync(temporary.fileno())
            file.hardlink_to(temporary.name)
    return file.read_text().strip()


@asynccontextmanager
async def open_app_context(
    settings: Settings, start_job: Callable[[CompactionJob], None] = lambda _: None
) -> AsyncIterator[AppContext]:
    """Yield the application context. Without `start_job`, compactions stay queued for a server."""
    url, replica = parse_url(settings.database_url), secrets.token_hex(8)
    models = Models(
        settings.model,
        settings.models,
        settings.api_base,
        settings.model_window,
        settings.model_timeout_seconds,
        settings.model_concurrency,
        settings.model_reply_tokens,
    )
    sources = Sources(settings.allowed_source_hosts, settings.source_endpoints)
    app = AppContext(
        await open_database(
            url if get_sqlite_path(url) else replicas.add_application_name(url, replica)
        ),
        models,
        sources,
        Vault(partial(_load_secret_key, settings, url)),
        start_job,
        settings.source_cache_seconds,
        settings.replies_per_group,
        settings.subscriptions_per_group,
        replica=replica,
    )
    try:
        yield app
    finally:
        await app.background.close()
        await app.short_task_pool.close()
        await app.long_task_pool.close()
        await sources.aclose()
        await app.database.close()
