"""The common interface of SQLite and PostgreSQL, which runs a function in a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ..core.errors import InvalidInput
from .signals import Signals
from .sql import POSTGRESQL, SQLITE, Transaction

READER_THREADS = 8


class Database(ABC):
    """A database that runs operations off the event loop.

    An operation is a function of a `Transaction`. It may run again after a rollback, so it must
    have no side effects outside the transaction.
    """

    def __init__(self, url: URL) -> None:
        self.url = url
        self.signals = Signals()
        # False from a `WriteRejected` error until `probe_storage` succeeds.
        self.is_writable = True

    def mark_unwritable(self) -> None:
        self.is_writable = False

    @abstractmethod
    def read[*Arguments, Result](
        self, operation: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
    ) -> Awaitable[Result]:
        """Run `operation` on one consistent snapshot."""

    @abstractmethod
    def write[*Arguments, Result](
        self, operation: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
    ) -> Awaitable[Result]:
        """Run `operation` atomically, and return after its commit is durable."""

    def write_inline[Result](self, operation: Callable[[Transaction], Result]) -> Awaitable[Result]:
        """Run a short `operation` as `write` does, but possibly on the event loop."""
        return self.write(operation)

    @abstractmethod
    async def listen(self) -> None:
        """Forward the change notifications of other replicas to `signals`, until cancelled."""

    @abstractmethod
    async def close(self) -> None: ...


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        url = None
    if url and url.get_backend_name() in (POSTGRESQL, "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == SQLITE:
        if url.database in (None, "", ":memory:") or url.query:
            raise InvalidInput(
                "A SQLite URL must name a file and have no query, as in sqlite:///threadfold.db. "
                "An in-memory database would lose its data, and connections could not share it."
            )
        return URL.create(SQLITE, database=str(Path(url.database or "").expanduser().resolve()))
    raise InvalidInput("The database URL must be sqlite:///PATH or postgresql://HOST/NAME.")


def get_sqlite_path(url: URL, suffix: str = "") -> Path | None:
    """Return the path of the SQLite file with `suffix` appended, or None on PostgreSQL."""
    return Path(f"{url.database}{suffix}") if url.get_backend_name() == SQLITE else None
