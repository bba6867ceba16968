"""The databases and exports of every release open without loss, and remain usable."""

import json
import subprocess
import sys
from typing import NamedTuple

import pytest
from support.api import Api, expect_error, wait_until
from support.chat_client import Chat, create_openai_client
from support.database import execute_sql
from support.exports import import_file
from support.formats import make_image_part
from support.messages import make_ticket_chat, make_tool_result, make_user
from support.prompts import apply_compaction, assert_calls_are_answered
from support.releases import (
    GROUP,
    IDEMPOTENT_MESSAGES,
    read_branches,
    read_visible_state,
    restore_release_database,
)
from support.server import Server, run_server
from threadfold.core.ids import parse_id

pytestmark = pytest.mark.xdist_group("upgrade")

# The process is killed in revision 0003, after the renames and after a new table has been filled.
INTERRUPTED_MIGRATION = """import os, signal, sys
from alembic import op
from threadfold.persistence.database import parse_url
from threadfold.persistence.migrations import migrate_database
create_index = op.create_index
def kill_or_create_index(name, *arguments, **options):
    if name == "answers_by_digest":
        os.kill(os.getpid(), signal.SIGKILL)
    create_index(name, *arguments, **options)
op.create_index = kill_or_create_index
migrate_database(parse_url(sys.argv[1]))"""


class UpgradedRelease(NamedTuple):
    server: Server
    api: Api
    facts: dict


def dump_tables(server):
    """Return the rows of every table, by table name."""
    list_tables = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        if server.database_url.startswith("sqlite")
        else "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    )
    return {
        table: sorted(map(repr, execute_sql(server, f'SELECT * FROM "{table}"')))
        for (table,) in execute_sql(server, list_tables)
    }


def serve_upgraded_release(version, url, model):
    """Yield a server on a release's database, whose first migration attempt was killed."""
    facts = restore_release_database(version, url)
    tables_before = dump_tables(Server(url))
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_MIGRATION, url]).returncode == -9
    assert dump_tables(Server(url)) == tables_before
    with run_server(url, **model.settings) as server:
        yield UpgradedRelease(server, server.create_client(server.create_key(GROUP)), facts)


@pytest.fixture(scope="module")
def release_0_1_0(new_database, scripted_model):
    yield from serve_upgraded_release("0.1.0", new_database(), scripted_model)


@pytest.fixture(scope="module")
def release_0_2_0(new_database, scripted_model):
    yield from serve_upgraded_release("0.2.0", new_database(), scripted_model)


@pytest.fixture(params=["release_0_1_0", "release_0_2_0"])
def release(request, model):
    return request.getfixturevalue(request.param)


def import_export(api, facts):
    """Import the export in `facts`, and return `facts` with the ids of the imported copy."""
    [copy], _ = import_file(api, facts["export"].encode(), "old.json")
    old_key, new_key = (id.partition("_")[2] for id in (facts["id"], copy["id"]))
    return json.loads(json.dumps(facts).replace(old_key, new_key))


def get_explicit_settings(server, id):
    query = f"SELECT explicit_settings FROM conversations WHERE key = {parse_id(id).key}"
    return execute_sql(server, query)[0][0]


def test_default_settings_are_not_marked_as_explicit(release):
    assert get_explicit_settings(release.server, release.facts["id"]) == ""


def test_settings_that_a_caller_changed_are_marked_as_explicit(release_0_2_0):
    server, _, facts = release_0_2_0
    ids = facts["configured"] | {name: chat["id"] for name, chat in facts["chats"].items()}
    assert {name: get_explicit_settings(server, id) for name, id in ids.items()} == {
        "long_window": "window_size",
        "auto_compaction": "auto_compaction",
        "without_id": "",
        "with_id": "",
        "short_window": "window_size",
        "no_auto_compaction": "auto_compaction window_size",
        "own_threshold": "auto_compaction",
    }


def test_each_chat_continues_in_its_conversation_with_its_settings(release_0_2_0, model):
    _, api, facts = release_0_2_0
    settings = "windowSize autoCompaction { threshold size keepRecent }"
    with create_openai_client(api) as client:
        for recorded in facts["chats"].values():
            id, chat = recorded["id"], Chat(client, recorded["chat_id"])
            old_settings, old_messages = api.get_conversation(id, settings), api.list_messages(id)
            chat.messages = list(recorded["messages"])
            assert chat.take_turn("After the upgrade.") == id
            assert api.list_messages(id)[:-2] == old_messages
            assert api.get_conversation(id, settings) == old_settings
            assert read_branches(api, id) == []


