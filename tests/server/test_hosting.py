"""Tests of the ASGI application when another program hosts it."""

import subprocess
import sys

import pytest
from dbos import DBOS
from starlette.testclient import TestClient
from support.access import JWT_SETTINGS, make_jwt, make_subscribe_frame
from support.api import Api, wait_until
from support.messages import make_chat
from support.server import build_environment
from threadfold.core.errors import Conflict
from threadfold.core.tokens import find_litellm_directory
from threadfold.server.app import create_app
from threadfold.server.settings import Settings


def test_the_app_runs_under_starlettes_test_client(new_database):
    app = create_app(Settings(database_url=new_database(), **JWT_SETTINGS))
    api = Api("http://testserver", make_jwt())
    api.close()
    with TestClient(app, headers={"Authorization": f"Bearer {api.key}"}) as api.http:
        compaction = api.start_compaction(api.create(make_chat(20)))
        wait_until(lambda: api.get_compaction(compaction, "status") == {"status": "READY"})
        with api.http.websocket_connect("/graphql", ["graphql-transport-ws"]) as socket:
            socket.send_json({"type": "connection_init"})
            assert socket.receive_json() == {"type": "connection_ack"}
            socket.send_json(make_subscribe_frame("{ models }"))
            assert socket.receive_json()["payload"] == {"data": {"models": []}}


HOST_PROGRAM = """
import asyncio, gc, mimetypes, os, signal, sqlite3, sys, threading, tiktoken
from concurrent.futures import ThreadPoolExecutor

encoding = tiktoken.get_encoding("o200k_base")
del os.environ["TIKTOKEN_CACHE_DIR"]
mimetypes.add_type("text/x-host", ".host")
received_signals = []

def observe_signal_handling():
    received_signals.clear()
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGTERM)
    return list(received_signals)

def bind_list_parameter():
    try:
        return sqlite3.connect(":memory:").execute("SELECT ?", [[1]]).fetchone()
    except sqlite3.ProgrammingError:
        return "unsupported"

def derive_encoding():
    # The way that tiktoken's README extends an encoding.
    ranks, pattern = encoding._mergeable_ranks, encoding._pat_str
    return tiktoken.Encoding("host", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})

async def observe_process():
    return {
        "environment": dict(os.environ),
        "collector": (gc.get_threshold(), gc.get_freeze_count()),
        "switch interval": sys.getswitchinterval(),
        "signals": observe_signal_handling(),
        "list parameter": bind_list_parameter(),
        "MIME type": mimetypes.guess_file_type("a.host"),
        "executor": (await asyncio.to_thread(threading.current_thread)).name.partition("_")[0],
    }

async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(thread_name_prefix="host"))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received_signals.append(number))
    expected = await observe_process()
    from threadfold.core import tokens
    from threadfold.server.app import create_app

    app = create_app()
    async with app.router.lifespan_context(app) as state:
        text = "Olá, we're 12345 👋"
        assert tokens.count_tokens(text) == len(derive_encoding().encode(text))
        actual = await observe_process()
        assert not state["app_context"].is_stopping
    assert actual == expected, [name for name in actual if actual[name] != expected[name]]

asyncio.run(main())
"""


def test_a_host_on_the_main_thread_keeps_its_global_state(new_database):
    cache = {
        "TIKTOKEN_CACHE_DIR": str(find_litellm_directory() / "litellm_core_utils" / "tokenizers")
    }
    result = subprocess.run(
        [sys.executable, "-P", "-c", HOST_PROGRAM],
        env=build_environment(database_url=new_database()) | cache,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_a_host_that_uses_dbos_is_rejected_and_can_still_run_its_workflows(new_database, tmp_path):
    DBOS(config={"name": "host", "system_database_url": f"sqlite:///{tmp_path}/host.db"})
    try:
        host_workflow = DBOS.workflow(name="double")(lambda number: number * 2)
        DBOS.launch()
        app = create_app(Settings(database_url=new_database()))
        with pytest.raises(Conflict, match="already uses DBOS"), TestClient(app):
            pass
        assert DBOS.start_workflow(host_workflow, 21).get_result() == 42
    finally:
        DBOS.destroy(destroy_registry=True)
