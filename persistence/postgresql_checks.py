"""Startup checks that reject a PostgreSQL database on which the server would fail later."""

from typing import Any

from sqlalchemy import Connection, Engine

from ..core.errors import InvalidInput

# Other clients of the pool can make one round look like session pooling by chance.
_POOLING_PROBE_ROUNDS = 8


def require_utf8(connection: Connection) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding != "UTF8":
        raise InvalidInput(
            f"The database's encoding is {encoding}, which cannot represent all Unicode text. "
            "Create a database with ENCODING 'UTF8'."
        )


def require_dedicated_sessions(engine: Engine) -> None:
    """Reject a pooler that shares backends between clients, without changing session state."""
    engine = engine.execution_options(isolation_level="AUTOCOMMIT")
    with engine.connect() as first:
        backend_pid = _query_backend_pid(first)
        driver: Any = first.connection.driver_connection
        # A pooler invents the process id of its handshake, so a match means a direct connection.
        if backend_pid == driver.info.backend_pid:
            return
        with engine.connect() as second:
            for _ in range(_POOLING_PROBE_ROUNDS):
                # A FIFO pool moves one client between backends. A LIFO pool gives two the same.
                own_pids = {_query_backend_pid(first), _query_backend_pid(first)}
                if own_pids != {backend_pid} or _query_backend_pid(second) == backend_pid:
                    raise InvalidInput(
                        "The database URL points to a connection pooler in transaction mode, "
                        "which supports neither LISTEN nor session settings. Use "
                        "the database's direct URL, or a pooler in session mode "
                        "(`pool_mode = session` in PgBouncer)."
                    )


def _query_backend_pid(connection: Connection) -> int:
    return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