@pytest.mark.parametrize("origin", ["export", "database"])
def test_a_branch_and_its_search_entries_are_preserved(release_0_2_0, origin):
    _, api, facts = release_0_2_0
    facts = import_export(api, facts["branched"]) if origin == "export" else facts["branched"]
    id = facts["id"]

    def search_messages(query):
        matches = api.get_conversation(id, f'searchMessages(query: "{query}") {{ id content }}')
        return matches["searchMessages"]

    assert read_branches(api, id) == facts["branches"] != []
    [match] = search_messages("pangolin")
    assert match["content"] == "The pangolin sleeps."
    [branch] = api.get_conversation(id, "branches { nodes { id } }")["branches"]["nodes"]
    api.run_mutation("switchBranch", branch["id"])
    assert search_messages("message 3")[0]["content"] == "Message 3."
    api.run_mutation("deleteMessage", match["id"], None)
    assert search_messages("pangolin") == []


@pytest.mark.sqlite
def test_the_search_index_does_not_rewrite_pages_on_deletion(release):
    setting = "SELECT 1 FROM search_config WHERE k = 'secure-delete' AND v"
    assert execute_sql(release.server, setting) == []


@pytest.mark.parametrize("origin", ["export", "database"])
def test_messages_and_compactions_are_preserved_and_usable(release, origin):
    _, api, facts = release
    if origin == "export":
        facts = import_export(api, facts)
    id = facts["id"]
    assert read_visible_state(api, id) == facts["observed"]
    for word in ("invoices OPS-5003", "zebra"):
        [match] = api.get_conversation(
            id, f'searchMessages(query: "{word}", first: 1) {{ content }}'
        )["searchMessages"]
        assert word.split()[-1] in match["content"]

    if origin == "database":
        replayed = api.append(id, IDEMPOTENT_MESSAGES, key="once")
        assert [message["chatMessage"] for message in replayed] == IDEMPOTENT_MESSAGES
        assert read_visible_state(api, id) == facts["observed"]
    api.append(id, [make_tool_result("b")])
    api.run_mutation("confirmCompaction", facts["waiting"])
    assert_calls_are_answered(api.get_prompt(id))
    api.run_mutation("undoCompaction", facts["waiting"])

    # A deletion still reaches each kind of compaction input.
    def is_erased(compaction):
        return api.get_compaction(compaction)["summary"] is None

    assert not any(map(is_erased, [facts["waiting"], facts["block_preview"], *facts["undone"]]))
    api.run_mutation("deleteContextBlock", facts["previewed_block"], None)
    assert is_erased(facts["block_preview"])
    api.run_mutation("deleteMessage", facts["pin_read_by_waiting"], None)
    assert is_erased(facts["waiting"]) and not is_erased(facts["undone"][0])
    api.run_mutation("deleteMessage", facts["read_by_undone"], None)
    assert is_erased(facts["undone"][0])

    with expect_error("CONFLICT", "Undo that compaction first"):
        api.run_mutation("undoCompaction", facts["nested"][0])
    for compaction in (facts["merged"], *reversed(facts["nested"])):
        api.run_mutation("undoCompaction", compaction)
    assert [m["chatMessage"] for m in api.list_messages(id)[:18]] == make_ticket_chat(18)
    assert len(api.list_blocks(id)) == 3
    apply_compaction(api, id)
    context = api.get_context(id, windowSize="FULL")
    assert context["fits"] and context["omittedMessages"] == 0


def test_stored_image_tokens_are_recounted_and_the_totals_are_updated(new_database):
    server = Server(new_database())
    facts, image_message = (
        restore_release_database("0.1.0", server.database_url),
        make_user([make_image_part(1920, 1080)]),
    )
    condition = "role = 'user' AND summary_of = 0"
    execute_sql(
        server, f"UPDATE messages SET body = '{json.dumps(image_message)}' WHERE {condition}"
    )
    with server:
        api = server.create_client(server.create_key(GROUP))
        api.run_mutation("undoCompaction", facts["nested"][-1])
        assert execute_sql(server, f"SELECT DISTINCT tokens FROM messages WHERE {condition}") == [
            (2769,)
        ]
        active_tokens_query = (
            "SELECT sum(tokens) FROM messages WHERE folded_by = 0 AND status = 'COMMITTED'"
        )
        assert execute_sql(server, "SELECT active_tokens FROM conversations") == execute_sql(
            server, active_tokens_query
        )


def test_a_pending_deletion_from_the_earlier_release_is_completed(new_database):
    server = Server(new_database())
    restore_release_database("0.1.0", server.database_url)
    execute_sql(server, "UPDATE conversations SET group_name = ''")
    with server:
        wait_until(lambda: execute_sql(server, "SELECT count(*) FROM messages") == [(0,)])
