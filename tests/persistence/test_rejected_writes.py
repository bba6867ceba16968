"""A server reports rejected database writes immediately, and recovers without a restart."""

import re
import resource
from contextlib import contextmanager

import openai
import psycopg
import pytest
from support.api import ApiError, expect_error, wait_until
from support.chat_client import Chat, create_openai_client
from support.messages import make_chat, make_user
from support.model_server import Reply
from support.replies import STREAM, send_message
from support.server import Server

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Requires Linux.")

SEARCH = 'query { searchMessages(query: "heron") { content } }'
CAUSE = "disk I/O error|read-only transaction"


@pytest.fixture(scope="module")
def dedicated_server(new_database, scripted_model):
    with Server(new_database(), **scripted_model.settings) as server:
        yield server


def set_read_only(url, is_read_only):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET default_transaction_read_only = off")
        name = connection.info.dbname
        connection.execute(
            f"ALTER DATABASE {name} SET default_transaction_read_only = {is_read_only}"
        )
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid != pg_backend_pid()"
        )


@contextmanager
def reject_writes(server, max_file_bytes=1):
    """Limit the file size on SQLite. On PostgreSQL, make the database read-only."""
    if server.database_url.startswith("sqlite"):
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
        try:
            yield
        finally:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    else:
        set_read_only(server.database_url, True)
        try:
            yield
        finally:
            set_read_only(server.database_url, False)


def get_ready_status(api):
    return api.http.get("/ready").status_code


def read_stream_error(chunks):
    """Return the subscription's error, or that of its final message.

    PostgreSQL's connections are terminated one by one, so a remaining one may store the failure.
    """
    try:
        return list(chunks)[-1]["message"]["error"]
    except ApiError as error:
        return {"code": error.code, "message": str(error)}


def test_search_and_recall_fail_and_recover(dedicated_server):
    api = dedicated_server.create_client()
    id = api.create([make_user("A heron."), *make_chat(500)], owner="ada")
    other_id = api.create(owner="ada", recallScope="OWNER")
    assert get_ready_status(api) == 200
    with reject_writes(dedicated_server):
        with expect_error("UNAVAILABLE", CAUSE):
            api(SEARCH)
        with expect_error("UNAVAILABLE", CAUSE):
            api.get_conversation(id, 'searchMessages(query: "heron") { id }')
        for recalling_id in (id, other_id):
            with expect_error("UNAVAILABLE", CAUSE):
                api.get_context(recalling_id, recallTokens=100, recallQuery="heron")
        assert get_ready_status(api) == 503
        assert api.get_prompt(id)
    wait_until(lambda: get_ready_status(api) == 200)
    assert api(SEARCH) == [{"content": "A heron."}]


@pytest.mark.parametrize("protocol", ["GraphQL", "chat completions"])
def test_a_streamed_reply_ends_with_the_cause(dedicated_server, model, protocol):
    api = dedicated_server.create_client()
    # Long enough to be still streaming when a write is rejected.
    model.script = lambda _: Reply("word " * 2000, delay=0.05)
    if protocol == "GraphQL":
        id = api.create()
        with api.subscribe(STREAM, id=send_message(api, id, "Hi")["id"]) as chunks:
            next(chunk for chunk in chunks if chunk["text"])
            with reject_writes(dedicated_server):
                error = read_stream_error(chunks)
            assert error["code"] == "UNAVAILABLE" and re.search(CAUSE, error["message"])
    else:
        with create_openai_client(api) as client:
            conversation = Chat(client)
            with conversation.send_history([make_user("Hi")], stream=True) as chunks:
                next(chunks)
                with reject_writes(dedicated_server), pytest.raises(openai.APIError, match=CAUSE):
                    list(chunks)
        id = conversation.conversation
    error = wait_until(lambda: api.list_messages(id, fields="error { code }")[-1]["error"])
    assert error == {"code": "UNAVAILABLE"}
    wait_until(lambda: get_ready_status(api) == 200)


@pytest.mark.sqlite
def test_a_small_write_does_not_restore_readiness_on_a_full_disk(new_database):
    with Server(new_database()) as server:
        api = server.create_client()
        id = api.create()
        with reject_writes(server, max_file_bytes=2**21):
            with expect_error("UNAVAILABLE"):
                api.append(id, [make_user("word " * 2**20)], fields="id")
            wait_until(lambda: "Maintenance is postponed" in server.log)
            api.append(id, [make_user("Hi")])
            assert get_ready_status(api) == 503
        wait_until(lambda: get_ready_status(api) == 200)
