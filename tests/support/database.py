"""Direct access to a server's database."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg


def execute_sql(server, *statements):
    """Execute `statements` in one transaction, and return the rows of the last one, if any."""
    url = server.database_url
    if url.startswith("sqlite"):
        database = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
    else:
        database = psycopg.connect(url)
    with closing(database), database:
        *_, cursor = map(database.execute, statements)
        return cursor.description and cursor.fetchall()


def find_tables_containing(server, *needles):
    """Return the tables, including the job queue's, that contain any of `needles`."""
    iterate_rows = (
        _iterate_sqlite_rows
        if server.database_url.startswith("sqlite")
        else _iterate_postgresql_rows
    )
    return {
        table
        for table, row in iterate_rows(server.database_url)
        if any(needle.lower() in row.lower() for needle in needles)
    }


def _iterate_sqlite_rows(url):
    path = url.removeprefix("sqlite:///")
    for file in filter(Path.exists, (Path(path), Path(f"{path}.jobs"))):
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True, timeout=30)) as database:
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            for (table,) in database.execute(tables).fetchall():
                for row in database.execute(f'SELECT * FROM "{table}"'):
                    yield table, repr(row)


def _iterate_postgresql_rows(url):
    with psycopg.connect(url, autocommit=True) as database:
        tables = (
            "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'dbos')"
        )
        for schema, table in database.execute(tables).fetchall():
            for (row,) in database.execute(f'SELECT t::text FROM "{schema}"."{table}" t'):
                yield table, row
