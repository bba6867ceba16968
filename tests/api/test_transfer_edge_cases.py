import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from support.api import wait_until
from support.commands import run_command_in_process
from support.database import execute_sql
from support.exports import encode_zip, export_conversation, import_file
from support.server import Server
from threadfold.domain.import_export.storing import MAX_MESSAGES_PER_WRITE

CALL = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
# Its tool call ends one write, and the result begins the next.
LONG = [
    *[{"role": "user", "content": "Hi"}] * (MAX_MESSAGES_PER_WRITE - 1),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Shipped."},
]


def list_hidden_titles(server):
    rows = execute_sql(server, "SELECT title FROM conversations WHERE purge_after IS NOT NULL")
    return [title for (title,) in rows]


def test_concurrent_imports_store_a_long_conversation_once_and_completely(api, server):
    file = [{"messages": [{"role": "user", "content": "Hi"}]}]
    file.append({"title": "Raced", "messages": LONG})

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(import_file, [api] * 3, [file] * 3))

    assert [failure["code"] for _, skipped in results for failure in skipped] == ["CONFLICT"] * 4
    listed = api("{ conversations { nodes { messages { totalCount } } } }")["nodes"]
    assert sorted(conversation["messages"]["totalCount"] for conversation in listed) == [
        1,
        MAX_MESSAGES_PER_WRITE + 1,
    ]
    assert "Raced" not in list_hidden_titles(server)


def test_a_long_export_round_trips_or_stores_nothing(api, server):
    id = api.create(LONG, title="Long export")
    [result] = api.get_conversation(id, "messages(last: 1) { nodes { id } }")["messages"]["nodes"]
    api.run_mutation("pinMessage", result["id"])
    api.wait_for_compaction(api.start_compaction(id, autoConfirm=True))
    archive = json.loads(export_conversation(api, id))

    [copy], _ = import_file(api, archive)

    assert json.loads(export_conversation(api, copy["id"])) == archive
    assert api.get_prompt(copy["id"]) == api.get_prompt(id)

    archive["messages"][-1]["pinned"] = False
    imported, [failure] = import_file(api, archive)

    assert (imported, failure["code"]) == ([], "INVALID_INPUT")
    assert "Long export" not in list_hidden_titles(server)


def test_a_zipped_message_over_the_request_limit_is_rejected(api):
    file = [{"messages": [{"role": "user", "content": text}]} for text in ("a" * 2**25, "Hi")]

    imported, [failure] = import_file(api, encode_zip({"chats.json": file}), "chats.zip")

    assert (len(imported), failure["code"]) == (1, "LIMIT_EXCEEDED")


def test_the_zero_time_of_go_and_dotnet_round_trips_through_export(api):
    dated = [{"role": "user", "content": "Hi", "created_at": "0001-01-01T00:00:00Z"}]
    [first], _ = import_file(api, dated)

    [copy], _ = import_file(api, export_conversation(api, first["id"]))

    assert copy["createdAt"] == first["createdAt"]


def test_a_malformed_argument_or_setting_is_reported(server):
    removed = run_command_in_process("credential", "remove", "\udcff", "hubspot", **server.settings)
    listed = run_command_in_process(
        "key", "list", **server.settings, source_endpoints="HUBSPOT=http://["
    )

    assert "expected printable text" in removed.stderr
    assert "must be an http or https URL" in listed.stderr


def test_workers_stop_when_their_supervisor_is_killed(postgres):
    with Server(postgres.new_database(), "--workers", "2") as server:
        children = psutil.Process(server.process.pid).children()
        try:
            server.kill()
            wait_until(lambda: server.log.count('"Stopped"') == 2)
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
