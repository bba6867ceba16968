"""Tests of the database's tables, files and backups, and of the move to PostgreSQL."""

import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import inspect
from starlette.testclient import TestClient
from support.api import CONTEXT, MESSAGE, wait_until
from support.commands import run_command_in_process
from support.messages import make_dialogue, make_user
from support.server import Server, run_command
from threadfold.core.errors import InvalidInput, Unavailable
from threadfold.persistence.database import parse_url
from threadfold.persistence.migrations import VERSION_TABLE, migrate_database, open_transaction
from threadfold.persistence.tables import metadata
from threadfold.server.app import create_app
from threadfold.server.settings import Settings

SPECIAL_CHARACTERS = "Tab\t, line\r\n, \\N, \\., 'quote', 中文 and 🧵"


def make_parcel_chat(count):
    return make_dialogue(f"Parcel {n} weighs {n + 3} kilos." for n in range(count))


def get_file_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def describe_schema(url):
    """Return the tables as the database reports them, with partial indexes and cascades."""
    with open_transaction(url) as connection:
        inspector = inspect(connection)
        indexes = connection.exec_driver_sql(
            "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
            if connection.dialect.name == "sqlite"
            else "SELECT indexname, indexdef FROM pg_indexes "
            "WHERE schemaname = 'public' AND tablename != 'threadfold_version' "
            "AND indexname != 'search'"
        )
        # A migration appends columns, with defaults for the rows there are, and renames others.
        return {name: sql.replace('"', "") for name, sql in indexes} | {
            table: [
                {(c["name"], str(c["type"]), c["nullable"]) for c in columns},
                inspector.get_pk_constraint(table),
                [key | {"name": None} for key in inspector.get_foreign_keys(table)],
            ]
            for table in inspector.get_table_names()
            if table == "search_chunks"
            or not table.startswith(("search", "pending_vacuum", VERSION_TABLE))
            for columns in [inspector.get_columns(table)]
        }


def test_the_migration_builds_exactly_the_declared_tables(new_database):
    migrated, declared = parse_url(new_database()), parse_url(new_database())
    migrate_database(migrated)
    with open_transaction(declared) as connection:
        metadata.create_all(connection)
    assert describe_schema(migrated) == describe_schema(declared)
    assert describe_schema(migrated).keys() > metadata.tables.keys()


def test_a_database_from_a_newer_release_is_rejected_unmodified(new_database):
    url = new_database()
    migrate_database(parse_url(url))
    with open_transaction(parse_url(url)) as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    result = run_command("serve", "--port", 0, database_url=url)
    assert result.returncode == 1
    assert "newer Threadfold" in result.stderr and "Traceback" not in result.stderr
    with open_transaction(parse_url(url)) as connection:
        assert connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").all() == [("9999",)]


def test_a_file_that_is_not_a_database_is_rejected_unmodified(tmp_path):
    (database_file := tmp_path / "letter.db").write_text("Dear all, " * 100)
    with pytest.raises(Unavailable, match=r"letter\.db.*not a database"):
        migrate_database(parse_url(f"sqlite:///{database_file}"))
    assert database_file.read_text() == "Dear all, " * 100


def test_a_failure_to_connect_does_not_show_the_password(postgres):
    url = postgres.get_url("absent").replace("postgres@", "postgres:hunter2@")
    with pytest.raises(Unavailable, match='"absent" does not exist') as failure:
        migrate_database(parse_url(f"{url}?password=hunter2"))
    assert "hunter2" not in str(failure.value)


def test_a_database_with_a_non_utf8_encoding_is_rejected(postgres):
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(InvalidInput, match=r"LATIN1.*UTF8"):
        migrate_database(parse_url(postgres.get_url("latin")))


