"""Heartbeats, by which replicas on PostgreSQL detect that another replica has crashed or hung."""

from sqlalchemy import URL, BigInteger, bindparam, select, text

from .sql import Statement, Transaction
from .tables import replicas

# Heartbeats use the database's clock, because the clocks of the replicas may differ.
_NOW = Statement(text("SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"))
_ALIVE = Statement(
    select(replicas.c.id).where(replicas.c.seen_at >= bindparam("since", type_=BigInteger))
)
_DELETE_EXPIRED = Statement(
    replicas.delete().where(replicas.c.seen_at < bindparam("before", type_=BigInteger))
)
_APPLICATION_NAME_PREFIX = "threadfold-"
_FENCE = Statement(
    text(f"""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user AND xact_start IS NOT NULL
        AND application_name IN (
            SELECT '{_APPLICATION_NAME_PREFIX}' || id FROM replicas WHERE seen_at < :before
        )
    """)
)
_DAY_MICROSECONDS = 86_400_000_000


def add_application_name(url: URL, replica_id: str) -> URL:
    """Return `url` with the name that identifies the connections of a replica."""
    return url.update_query_dict({"application_name": _APPLICATION_NAME_PREFIX + replica_id})


def record_heartbeat(tx: Transaction, replica_id: str) -> None:
    now = tx.fetch_value(_NOW)
    if not tx.delete_rows(replicas, id=replica_id):
        tx.execute_statement(_DELETE_EXPIRED, before=now - _DAY_MICROSECONDS)
    tx.insert_rows(replicas, [(replica_id, now)])


def delete_replica(tx: Transaction, replica_id: str) -> None:
    tx.delete_rows(replicas, id=replica_id)


def list_live_replica_ids(tx: Transaction, timeout_seconds: float) -> set[str]:
    return set(tx.fetch_column(_ALIVE, since=_get_time_before(tx, timeout_seconds)))


def fence_expired_replicas(tx: Transaction, timeout_seconds: float) -> int:
    """Terminate the open transactions of replicas without a recent heartbeat. Return their count.

    Terminating a transaction releases its locks. PostgreSQL's own timeouts do not detect a client
    that hung while it was sending a statement.
    """
    return len(tx.fetch_rows(_FENCE, before=_get_time_before(tx, timeout_seconds)))


def _get_time_before(tx: Transaction, seconds: float) -> int:
    return tx.fetch_value(_NOW) - int(seconds * 1_000_000)
