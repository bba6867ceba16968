"""Schema migration with Alembic. A lock ensures that concurrent servers migrate only once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from ...core.errors import Conflict, Unavailable
from .. import postgresql_checks, privileges
from ..sql import SQLITE
from ..sqlite_connection import DurableConnection
from ..tables import metadata

logger = logging.getLogger(__name__)

HEAD = "0003"
VERSION_TABLE = "threadfold_version"
_ADVISORY_LOCK_ID = 0x7468_7265_6164
# Up to this revision, tables kept the grants of the database's default privileges.
_LAST_REVISION_WITH_DEFAULT_GRANTS = "0002"


def redact_url(url: URL) -> str:
    """Return `url` without its password and its query, which may also contain a password."""
    backend = url.get_backend_name()
    return f"{url.database}" if backend == SQLITE else f"{url.set(drivername=backend, query={})}"


@contextmanager
def _open_engine(url: URL) -> Iterator[Engine]:
    options: dict[str, Any] = {"timeout": 30, "factory": DurableConnection}
    if url.get_backend_name() != SQLITE:
        # A prepared statement would stay on a pooler's backend.
        options = {"connect_timeout": 10, "client_encoding": "utf8", "prepare_threshold": None}
    try:
        yield create_engine(url, poolclass=NullPool, connect_args=options)
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise Unavailable(f"The database {redact_url(url)} cannot be used: {cause}") from None


@contextmanager
def open_transaction(url: URL) -> Iterator[Connection]:
    """Open a transaction on a new connection, without foreign key checks on SQLite."""
    with _open_engine(url) as engine, engine.begin() as connection:
        yield connection


def lock_schema(connection: Connection) -> None:
    """Block schema changes by other replicas on PostgreSQL until the transaction ends."""
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})")


def migrate_database(url: URL) -> None:
    if url.get_backend_name() != SQLITE:
        _migrate_postgresql(url)
        return
    with open_transaction(url) as connection:
        if _get_revision(connection) != HEAD:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            _upgrade_to_head(connection)


def _migrate_postgresql(url: URL) -> None:
    with _open_engine(url) as engine:
        postgresql_checks.require_dedicated_sessions(engine)
    with open_transaction(url) as connection:
        is_current = _get_revision(connection) == HEAD
        if not (is_current and privileges.has_job_schema(connection)):
            postgresql_checks.require_utf8(connection)
            lock_schema(connection)
        privileges.ensure_job_schema(connection)
        if not is_current:
            _upgrade_without_default_grants(connection)


def _upgrade_without_default_grants(connection: Connection) -> None:
    version, names = _get_revision(connection), [*metadata.tables, VERSION_TABLE]
    old_oids = privileges.find_table_oids(connection, names)
    _upgrade_to_head(connection)
    oids = privileges.find_table_oids(connection, names)
    if version is None or version > _LAST_REVISION_WITH_DEFAULT_GRANTS:
        privileges.revoke_table_grants(connection, oids - old_oids)
        return
    oids |= privileges.find_job_table_oids(connection)
    roles = privileges.revoke_table_grants(connection, oids)
    if roles := roles | privileges.revoke_job_schema_grants(connection):
        logger.warning(
            "Revoked the privileges of %s on Threadfold's tables. Repeat any intended GRANT.",
            ", ".join(sorted(roles)),
        )


def _get_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _upgrade_to_head(connection: Connection) -> None:
    # Alembic takes a third of a second to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    version = _get_revision(connection)
    if version and version > HEAD:
        raise Conflict(
            f"The database was written by a newer Threadfold (revision {version}; this release "
            f"supports up to {HEAD}). Upgrade Threadfold."
        )
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, HEAD)
