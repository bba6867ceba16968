"""Deleted text is removed from the bytes of SQLite's files."""

import asyncio
import random
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from functools import partial

import pytest
from support.api import wait_until
from support.branching import REWIND
from support.chat_client import Chat, create_openai_client
from support.commands import run_command_in_process
from support.database import execute_sql
from support.messages import list_ids, make_chat, make_user
from support.server import PROGRAM, build_environment, run_server
from threadfold.core.errors import Unavailable
from threadfold.core.ids import parse_id
from threadfold.core.search.chunks import hash_term
from threadfold.persistence import sqlite_connection, vacuum
from threadfold.persistence.database import parse_url
from threadfold.persistence.opening import open_database
from threadfold.persistence.signals import ERASED
from threadfold.persistence.sqlite_connection import open_connection
from threadfold.workers import vacuum_scheduler
from threadfold.workers.vacuum_scheduler import VacuumScheduler

pytestmark = pytest.mark.sqlite

KINDS = ["message", "folded", "edit", "block", "branch", "conversation", "owner", "hidden"]
SEARCH = "query ($query: String!) { searchMessages(query: $query) { id } }"
DISABLE_BLOCK = (
    "mutation ($id: ID!) { updateContextBlock(id: $id, input: {enabled: false}) { id } }"
)
DAY_MICROSECONDS = 86_400_000_000


def find_secrets(directory):
    """Search the files in a subprocess, because closing a SQLite file drops a process's locks."""
    command = ["grep", "-raoh", "zq[a-pr-z0-9]*qz", directory]
    return set(subprocess.run(command, capture_output=True, text=True).stdout.split())


def is_vacuum_pending(server):
    return bool(execute_sql(server, "SELECT 1 FROM pending_vacuum"))


def make_secret_message(kind):
    return make_user(f"The code is zq{kind}qz.")


