"""Tests of hosted PostgreSQL configurations: connection poolers, roles and default grants."""

import secrets

import psycopg
import pytest
from support.api import wait_until
from support.messages import make_chat
from support.releases import restore_release_database
from support.server import run_command, run_server
from threadfold.core.errors import InvalidInput
from threadfold.persistence.database import parse_url
from threadfold.persistence.migrations import migrate_database

SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT name FROM pg_prepared_statements
"""


def open_backends(pooled_url, count):
    """Use `count` of the pool's backends at once, and return their settings and statements."""
    connections = [psycopg.connect(pooled_url) for _ in range(count)]
    state = [row for connection in connections for row in connection.execute(SESSION_STATE)]
    for connection in connections:
        connection.commit()
        connection.close()
    return state


def run_compaction(server):
    api = server.create_client()
    assert api.compact(api.create(make_chat(20)))["status"] == "READY"


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("backend_count", [1, 2, 3])
def test_transaction_pooling_is_refused_and_leaks_no_session_state(
    postgres, round_robin, backend_count
):
    url = postgres.new_database()
    settings = {"server_round_robin": round_robin, "default_pool_size": backend_count}
    with postgres.run_pgbouncer(url, pool_mode="transaction", **settings) as pooled_url:
        open_backends(pooled_url, backend_count)
        with pytest.raises(InvalidInput, match=r"pooler in transaction.*session mode"):
            migrate_database(parse_url(pooled_url))
        assert open_backends(pooled_url, backend_count) == []
    assert postgres.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'", url) == []


def test_a_server_does_not_start_behind_a_transaction_pooler(postgres):
    migrate_database(parse_url(url := postgres.new_database()))
    with postgres.run_pgbouncer(url, pool_mode="transaction") as pooled_url:
        result = run_command("serve", "--port", 0, database_url=pooled_url)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "pool_mode = session" in result.stderr


def test_session_pooling_works_and_leaks_no_session_state(postgres):
    url = postgres.new_database()
    with postgres.run_pgbouncer(url, pool_mode="session", default_pool_size=40) as pooled_url:
        with run_server(pooled_url) as server:
            run_compaction(server)
        assert open_backends(pooled_url, 30) == []


def create_role(postgres):
    postgres.execute(f"CREATE ROLE {(role := f'role_{secrets.token_hex(4)}')} LOGIN")
    return role


@pytest.fixture
def granting_database(postgres):
    """A database's URL, and a role to which its default privileges grant everything."""
    url, role = postgres.new_database(), create_role(postgres)
    postgres.execute(
        f"""ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {role};
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {role};
        CREATE TABLE operator_table (id int)""",
        url,
    )
    return url, role


def find_accessible_tables(postgres, url, role):
    query = f"""SELECT oid::regclass::text FROM pg_class
        WHERE relnamespace::regnamespace::text IN ('public', 'dbos') AND relkind IN ('r', 'p', 'v')
        AND has_table_privilege('{role}', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')"""
    return {table for (table,) in postgres.execute(query, url)}


def restore_release_with_job_tables(url):
    from dbos import run_dbos_database_migrations

    restore_release_database("0.2.0", url)
    run_dbos_database_migrations(url)


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_default_grants_are_revoked_and_later_grants_are_preserved(
    postgres, granting_database, is_upgrade
):
    url, role = granting_database
    if is_upgrade:
        restore_release_with_job_tables(url)
        exposed = {"messages", "api_keys", "dbos.workflow_status"}
        assert find_accessible_tables(postgres, url, role) > exposed
    with run_server(url) as server:
        run_compaction(server)
        wait_until(lambda: postgres.execute("SELECT to_regclass('dbos.queues')", url)[0][0])
        assert (role in server.log) == is_upgrade
    assert find_accessible_tables(postgres, url, role) == {"operator_table"}
    usage = f"SELECT has_schema_privilege('{role}', 'dbos', 'USAGE')"
    assert postgres.execute(usage, url) == [(False,)]

    postgres.execute(f"GRANT SELECT ON messages, dbos.workflow_status TO {role}", url)
    with run_server(url) as server:
        run_compaction(server)
    expected = {"operator_table", "messages", "dbos.workflow_status"}
    assert find_accessible_tables(postgres, url, role) == expected


def test_a_role_that_cannot_create_the_job_schema_is_refused_until_the_schema_exists(postgres):
    admin_url, role = postgres.new_database(), create_role(postgres)
    url = admin_url.replace("postgres@", f"{role}@")
    postgres.execute(f"GRANT CREATE ON SCHEMA public TO {role}", admin_url)
    result = run_command("serve", "--port", 0, database_url=url)
    assert result.returncode == 1 and "GRANT CREATE ON DATABASE" in result.stderr
    assert postgres.execute("SELECT to_regclass('messages')", admin_url) == [(None,)]

    postgres.execute("CREATE SCHEMA dbos", admin_url)
    with pytest.raises(InvalidInput, match="GRANT USAGE, CREATE ON SCHEMA dbos"):
        migrate_database(parse_url(url))

    postgres.execute(f"GRANT USAGE, CREATE ON SCHEMA dbos TO {role}", admin_url)
    with run_server(url) as server:
        run_compaction(server)
