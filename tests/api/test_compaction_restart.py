"""Compactions and replies across a crash or shutdown of the server."""

import json
import signal
import threading

import pytest
from support.access import CHANGES
from support.api import wait_until
from support.compacting import reply_with_tickets
from support.messages import find_tickets, make_ticket_chat, make_user
from support.model_server import Reply, get_prompt_text
from support.replies import REPLY, STREAM, send_message, wait_for_reply
from threadfold.persistence.database import parse_url
from threadfold.server.bootstrap import get_sqlite_path

PRICED_MODEL = "gpt-4o-2024-08-06"


@pytest.fixture
def server(server_with_model, model_api):
    """The shared server, which is restarted after the test if it has stopped."""
    yield server_with_model
    if server_with_model.process.poll() is not None:
        server_with_model.start()


def test_compaction_resumes_and_reply_fails_after_a_crash(server, model_api, model):
    def respond(request):
        prompt = get_prompt_text(request)
        if "Write only" in prompt or prompt == "Count.":
            return Reply("One two three four.", hold=hold, usage=(1000, 100))
        return reply_with_tickets(request)

    api, hold, model.script = model_api, threading.Event(), respond
    long_id, short_id = (
        api.create(make_ticket_chat(500), model=PRICED_MODEL),
        api.create(model=PRICED_MODEL),
    )
    compaction = api.start_compaction(long_id, autoConfirm=True, instructions="Be exact.")
    reply = send_message(api, short_id, "Count.")
    with api.subscribe(STREAM, id=reply["id"]) as chunks:
        next(chunk for chunk in chunks if chunk["message"]["content"] == "One two ")
    wait_until(lambda: any("Write only" in get_prompt_text(request) for request in model.requests))
    server.kill()
    hold.set()
    before = len(model.requests)
    server.start()

    applied = api.wait_for_compaction(compaction)
    assert (applied["status"], len(find_tickets(applied["summary"]))) == ("APPLIED", 500)
    [repeated] = model.requests[before:]
    assert before > 4 and "Write only" in get_prompt_text(repeated)
    assert applied["usage"]["cost"] > 0 and len(api.list_messages(long_id)) == 1

    failed = wait_for_reply(api, reply)
    assert (failed["status"], failed["content"]) == ("FAILED", "One two ")
    assert "server stopped" in failed["error"]["message"]
    assert api.get_prompt(short_id) == [make_user("Count.")]
    retried = wait_for_reply(api, api.run_mutation("regenerateReply", failed["id"], REPLY))
    # At $2.50 and $10 a million tokens.
    assert round(retried["usage"]["cost"], 6) == 0.0035


def test_graceful_shutdown_finishes_a_reply_and_resumes_a_compaction_after_restart(
    server, model_api, model
):
    api, short_id, long_id = model_api, threading.Event(), threading.Event()
    model.script = lambda request: Reply(
        hold=long_id if "OPS-5000" in get_prompt_text(request) else short_id
    )
    job = api.start_compaction(api.create(make_ticket_chat(12)))
    reply = send_message(api, api.create(), "Hello")
    wait_until(lambda: len(model.requests) == 2)
    with api.subscribe(CHANGES, id=api.create()) as changes:
        next(changes)
        server.process.send_signal(signal.SIGTERM)
        short_id.set()
        # Subscribers receive an error or the close code for a restart, and can resubscribe.
        with pytest.raises(Exception, match=r"stopping|1012"):
            next(changes)
    server.process.wait(60)
    assert json.loads(server.log.splitlines()[-1])["message"] == "Stopped"
    long_id.set()
    if (file := get_sqlite_path(parse_url(server.database_url), ".jobs")) is not None:
        file.write_text("The queue's file is not needed, so it may even be damaged. " * 10)
    server.start()
    written = wait_for_reply(api, reply)
    assert (written["status"], written["content"]) == ("COMMITTED", Reply().text)
    assert api.wait_for_compaction(job)["status"] == "READY"