@contextmanager
def run_steady_load(server):
    """Run overlapping reads and writes, so that the WAL is never idle."""
    stop = threading.Event()

    def run_turns(api):
        id = api.create()
        while not stop.wait(0.02):
            api.run_turn(id, make_chat(2), "tokens")
            api.list_messages(id, fields="__typename")

    threads = [threading.Thread(target=run_turns, args=[server.create_client()]) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_deleted_text_is_erased_from_every_file_under_load_and_after_a_kill(tmp_path):
    live_directory, backup_directory = tmp_path / "live", tmp_path / "backups"
    with run_server(f"sqlite:///{live_directory}/test.db") as server:
        api = server.create_client()
        id = api.create([make_secret_message("folded"), *make_chat(6)], title="Codes")
        api.compact(id, autoConfirm=True)
        message, edit, _, branch = list_ids(
            api.append(id, [*map(make_secret_message, ["message", "edit", "kept", "branch"])])
        )
        block = api.add_block(id, content="zqblockqz")["id"]
        other, killed = (
            api.create([make_secret_message("conversation")]),
            api.create([make_secret_message("killed")]),
        )
        partially_purged = api.create([make_secret_message("hidden")])
        api.create([make_secret_message("owner")], owner="ada")
        assert api(SEARCH, query="zqbranchqz") == [{"id": branch}]
        api(REWIND, id=id, after=api.list_messages(id)[-2]["id"])
        remaining = {"zqkeptqz", "zqkilledqz", "zqhiddenqz"}
        assert find_secrets(live_directory) >= remaining | {f"zq{kind}qz" for kind in KINDS}

        with run_steady_load(server):
            api.run_mutation("deleteMessage", message, None)
            first = api.list_messages(id, folded=True)[0]["id"]
            api("mutation ($id: ID!) { deleteMessage(id: $id, force: true) }", id=first)
            api.edit(edit, "Nothing.")
            api.run_mutation("deleteContextBlock", block, None)
            [branch] = list_ids(
                api.get_conversation(id, "branches { nodes { id } }")["branches"]["nodes"]
            )
            api.run_mutation("deleteBranch", branch, None)
            api.run_mutation("deleteConversation", other, None)
            api('mutation { deleteConversations(owner: "ada") }')
            wait_until(
                lambda: find_secrets(live_directory) == remaining and not is_vacuum_pending(server),
                60,
            )

        api.run_mutation("deleteConversation", killed, None)
        server.kill()
        # This is the state of a deletion whose server was killed after the first transaction.
        execute_sql(
            server,
            "UPDATE conversations SET purge_after = 0 "
            f"WHERE key = {parse_id(partially_purged).key}",
        )
        assert server.run_command("backup", backup_directory / "copy.db").returncode == 0
        assert find_secrets(backup_directory) == {"zqkeptqz"}
        # The index leaves out the start of a term that it shares with the one before.
        indexed = (backup_directory / "copy.db").read_bytes()
        assert [
            kind for kind in ("kept", *KINDS) if hash_term(f"zq{kind}qz")[2:].encode() in indexed
        ] == ["kept"]
        server.start()
        wait_until(lambda: find_secrets(live_directory) == {"zqkeptqz"}, 60)
        assert len(api(SEARCH, query="zqkeptqz")) == 1
        assert execute_sql(server, "PRAGMA integrity_check") == [("ok",)]


def test_changing_a_setting_is_not_a_deletion(tmp_path, model):
    with run_server(f"sqlite:///{tmp_path}/test.db", **model.settings) as server:
        api = server.create_client()
        id = api.create(make_chat(2), title="Old", systemPrompt="Old", metadata={"version": 1})
        block = api.add_block(id, content="Notes")["id"]
        execute_sql(
            server,
            "CREATE TABLE deletions (time)",
            "CREATE TRIGGER log_deletion AFTER INSERT ON pending_vacuum "
            "BEGIN INSERT INTO deletions VALUES (new.last_deleted_at); END",
        )
        api.update(id, title="New", systemPrompt="New", metadata={"version": 2}, tokenBudget=3000)
        api(DISABLE_BLOCK, id=block)
        client = Chat(create_openai_client(api), "clock", system="It is 10:00.")
        for minute in range(1, 4):
            client.messages[0]["content"] = f"It is 10:0{minute}."
            client.take_turn(f"Question {minute}")
        assert execute_sql(server, "SELECT count(*) FROM deletions") == [(0,)]
        api.run_mutation("deleteContextBlock", block, None)
        assert execute_sql(server, "SELECT count(*) FROM deletions") == [(1,)]


class DatabaseWithLeftovers:
    """An open database whose pages contain copies of deleted rows, which only VACUUM removes."""

    def __init__(self, runner, path):
        self.runner, self.path, self.database_url = runner, path, f"sqlite:///{path}"
        self.open()
        generator, self.rows = random.Random(1), {}
        with closing(open_connection(path)) as connection:
            connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, text TEXT)")
            # SQLite leaves such copies only by chance. Without `secure_delete`, it always does.
            connection.execute("PRAGMA secure_delete=OFF")
            for id in range(2000):
                self.rows[id] = f"zq{id}qz{'.' * generator.randrange(1000)}"
            with connection:
                connection.execute("BEGIN")
                connection.executemany("INSERT INTO t VALUES (?, ?)", self.rows.items())
            connection.execute("DELETE FROM t WHERE id % 10 = 0")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.deleted = {self.rows.pop(id).rstrip(".") for id in range(0, 2000, 10)}
        self.record_deletion()
        assert self.has_residual_data()

    def open(self):
        self.database = self.runner.run(open_database(parse_url(self.database_url)))
        self.scheduler = VacuumScheduler(self.database)

    def close(self):
        self.runner.run(self.database.close())

    def record_deletion(self):
        async def mark_erased():
            await self.database.write(lambda tx: tx.changed_ids.add(ERASED))

        self.runner.run(mark_erased())

    def run_scheduler(self):
        self.runner.run(self.scheduler.run_due_work())

    def has_residual_data(self):
        return bool(find_secrets(self.path.parent) & self.deleted)

    def assert_intact(self):
        assert dict(execute_sql(self, "SELECT * FROM t")) == self.rows
        assert execute_sql(self, "PRAGMA integrity_check") == [("ok",)]

    def assert_vacuumed(self):
        assert not self.has_residual_data() and not is_vacuum_pending(self)
        self.assert_intact()


@pytest.fixture
def small_database(tmp_path):
    with (
        asyncio.Runner() as runner,
        closing(DatabaseWithLeftovers(runner, tmp_path / "a.db")) as database,
    ):
        yield database


@pytest.fixture
def large_database(small_database, monkeypatch):
    monkeypatch.setattr(vacuum_scheduler, "SMALL_DATABASE_BYTES", 100_000)
    return small_database


def test_a_small_database_is_vacuumed_immediately_and_later_deletions_are_batched(small_database):
    small_database.run_scheduler()
    small_database.assert_vacuumed()
    small_database.record_deletion()
    small_database.run_scheduler()
    assert is_vacuum_pending(small_database)


def test_a_large_database_is_checkpointed_immediately_and_vacuumed_when_idle(large_database):
    large_database.run_scheduler()
    assert large_database.path.with_name("a.db-wal").stat().st_size == 0
    assert large_database.has_residual_data()
    large_database.database.last_write_at -= vacuum_scheduler.IDLE_SECONDS
    large_database.run_scheduler()
    large_database.assert_vacuumed()


def test_the_deadline_of_a_busy_database_persists_across_a_restart_and_later_deletions(
    large_database,
):
    execute_sql(
        large_database,
        f"UPDATE pending_vacuum SET first_deleted_at = first_deleted_at - {DAY_MICROSECONDS}",
    )
    large_database.close()
    large_database.open()
    large_database.record_deletion()
    large_database.run_scheduler()
    large_database.assert_vacuumed()


