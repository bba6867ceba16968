"""Tests of several replicas on one PostgreSQL database.

benchmarks/resilience has further tests of replica crashes and race conditions.
"""

import secrets
import threading
from contextlib import ExitStack

import psutil
import psycopg
import pytest
from support.api import wait_until
from support.messages import HELLO, make_user
from support.model_server import ModelServer, Reply
from support.server import Server

CHANGES = "subscription ($id: ID!) { conversationChanged(id: $id) { kind messages { content } } }"
APPEND = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
    appendMessages(conversationId: $id, messages: $messages) { __typename } }"""
CHAT = [make_user(f"Order {n} ships on Friday.") for n in range(12)]


@pytest.fixture(scope="module")
def url(postgres):
    """The URL of a database whose owner is not a superuser."""
    name = f"owner_{secrets.token_hex(4)}"
    postgres.execute(f"CREATE ROLE {name} LOGIN")
    postgres.execute(f"CREATE DATABASE {name} OWNER {name}")
    return postgres.get_url(name).replace("postgres@", f"{name}@")


@pytest.fixture(scope="module")
def dedicated_model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def replicas(url, dedicated_model):
    """Two servers that were started together on an empty database."""
    with ExitStack() as stack:
        servers = [Server(url, jobs_per_group=1, **dedicated_model.settings) for _ in range(2)]
        for server in servers:
            stack.push(server.start(wait=False))
        yield [server.wait_until_healthy() for server in servers]
        for server in servers:
            assert server.errors == []


@pytest.fixture
def apis(replicas):
    key = replicas[0].create_key()
    return [server.create_client(key) for server in replicas]


@pytest.fixture
def release_event(dedicated_model):
    dedicated_model.reset()
    event = threading.Event()
    dedicated_model.script = lambda _: Reply(hold=event)
    yield event
    event.set()


def test_replicas_that_start_together_migrate_once_and_share_their_data(postgres, url, apis):
    assert len(postgres.execute("SELECT * FROM threadfold_version", url)) == 1
    id = apis[0].create(CHAT)
    assert [message["chatMessage"] for message in apis[1].list_messages(id)] == CHAT


def test_a_change_reaches_a_subscriber_on_another_replica(apis):
    id = apis[0].create()
    with apis[1].subscribe(CHANGES, id=id) as changes:
        next(changes)
        apis[0].append(id, HELLO)
        assert next(changes) == {"kind": "MESSAGES_ADDED", "messages": [{"content": "Hello"}]}


def test_a_change_during_a_listener_outage_is_delivered_on_reconnection(postgres, url, apis):
    name = url.rpartition("/")[2]
    listeners = f"FROM pg_stat_activity WHERE datname = '{name}' AND query LIKE 'LISTEN %'"
    id = apis[0].create(CHAT)
    wait_until(lambda: postgres.execute(f"SELECT count(*) {listeners}") == [(2,)])
    with apis[1].subscribe(CHANGES, id=id) as changes:
        next(changes)
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            postgres.execute(f"SELECT pg_terminate_backend(pid, 30000) {listeners}")
            wait_until(lambda: apis[0].post(APPEND, id=id, messages=HELLO).json().get("data"))
            assert postgres.execute(f"SELECT count(*) {listeners}") == [(0,)]
        finally:
            postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert next(changes)["messages"] == [{"content": "Hello"}]


def test_the_limit_on_a_groups_jobs_holds_across_replicas(
    replicas, apis, dedicated_model, release_event
):
    jobs = [api.start_compaction(api.create(CHAT)) for api in apis]
    wait_until(lambda: dedicated_model.requests)
    for server in replicas:
        other = server.create_client()
        assert other.compact(other.create(CHAT), model="embedded")["status"] == "READY"
    assert len(dedicated_model.requests) == 1
    release_event.set()
    assert [apis[0].wait_for_compaction(job)["status"] for job in jobs] == ["READY", "READY"]


@pytest.mark.parametrize(
    ("corruption", "status"),
    [
        ("status = 'PENDING', executor_id = (SELECT min(id) FROM replicas)", "READY"),
        ("recovery_attempts = 1000", "FAILED"),
    ],
    ids=["claimed and never run", "has killed many servers"],
)
def test_a_job_terminates_even_if_its_workflow_is_stuck(
    postgres, url, apis, dedicated_model, release_event, corruption, status
):
    api = apis[0]
    api.start_compaction(api.create(CHAT))
    wait_until(lambda: dedicated_model.requests)
    queued_job = api.start_compaction(api.create(CHAT))
    update = f"UPDATE dbos.workflow_status SET {corruption} WHERE status = 'ENQUEUED' RETURNING 1"
    wait_until(lambda: postgres.execute(update, url))
    release_event.set()
    assert api.wait_for_compaction(queued_job)["status"] == status


def test_a_finished_job_leaves_no_record(postgres, url, apis):
    apis[0].compact(apis[0].create(CHAT), model="embedded")
    wait_until(lambda: not postgres.execute("SELECT 1 FROM dbos.workflow_status", url))


def test_the_locks_of_a_hung_replica_are_released(postgres, url, apis):
    id = apis[0].create()
    with psycopg.connect(url, application_name="threadfold-silent") as frozen:
        frozen.execute("SELECT * FROM conversations FOR UPDATE")
        last_heartbeat = "extract(epoch FROM now() - interval '1 minute') * 1000000"
        postgres.execute(f"INSERT INTO replicas VALUES ('silent', {last_heartbeat})", url)
        assert apis[0].append(id, HELLO)
        with pytest.raises(psycopg.OperationalError):
            frozen.commit()


def test_workers_share_the_port_aggregate_their_metrics_and_stop_together(postgres):
    url = postgres.new_database()
    with Server(url, "--workers", "2") as server:
        wait_until(lambda: len(postgres.execute("SELECT * FROM replicas", url)) == 2)
        key = server.create_key()
        ids = [server.create_client(key).create() for _ in range(10)]
        api = server.create_client(key)
        wait_until(lambda: "threadfold_request_seconds_count 10.0" in api.http.get("/metrics").text)
        api.append(ids[0], CHAT)
        assert api.compact(ids[0])["status"] == "READY"
        children = psutil.Process(server.process.pid).children()
        server.stop()
        assert server.process.returncode == 0 and server.errors == []
    wait_until(lambda: not any(is_running(child) for child in children))
    assert postgres.execute("SELECT * FROM replicas", url) == []


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
