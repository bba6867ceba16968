"""Record the databases that a release writes, for test_upgrade.py.

Usage: record.py VERSION PATH_OF_THAT_RELEASES_COMMAND
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from support import server as servers
from support.api import TIMEOUT_SECONDS, wait_until
from support.branching import rewind_conversation
from support.chat_client import Chat, create_openai_client
from support.database import execute_sql
from support.messages import make_chat, make_ticket_chat, make_user
from support.model_server import ModelServer
from support.postgres import Postgres, find_postgres_programs
from support.prompts import apply_compaction, create_with_messages
from support.releases import (
    GROUP,
    IDEMPOTENT_MESSAGES,
    MULTIPART_MESSAGE,
    RELEASES_DIRECTORY,
    read_branches,
    read_visible_state,
)


def record_compactions(api):
    id, ids = create_with_messages(
        api, make_ticket_chat(12), title="Audit", owner="ada", systemPrompt="Be brief."
    )
    api.run_mutation("pinMessage", ids[2])
    embedded = {"model": "embedded"}
    nested = [apply_compaction(api, id, **embedded)]
    api.append(id, make_ticket_chat(6, 12))
    api('mutation ($id: ID!) { sendMessage(conversationId: $id, content: "Well?") { id } }', id=id)
    wait_until(
        lambda: api.list_messages(id, fields="status")[-1]["status"] != "STREAMING", TIMEOUT_SECONDS
    )
    reply = api.list_messages(id, fields="usage { cost } error { message }")[-1]
    assert reply["usage"], reply
    api.append(id, [MULTIPART_MESSAGE])
    nested.append(apply_compaction(api, id, **embedded))
    source_of_undone = api.append(id, make_ticket_chat(6, 18))[0]["id"]
    undone = apply_compaction(api, id, **embedded)
    later_messages = api.append(id, make_ticket_chat(4, 24))
    # The cancelled compaction reads the summary that is then undone.
    cancelled = api.compact(id, "id", **embedded)["id"]
    api.run_mutation("cancelCompaction", cancelled)
    api.run_mutation("undoCompaction", undone)

    blocks = [
        api.add_block(id, content=f"Depot {n} opens at 0{n}:30. " * 20)["id"] for n in range(4)
    ]
    merged = apply_compaction(api, id, blockIds=blocks[:2], **embedded)
    block_preview = api.compact(id, "id", blockIds=blocks[2:], **embedded)["id"]
    api.append(id, IDEMPOTENT_MESSAGES, key="once")
    # A model summarizer also reads the pinned messages.
    api.run_mutation("pinMessage", later_messages[0]["id"])
    unconfirmed = api.compact(id, "id")["id"]
    return {
        "id": id,
        "nested": nested,
        "undone": [undone, cancelled],
        "read_by_undone": source_of_undone,
        "merged": merged,
        "block_preview": block_preview,
        "previewed_block": blocks[2],
        "waiting": unconfirmed,
        "pin_read_by_waiting": later_messages[0]["id"],
        "observed": read_visible_state(api, id),
        "export": api.get_conversation(id, "export")["export"],
    }


def record_branch(server, api):
    """Create an indexed conversation with an inactive branch."""
    id, ids = create_with_messages(api, [make_user("The pangolin sleeps."), *make_chat(3, 1)])
    rewind_conversation(api, id, ids[1])
    api.append(id, [make_user("Another route. " * 8000)])
    api.get_conversation(id, 'searchMessages(query: "pangolin") { id }')
    key = int(id.partition("_")[2], 16)
    is_indexed = f"SELECT 1 FROM conversations WHERE key = {key} AND indexed_seq = last_seq"
    wait_until(lambda: execute_sql(server, is_indexed))
    return {
        "id": id,
        "branches": read_branches(api, id),
        "export": api.get_conversation(id, "export")["export"],
    }


def record_chats(api):
    """Create /v1 conversations, and change the settings of some of them."""
    chats = {}
    for name, chat_id, settings in [
        ("without_id", None, {}),
        ("with_id", "chat-7", {}),
        ("short_window", None, {"windowSize": "SHORT"}),
        ("no_auto_compaction", None, {"autoCompaction": None}),
        ("own_threshold", None, {"autoCompaction": {"threshold": 0.5}}),
    ]:
        chat = Chat(create_openai_client(api), chat_id, system="Be brief.")
        chat.take_turn(f"This is the chat {name}.")
        id = chat.take_turn("Continue.")
        if settings:
            api.update(id, **settings)
        chats[name] = {"id": id, "chat_id": chat_id, "messages": chat.messages}
    return chats


def record_release(version, url, path, dump_database):
    with ModelServer() as model, servers.Server(url, **model.settings) as server:
        api = server.create_client(server.run_command("key", "create", GROUP).stdout.strip())
        facts = record_compactions(api)
        # Release 0.1.0 had neither branches nor /v1.
        if version != "0.1.0":
            facts["branched"] = record_branch(server, api)
            facts["chats"] = record_chats(api)
            facts["configured"] = {
                "long_window": api.create(windowSize="LONG"),
                "auto_compaction": api.create(autoCompaction={}),
            }
    path.with_name(f"{path.name}.json.gz").write_bytes(gzip.compress(json.dumps(facts).encode()))
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(dump_database()))


def dump_postgresql(url):
    dump = subprocess.check_output(
        [find_postgres_programs() / "pg_dump", "--inserts", "-O", "-n", "public", url]
    )
    skipped = (b"\\", b"CREATE SCHEMA")
    return b"".join(line for line in dump.splitlines(True) if not line.startswith(skipped))


if __name__ == "__main__":
    version, servers.PROGRAM = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "release.db")
        path = RELEASES_DIRECTORY / f"{version}-sqlite"
        record_release(version, f"sqlite:///{file}", path, file.read_bytes)
    with Postgres() as postgres:
        url = postgres.new_database()
        path = RELEASES_DIRECTORY / f"{version}-postgresql"
        record_release(version, url, path, lambda: dump_postgresql(url))
