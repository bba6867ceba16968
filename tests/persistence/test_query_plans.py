"""The query plans and step counts of requests, which run in-process so that SQL is traced."""

import asyncio
import re
import sqlite3
from contextlib import AsyncExitStack, closing
from threading import current_thread

import orjson
import pytest
from support.messages import (
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from threadfold.core import tokens
from threadfold.core.chat_request import ChatRequest, History, ModelParameters, RequestTraits
from threadfold.core.fingerprints import HistoryFingerprints
from threadfold.core.formats.items import validate_items
from threadfold.core.records import Actor, Conversation, RequestFingerprint
from threadfold.domain.chat.matching import match_conversation
from threadfold.persistence import conversations, request_fingerprints
from threadfold.persistence.sql import Transaction
from threadfold.schema.root import build_schema
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings
from threadfold.workers import indexer

APPEND = """mutation ($id: ID!, $messages: [ChatMessage!]!, $key: String) {
appendMessages(conversationId: $id, messages: $messages, idempotencyKey: $key) { %s } }"""
TURN = APPEND % "conversation { context { chatMessages tokens } }"
SHORT_HISTORY, LONG_HISTORY = 200, 4000
# Allows for a new connection's first statements. A scan of the history takes tens of thousands.
STEP_TOLERANCE = 3000


class TracingClient:
    """A client that records each request's SQL statements and SQLite's virtual machine steps."""

    is_disconnected = None

    def __init__(self, runner, path):
        self.runner, self.path, self.schema = runner, path, build_schema()
        self.statements, self.steps = [], 0
        self.app = None

    async def authenticate(self):
        return Actor("default")

    def trace_connection(self, connection):
        connection.set_trace_callback(self.statements.append)
        connection.set_progress_handler(self._count_steps, 10)
        return connection

    def _count_steps(self):
        self.steps += 10

    def __call__(self, document, /, **variables):
        self.statements.clear()
        self.steps = 0
        response = self.runner.run(self.schema.execute(document, variables, self))
        assert not response.errors
        return next(iter(response.data.values()))

    @property
    def queries(self):
        return [sql for sql in self.statements if sql.startswith(("SELECT ", "UPDATE", "DELETE"))]

    def explain_queries(self):
        with closing(sqlite3.connect(self.path)) as connection:
            plan_cursors = [connection.execute(f"EXPLAIN QUERY PLAN {sql}") for sql in self.queries]
            return [row[3] for rows in plan_cursors for row in rows]

    def create_conversation(self, messages):
        """Create a conversation whose second message is pinned, and return its id."""
        id = self("mutation { createConversation { id } }")["id"]
        added = self(APPEND % "messages { id }", id=id, messages=messages)["messages"]
        self("mutation ($id: ID!) { pinMessage(id: $id) { id } }", id=added[1]["id"])
        return id


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path, connect = tmp_path_factory.mktemp("plans") / "test.db", sqlite3.connect
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        client, stack = TracingClient(runner, path), AsyncExitStack()
        patch.setattr(sqlite3, "connect", lambda *a, **k: client.trace_connection(connect(*a, **k)))
        # Indexing runs beside requests, and would be counted with them.
        patch.setattr(indexer, "schedule_indexing", lambda *_: None)
        opening = open_app_context(Settings(database_url=f"sqlite:///{path}"))
        client.app = runner.run(stack.enter_async_context(opening))
        yield client
        runner.run(stack.aclose())


def make_agent_history(length):
    """Return one long turn whose request, pinned message and open calls are all at the start."""
    opening = [
        make_system("Be brief."),
        make_assistant("Hello."),
        make_user("Go"),
        make_tool_call("early", "later"),
    ]
    steps = [
        [make_tool_call(f"c{n}"), make_tool_result(f"c{n}")]
        for n in range((length - len(opening)) // 2)
    ]
    return opening + [message for step in steps for message in step]


@pytest.fixture(scope="module")
def histories(client):
    return [
        client.create_conversation(make_agent_history(length))
        for length in (SHORT_HISTORY, LONG_HISTORY)
    ]


def test_a_turn_uses_the_indexes_and_scans_no_table(client, histories):
    for id in histories:
        client(TURN, id=id, messages=[make_tool_result("early")], key="k")
    explain_queries = client.explain_queries()
    assert not [step for step in explain_queries if re.match("SCAN (?!json_each)|USE TEMP", step)]
    used_indexes = {
        re.search(r"INDEX (.*)", step)[1] for step in explain_queries if " messages " in step
    }
    assert used_indexes == {
        "sqlite_autoindex_messages_1 (conversation_key=? AND seq=?)",
        "messages_folded (conversation_key=? AND folded_by=? AND branch=? AND seq<?)",
        "messages_always_sent (conversation_key=? AND always_sent=?)",
        "messages_from_user (conversation_key=? AND role=? AND seq<?)",
        "messages_in_exchange (conversation_key=? AND exchange=?)",
    }


@pytest.mark.parametrize(
    ("document", "messages"),
    [
        (TURN, [make_tool_call("next")]),
        (TURN, [make_tool_result("later")]),
        (TURN, [make_system("Be kind.")]),
        (APPEND % "conversation { pinnedMessages { id } }", [make_assistant("Done.")]),
        (APPEND % "conversation { messages(last: 20) { totalCount nodes { id } } }", []),
        (APPEND % "conversation { messages(first: 20, includeFolded: true) { totalCount } }", []),
        (APPEND % "conversation { messages(last: 20) { nodes { alternatives { count } } } }", []),
    ],
    ids=["call", "late result", "instruction", "pins", "last page", "first page", "forks"],
)
def test_work_does_not_grow_with_the_history(client, histories, document, messages):
    steps = []
    for id in histories:
        client(document, id=id, messages=messages)
        steps.append(client.steps)
    assert 0 < steps[1] < steps[0] + STEP_TOLERANCE


def test_a_full_window_read_is_bounded_by_the_token_budget(client):
    query = "query ($id: ID!) { conversation(id: $id) { context(%s) { tokens } } }"
    steps = []
    for id in [client.create_conversation(make_chat(length)) for length in (600, 3000)]:
        client(query % "windowSize: FULL, tokenBudget: 2000", id=id)
        steps.append(client.steps)
    assert 0 < steps[1] < steps[0] + STEP_TOLERANCE


def test_an_ordinary_turn_takes_at_most_four_queries_and_one_insert(client):
    id = client.create_conversation(make_chat(100))
    client(TURN, id=id, messages=[make_user("Hello")])
    assert 0 < len(client.queries) <= 4
    assert sum(sql.startswith("INSERT") for sql in client.statements) == 1


def test_list_queries_run_no_per_row_query(client):
    ids = [client.create_conversation(make_chat(30)) for _ in range(12)]
    related = "conversation { title pinnedMessages { id } contextBlocks { id } }"
    page = f"messages(first: SIZE) {{ nodes {{ alternatives {{ count }} {related} }} }}"
    for document in [
        f"{{ conversations(first: SIZE) {{ nodes {{ pinnedMessages {{ {related} }} }} }} }}",
        f'{{ conversation(id: "{ids[0]}") {{ {page} }} }}',
    ]:
        counts = []
        for size in ("1", "12"):
            client(document.replace("SIZE", size))
            counts.append(len(client.queries))
        assert counts[0] == counts[1]


def test_a_very_large_message_is_counted_off_the_event_loop(client, monkeypatch):
    id, threads, encoding = client.create_conversation(make_chat(2)), set(), tokens.load_encoding()
    monkeypatch.setattr(tokens, "load_encoding", lambda: threads.add(current_thread()) or encoding)
    client(APPEND % "__typename", id=id, messages=[make_user("^" * 1_000_000)])
    assert threads and current_thread() not in threads


def test_recall_reads_a_bounded_part_of_a_very_large_old_message(client, monkeypatch):
    log = "".join(f"Request {number} failed at the locker.\n" for number in range(30_000))
    id = client.create_conversation(
        [make_user(log), make_user("The locker code is 4471."), *make_chat(40)]
    )
    recall = """query ($id: ID!) { conversation(id: $id) {
    context(recallTokens: 500, recallQuery: "locker request 29999") { chatMessages } } }"""
    client(recall, id=id)
    fetched_rows, fetch_rows = [], Transaction.fetch_rows
    monkeypatch.setattr(
        Transaction,
        "fetch_rows",
        lambda *a, **k: fetched_rows.append(result := fetch_rows(*a, **k)) or result,
    )
    prompt = orjson.dumps(client(recall, id=id)).decode()
    assert "Request 29999 failed" in prompt and "4471" in prompt
    assert len(str(fetched_rows)) < len(log) / 5


def test_search_work_for_one_owner_does_not_grow_with_other_owners(client):
    def add_conversations(owner, count):
        create = "mutation ($owner: String) { createConversation(input: {owner: $owner}) { id } }"
        for _ in range(count):
            client(
                APPEND % "__typename", id=client(create, owner=owner)["id"], messages=make_chat(20)
            )

    def count_search_steps():
        for _ in range(2):
            client('{ searchMessages(query: "message 7", owner: "ada") { id } }')
        return client.steps

    add_conversations("ada", 3)
    baseline_steps = count_search_steps()
    add_conversations("bob", 100)
    assert count_search_steps() < 2 * baseline_steps
    client('{ searchMessages(query: "message", owner: "bob") { id } }')
    assert count_search_steps() < 2 * baseline_steps


@pytest.mark.parametrize("chat_id", [None, "chat-1"])
def test_chat_matching_work_does_not_grow_with_chats_that_share_a_prefix(client, chat_id):
    messages, database = (
        [make_user("Hi"), make_assistant("Hello."), make_user("More")],
        client.app.database,
    )
    blank = Conversation(0, "default", 0, 0, external_id=chat_id)
    history = History.from_messages(validate_items(messages))
    request = ChatRequest(
        "m", history, ModelParameters(messages), RequestTraits(False, False), chat_id
    )
    fingerprints = HistoryFingerprints("default", None, messages)

    def insert_matching_chats(tx, count):
        for _ in range(count):
            key = conversations.insert_conversation(tx, blank._replace(external_id=None)).key
            request_fingerprints.set_last_request(
                tx,
                RequestFingerprint(key, fingerprints.hash_prefix(3), 1, 0, False, False, False),
            )
            request_fingerprints.add_answer_fingerprints(tx, key, [fingerprints.hash_prefix(2)])

    async def count_steps_after_inserting(count):
        await database.write(insert_matching_chats, count)
        client.statements.clear()
        client.steps = 0
        await database.read(match_conversation, request, blank)
        return client.steps

    steps_with_few, steps_with_many = (
        client.runner.run(count_steps_after_inserting(count)) for count in (10, 2000)
    )
    assert 0 < steps_with_many < steps_with_few + STEP_TOLERANCE
    assert not [
        step for step in client.explain_queries() if re.match("SCAN (?!json_each)|USE TEMP", step)
    ]


def test_a_sync_does_linear_work_in_the_branches_at_a_fork(client):
    sync = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
    syncMessages(conversationId: $id, messages: $messages) { __typename } }"""
    id, step_counts = client.create_conversation(make_chat(2)), []
    for number in range(1, 161):
        client(
            sync,
            id=id,
            messages=[*make_chat(2), make_user(f"Attempt {number}."), make_assistant("Done.")],
        )
        step_counts.append(client.steps)
    assert step_counts[159] < 4.5 * step_counts[39]
    explain_queries = client.explain_queries()
    assert not [step for step in explain_queries if re.match("SCAN (?!json_each)|USE TEMP", step)]
    branch_range = "messages_inactive (conversation_key=? AND (branch,seq)>(?,?) AND (branch,seq)<"
    assert sum(branch_range in step for step in explain_queries) >= 158


def test_a_search_finds_inactive_messages_without_reading_active_ones(client):
    create = 'mutation { createConversation(input: {owner: "cy"}) { id } }'
    client(APPEND % "__typename", id=(id := client(create)["id"]), messages=make_chat(4))
    for document in [
        '{ searchMessages(query: "message", owner: "cy") { id } }',
        f'{{ conversation(id: "{id}") {{ searchMessages(query: "message") {{ id }} }} }}',
    ]:
        client(document)
        [sql] = [sql for sql in client.statements if "LEFT JOIN search_chunks" in sql]
        client.statements[:] = [sql.strip()]
        indexes = {
            re.search(r"INDEX (\w+)", step)[1]
            for step in client.explain_queries()
            if "SEARCH" in step
        }
        assert indexes - {"conversations_owned"} == {
            "messages_inactive",
            "search_chunks_of_message",
        }