def run_before_vacuum(monkeypatch, action):
    class HookedConnection(sqlite_connection.DurableConnection):
        def execute(self, sql, *parameters):
            if sql == "VACUUM":
                action()
            return super().execute(sql, *parameters)

    monkeypatch.setattr(sqlite_connection, "DurableConnection", HookedConnection)


def test_a_write_interrupts_the_vacuum_of_an_idle_database(large_database, monkeypatch):
    large_database.database.last_write_at -= vacuum_scheduler.IDLE_SECONDS
    monkeypatch.setattr(vacuum, "_INSTRUCTIONS_PER_ABORT_CHECK", 10)
    write = partial(asyncio.run_coroutine_threadsafe, loop=large_database.runner.get_loop())

    async def submit_write():
        await large_database.database.write(lambda tx: None)

    run_before_vacuum(monkeypatch, lambda: write(submit_write()).result())
    large_database.run_scheduler()
    assert large_database.has_residual_data() and is_vacuum_pending(large_database)
    large_database.assert_intact()


def test_a_deletion_during_a_vacuum_stays_pending(small_database, monkeypatch):
    run_before_vacuum(monkeypatch, small_database.record_deletion)
    vacuum.vacuum_database(small_database.path)
    assert is_vacuum_pending(small_database)


def test_a_long_read_postpones_the_checkpoint_and_the_vacuum(small_database, monkeypatch):
    with closing(sqlite3.connect(small_database.path)) as reader, monkeypatch.context() as patch:
        patch.setattr(vacuum, "_CHECKPOINT_TIMEOUT_SECONDS", 0.2)
        reader.execute("BEGIN").execute("SELECT 1 FROM t").fetchall()
        small_database.record_deletion()
        with pytest.raises(Unavailable, match="long transaction"):
            small_database.run_scheduler()
        assert is_vacuum_pending(small_database)
    small_database.run_scheduler()
    small_database.assert_vacuumed()


def test_a_vacuum_that_cannot_write_its_copy_preserves_the_data_and_stays_pending(small_database):
    small_database.close()
    max_file_bytes = small_database.path.stat().st_size // 2
    result = subprocess.run(
        ["bash", "-c", f'ulimit -f {max_file_bytes // 1024}; exec "$0" vacuum', PROGRAM],
        env=build_environment(database_url=small_database.database_url),
        capture_output=True,
        text=True,
    )
    small_database.open()
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "No data was lost" in result.stderr and "disk space" in result.stderr
    assert is_vacuum_pending(small_database)
    small_database.assert_intact()
    small_database.run_scheduler()
    small_database.assert_vacuumed()


def test_the_command_vacuums_with_and_without_a_server(small_database):
    small_database.close()
    assert (
        run_command_in_process("vacuum", database_url=small_database.database_url).returncode == 0
    )
    small_database.open()
    small_database.assert_vacuumed()
    with run_server(small_database.database_url) as server, run_steady_load(server):
        # The server does not know of this deletion, so only the command can remove its text.
        execute_sql(small_database, "PRAGMA secure_delete=OFF", "DELETE FROM t WHERE id = 1")
        small_database.deleted = {small_database.rows.pop(1).rstrip(".")}
        assert small_database.has_residual_data()
        result = server.run_command("vacuum")
        assert result.returncode == 0, result.stderr
        small_database.assert_vacuumed()


def test_a_merge_removes_deleted_terms_from_the_page_keys_of_the_search_index(small_database):
    generator = random.Random(2)
    terms = {rowid: f"{generator.getrandbits(64):016x}" for rowid in range(1, 6000)}
    with closing(open_connection(small_database.path)) as connection, connection:
        connection.execute("BEGIN")
        connection.executemany("INSERT INTO search (rowid, terms) VALUES (?, ?)", terms.items())
        connection.execute("INSERT INTO search (search) VALUES ('optimize')")
        connection.executemany(
            "INSERT INTO search (search, rowid, terms) VALUES ('delete', ?, ?)",
            [(rowid, terms.pop(rowid)) for rowid in range(1, 6000, 2)],
        )

    def find_stale_keys():
        keys = [
            key[1:].decode()
            for (key,) in execute_sql(small_database, "SELECT term FROM search_idx")
        ]
        return [key for key in keys if not any(term.startswith(key) for term in terms.values())]

    assert find_stale_keys()
    with closing(open_connection(small_database.path)) as connection:
        vacuum.merge_search_indexes(connection)
    assert find_stale_keys() == []
    assert execute_sql(small_database, f"SELECT rowid FROM search('\"{terms[2]}\"')") == [(2,)]
    small_database.assert_intact()
