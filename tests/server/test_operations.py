"""Tests of a server's health checks, metrics, logs, settings and per-group limits."""

import json
import logging
import threading
from itertools import islice

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.access import CHANGES, open_event_stream
from support.api import ApiError, get_error_code, unwrap_response, wait_until
from support.messages import make_dialogue
from support.model_server import Reply, get_prompt_text
from support.replies import send_message, wait_for_reply
from support.server import run_command
from threadfold.core.errors import InvalidInput
from threadfold.server import logs, settings


def make_order_messages(topic):
    return make_dialogue(f"The {topic} order {n} ships today." for n in range(12))


@pytest.fixture
def release_event(model):
    """An event that must be set before the mock model finishes any response."""
    event = threading.Event()
    model.script = lambda _: Reply(hold=event)
    yield event
    event.set()


def fetch_metrics(api):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    return {
        " ".join([sample.name.removeprefix("threadfold_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def is_idle(api):
    samples = fetch_metrics(api)
    return samples["open_streams"] == samples["running_compactions"] == 0


def test_health_and_readiness_need_no_key(server):
    http = server.create_client("no key").http
    assert http.get("/health").json() == {"status": "ok"}
    assert http.get("/ready").json() == {"status": "ready"}


def test_metrics_count_requests_errors_and_running_work(model_api, release_event):
    api = model_api
    wait_until(lambda: is_idle(api))
    before = fetch_metrics(api)
    id = api.create(make_order_messages("zebra"))
    job = api.start_compaction(id)
    with pytest.raises(ApiError):
        api.run_mutation("pinMessage", "unknown")
    with api.subscribe(CHANGES, id=id) as changes:
        next(changes)
        during = fetch_metrics(api)
    assert during["request_seconds_count"] == before["request_seconds_count"] + 4
    assert during["errors_total NOT_FOUND"] == before.get("errors_total NOT_FOUND", 0) + 1
    assert during["running_compactions"] == during["database_up"] == 1
    assert during["open_streams"] >= 1
    release_event.set()
    api.wait_for_compaction(job)
    wait_until(lambda: is_idle(api))


def test_logs_are_json_and_contain_no_message_text_or_api_key(server_with_model, model_api, model):
    api, secret = model_api, "pelican"
    model.script = lambda request: Reply(get_prompt_text(request), status=400)
    id = api.create(make_order_messages(secret), title=secret)
    assert api.compact(id, instructions=secret)["status"] == "FAILED"
    assert wait_for_reply(api, send_message(api, id, secret))["status"] == "FAILED"
    api.post(f'{{ conversation(id: "{secret}") {{ {secret} }} }}')
    api.post(f'{{ "{secret}')
    assert get_error_code(send_message, api, id, {secret: secret}) == "INVALID_INPUT"
    api.http.get("/graphql", params={"query": f'{{ node(id: "{secret}") {{ id }} }}'})
    api.http.get("/signin", params={"token": api.key})
    log = server_with_model.log
    lines = [line for line in log.splitlines() if not line.startswith("Threadfold is at")]
    assert all(json.loads(line).keys() >= {"time", "level", "message"} for line in lines)
    assert lines and secret not in log and api.key not in log


def make_log_record(
    name="threadfold", level=logging.WARNING, message="Failed", error=None, created_at=1000
):
    record = logging.LogRecord(
        name, level, "file.py", 1, message, (), error and (None, error, None)
    )
    record.created = created_at
    return record


def test_an_unexpected_error_is_logged_by_type_without_its_values():
    message = "Task exception was never retrieved\nfuture: <Task exception=KeyError('pelican')>"
    line = logs.JsonFormatter().format(
        make_log_record("asyncio", message=message, error=KeyError("pelican"))
    )
    assert "pelican" not in line
    assert json.loads(line)["error"] == "builtins.KeyError"


def test_repeated_warnings_are_rate_limited_but_errors_are_not():
    should_log = logs.RepeatFilter().filter
    assert [
        should_log(make_log_record(created_at=created_at))
        for created_at in (1000, 1001, 1009, 1011)
    ] == [True, False, False, True]
    assert all(should_log(make_log_record(level=logging.ERROR, created_at=1011)) for _ in range(3))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("JOBS_PER_GROUP", "0"),
        ("MODEL_TIMEOUT_SECONDS", "inf"),
        ("LOG_LEVEL", "loud"),
        ("SECRET_KEY", "pelican"),
        ("CORS_ORIGINS", "app.example.com"),
        ("CORS_ORIGINS", "https://app.example.com/chat"),
        ("API_BASE", "localhost:8080/v1"),
        ("JWT_JWKS_URL", "id.example.com/keys"),
    ],
)
def test_the_error_for_an_invalid_setting_names_it(monkeypatch, name, value):
    monkeypatch.setenv(f"THREADFOLD_{name}", value)
    with pytest.raises(InvalidInput, match=f"^THREADFOLD_{name}: ") as failure:
        settings.load_settings()
    assert "pelican" not in str(failure.value)


def test_cors_origins_are_normalized(monkeypatch):
    monkeypatch.setenv("THREADFOLD_CORS_ORIGINS", "https://App.example.com/, http://[::1]:3000")
    assert settings.load_settings().cors_origins == ["https://app.example.com", "http://[::1]:3000"]


def test_a_port_in_use_causes_a_descriptive_error(server, new_database):
    result = run_command("serve", "--port", server.port, database_url=new_database())
    assert result.returncode == 1
    assert "already in use" in result.stderr and "--port" in result.stderr


def test_a_group_at_its_job_limit_does_not_block_other_groups(
    server_with_model, model_api, model, release_event
):
    busy, other = model_api, server_with_model.create_client()
    jobs = [busy.start_compaction(busy.create(make_order_messages("busy"))) for _ in range(7)]
    wait_until(lambda: len(model.requests) >= 4)
    assert (
        other.compact(other.create(make_order_messages("other")), model="embedded")["status"]
        == "READY"
    )
    assert len(model.requests) == 4
    busy.run_mutation("cancelCompaction", jobs.pop())
    release_event.set()
    assert [busy.wait_for_compaction(job)["status"] for job in jobs] == ["READY"] * 6
    assert len(model.requests) == 6


def test_a_stalled_subscriber_uses_bounded_memory_and_resynchronizes(server, api):
    """The subscription selects 1 MB of data for each of 1,100 events."""
    id = api.create()
    api.add_block(id, "id", title="Large", content="Be brief. " * 100_000)
    fields = "kind conversation { contextBlocks { content } }"
    subscription = f'subscription {{ conversationChanged(id: "{id}") {{ {fields} }} }}'
    append = 'appendMessages(conversationId: $id, messages: [{role: "user", content: "Hi"}])'
    appends = "".join(f"n{n}: {append} {{ __typename }} " for n in range(100))
    get_memory_info = psutil.Process(server.process.pid).memory_info
    # This uses an event stream, because the server closes a WebSocket that ignores pings.
    with open_event_stream(api, subscription) as results:
        kinds = (unwrap_response(result)["kind"] for result in results)
        assert next(kinds) == "CONVERSATION_UPDATED"
        before = get_memory_info().rss
        for _ in range(11):
            api(f"mutation ($id: ID!) {{ {appends} }}", id=id)
        assert get_memory_info().rss - before < 400e6
        assert "CONVERSATION_UPDATED" in islice(kinds, 99)
        api.run_mutation("deleteConversation", id, fields=None)
        assert list(kinds) == ["CONVERSATION_DELETED"]
