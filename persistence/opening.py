"""Opening a database by its URL."""

import asyncio
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from sqlalchemy import URL

from .database import Database
from .migrations import migrate_database
from .sql import SQLITE, Transaction


async def open_database(url: URL) -> Database:
    """Open the database at `url`, and migrate it to the latest revision."""
    # The backends are imported lazily, because importing psycopg takes a tenth of a second.
    if url.get_backend_name() == SQLITE:
        from .sqlite import SQLite

        return await SQLite.open(url)
    from .postgresql import PostgreSQL

    await asyncio.to_thread(migrate_database, url)
    return PostgreSQL(url)


def read_in_current_thread[*Arguments, Result](
    url: URL, operation: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
) -> Result:
    """Run a read in the calling thread. A child process uses this on its parent's database."""
    return _get_read_function(url)(operation, *arguments)


@cache
def _get_read_function(url: URL) -> Callable[..., Any]:
    if url.get_backend_name() == SQLITE:
        from . import sqlite

        return partial(sqlite.read_in_current_thread, url)
    from .postgresql import PostgreSQL

    return PostgreSQL(url).read_in_current_thread