@pytest.fixture(scope="module")
def database_file(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "new directory" / "live.db"


@pytest.fixture(scope="module")
def live_server(database_file):
    """A server on SQLite, whichever database the other tests use."""
    with Server(f"sqlite:///{database_file}") as server:
        yield server


@pytest.mark.sqlite
def test_only_the_owner_can_read_the_data_files(live_server, database_file):
    api = live_server.create_client()
    id = api.create(make_parcel_chat(6))
    # More jobs than a group may run, so that the queue and its file are needed.
    mutations = "".join(f"n{n}: startCompaction(conversationId: $id) {{ id }} " for n in range(8))
    jobs = api(f"mutation ($id: ID!) {{ {mutations} }}", id=id)
    for job in jobs.values():
        api.wait_for_compaction(job["id"])
    run_command_in_process(
        "credential", "set", "default", "HUBSPOT", input="pat-example", **live_server.settings
    )
    modes = {
        path.name.removeprefix(database_file.name): get_file_mode(path)
        for path in database_file.parent.iterdir()
    }
    assert modes.keys() >= {"", "-wal", "-shm", ".lock", ".key"}
    assert set(modes.values()) == {0o600}
    assert get_file_mode(database_file.parent) == 0o700


@pytest.mark.sqlite
def test_a_backup_taken_during_writes_is_one_consistent_state(live_server, tmp_path):
    api, stop_event = live_server.create_client(), threading.Event()
    id = api.create(make_parcel_chat(10))

    def append_until_stopped():
        while not stop_event.wait(0.005):
            api.append(id, make_parcel_chat(5), fields="id")

    with ThreadPoolExecutor(1) as thread:
        append_future = thread.submit(append_until_stopped)
        wait_until(lambda: len(api.list_messages(id, fields="id")) > 10)
        result = live_server.run_command("backup", copy := tmp_path / "copy.db")
        stop_event.set()
        append_future.result()
    assert result.returncode == 0, result.stderr
    assert [*tmp_path.iterdir()] == [copy] and get_file_mode(copy) == 0o600
    with Server(f"sqlite:///{copy}") as restored:
        restored_api = restored.create_client(api.key)
        restored_messages = restored_api.list_messages(id)
        assert len(restored_messages) > 10 and len(restored_messages) % 5 == 0
        assert restored_messages == api.list_messages(id)[: len(restored_messages)]
        assert restored_api.get_conversation(id, "messages { totalCount }")["messages"][
            "totalCount"
        ] == len(restored_messages)
        assert restored_api.get_conversation(id, 'searchMessages(query: "kilos") { id }')[
            "searchMessages"
        ]


@pytest.mark.sqlite
def test_every_connection_flushes_the_drive_cache_on_macos(tmp_path, monkeypatch):
    settings_by_file, connect = {}, sqlite3.connect

    def record_settings(database_file, *arguments, factory=sqlite3.Connection, **options):
        class RecordingConnection(factory):
            def close(self):
                pragmas = ("fullfsync", "checkpoint_fullfsync")
                values = {self.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas}
                settings_by_file.setdefault(Path(database_file).name, set()).update(values)
                super().close()

        return connect(database_file, *arguments, factory=RecordingConnection, **options)

    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", record_settings)
    url = f"sqlite:///{tmp_path}/test.db"
    with TestClient(create_app(Settings(database_url=url))):
        wait_until((tmp_path / "test.db.jobs").exists)
    for arguments in (["vacuum"], ["backup", tmp_path / "copy.db"]):
        assert run_command_in_process(*arguments, database_url=url).returncode == 0
    assert settings_by_file == {"test.db": {1}, "test.db.jobs": {1}, "snapshot": {1}}


@pytest.mark.sqlite
def test_a_backup_never_overwrites_a_file(live_server, tmp_path):
    (copy := tmp_path / "copy.db").write_text("Precious")
    result = run_command_in_process("backup", copy, **live_server.settings)
    assert result.returncode == 1 and "already exists" in result.stderr
    assert copy.read_text() == "Precious"


@pytest.mark.sqlite
def test_a_failed_backup_leaves_no_file(tmp_path):
    (corrupt_file := tmp_path / "broken.db").write_text("Not a database. " * 100)
    result = run_command_in_process(
        "backup", tmp_path / "copy.db", database_url=f"sqlite:///{corrupt_file}"
    )
    assert result.returncode == 1 and "not a database" in result.stderr
    assert [*tmp_path.iterdir()] == [corrupt_file]


@pytest.mark.sqlite
def test_sqlite_refuses_a_second_server_and_several_workers(live_server):
    for arguments, reason in [((), "supports only one"), (("--workers", 2), "--workers 1")]:
        result = live_server.run_command("serve", "--port", 0, *arguments)
        assert result.returncode == 1
        assert reason in result.stderr and "PostgreSQL" in result.stderr


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "mysql://db/x", "a.db"])
def test_an_unsupported_database_url_is_rejected(url):
    with pytest.raises(InvalidInput, match="sqlite:///"):
        parse_url(url)


def read_conversation_state(api, id):
    search_field = 'searchMessages(query: "parcel 7 中文") { id }'
    return [
        api.list_messages(id, folded=True, fields=f"{MESSAGE} foldedBy {{ id }}"),
        api.get_context(id, CONTEXT, recallTokens=200, recallQuery="parcel 12"),
        api.get_conversation(
            id, f"title metadata createdAt contextBlocks {{ id content }} {search_field}"
        ),
    ]


def test_a_move_copies_all_data_to_postgresql(postgres, tmp_path):
    target = postgres.new_database()
    with Server(f"sqlite:///{tmp_path}/old.db") as old_server:
        api = old_server.create_client()
        id = api.create(
            make_parcel_chat(1200), title=SPECIAL_CHARACTERS, metadata={"big": 2**62, "small": 0.1}
        )
        pinned = api.append(id, [make_user(SPECIAL_CHARACTERS)], key="once")
        api.run_mutation("pinMessage", pinned[0]["id"])
        api.add_block(id, title="Notes", content=SPECIAL_CHARACTERS)
        compaction = api.compact(id, autoConfirm=True, keepRecent=4, maxTokens=300)
        expected_state = read_conversation_state(api, id)
        assert (
            "A server is running"
            in run_command_in_process("move", target, **old_server.settings).stderr
        )
    result = old_server.run_command("move", target)
    assert result.returncode == 0 and "1 conversation(s) with 1,202 messages" in result.stderr

    with Server(target) as new_server:
        api = new_server.create_client(api.key)
        assert read_conversation_state(api, id) == expected_state
        assert api.get_compaction(compaction["id"]) == compaction
        replayed = api.append(id, [make_user(SPECIAL_CHARACTERS)], key="once")
        assert replayed[0]["id"] == pinned[0]["id"]
        api.run_mutation("undoCompaction", compaction["id"])
        assert len(api.list_messages(id, fields="id")) == 1201
    repeated = run_command_in_process("move", target, **old_server.settings)
    assert repeated.returncode == 1 and "already contains" in repeated.stderr


def test_a_move_that_fails_changes_nothing(postgres, tmp_path):
    source, target = f"sqlite:///{tmp_path}/old.db", postgres.new_database()
    Server(source).create_key()
    migrate_database(parse_url(target))
    postgres.execute("ALTER TABLE groups ADD CONSTRAINT broken CHECK (false)", target)
    result = run_command_in_process("move", target, database_url=source)
    assert result.returncode == 1 and "changed nothing" in result.stderr
    assert "Traceback" not in result.stderr
    assert postgres.execute("SELECT count(*) FROM api_keys", target) == [(0,)]
