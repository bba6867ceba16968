"""The settings of a connection to a SQLite file."""

import sqlite3
from pathlib import Path
from typing import Any

from .sqlite_writer import BUSY_SECONDS

_DURABILITY_PRAGMAS = (
    # On macOS, `fsync` leaves data in the drive's cache. Other systems ignore these two.
    "fullfsync=ON",
    "checkpoint_fullfsync=ON",
    "synchronous=FULL",
    "secure_delete=ON",
)


class DurableConnection(sqlite3.Connection):
    """The connection `factory`, which enables durable commits and overwriting of deleted data."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        try:
            for pragma in _DURABILITY_PRAGMAS:
                self.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            self.close()
            raise


def open_connection(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
        factory=DurableConnection,
    )
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA journal_size_limit=67108864")
    return connection
