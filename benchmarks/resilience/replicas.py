"""Check races between two replicas, and failover from one to the other.

SQLite supports one server, so on SQLite the races are between that server's clients.
"""

import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

from scenario_context import (
    TIMEOUT_SECONDS,
    ModelServer,
    Reply,
    Server,
    get_result_code,
    make_messages,
    make_model_settings,
    wait_for_final_status,
    wait_until,
)

_MAX_FAILOVER_SECONDS = 15
_PROGRESS = (
    "subscription ($id: ID!) { compactionProgress(id: $id) { draft compaction { status } } }"
)


def _run_concurrently(apis, operation, items):
    """Call `operation` on all `items` concurrently, assigning `apis` round-robin."""
    barrier = threading.Barrier(len(items))

    def call_after_barrier(api, item):
        barrier.wait()
        return operation(api, item)

    with ThreadPoolExecutor(len(items)) as executor:
        return list(executor.map(call_after_barrier, cycle(apis), items))


def _check_racing_pins(scenario, apis):
    id = apis[0].create(make_messages(50))
    messages = [message["id"] for message in apis[0].list_messages(id)]
    codes = _run_concurrently(
        apis,
        lambda api, message: get_result_code(api.run_mutation, "pinMessage", message),
        messages,
    )
    pinned = sum(message["pinned"] for message in apis[-1].list_messages(id))
    scenario.expect_equal("Pins left by 50 racing pins", pinned, 5)
    scenario.expect_equal("Of those, refused with PIN_LIMIT", codes.count("PIN_LIMIT"), 45)


def _check_racing_confirms(scenario, apis):
    api = apis[0]
    id = api.create(make_messages(20))
    previews = [api.start_compaction(id, model="embedded") for _ in range(4)]
    assert {wait_for_final_status(api, preview) for preview in previews} == {"READY"}
    confirm_ids = sorted(previews * 4)
    codes = _run_concurrently(
        apis,
        lambda api, id: get_result_code(api.run_mutation, "confirmCompaction", id),
        confirm_ids,
    )
    applied = [wait_for_final_status(api, preview) for preview in previews].count("APPLIED")
    scenario.expect_equal("Previews applied by 16 racing confirms of 4", applied, 1)
    scenario.expect_equal("Of those, refused with STALE_PREVIEW", codes.count("STALE_PREVIEW"), 12)
    scenario.expect_equal("Summaries", len(api.list_messages(id)), 1)


def _check_racing_appends(scenario, apis):
    id = apis[0].create()
    batches = [make_messages(3, f"Batch {number}, note") for number in range(25)]
    # Each batch is sent twice, once to each replica, under one idempotency key.
    numbers = sorted([*range(len(batches))] * 2)
    _run_concurrently(
        apis, lambda api, number: api.append(id, batches[number], str(number)), numbers
    )
    orders = {tuple(message["content"] for message in api.list_messages(id)) for api in apis}
    scenario.expect_equal("Orders seen after 50 racing appends", len(orders), 1)
    order = orders.pop()
    stored = Counter(order[start : start + 3] for start in range(0, len(order), 3))
    sent = Counter(tuple(message["content"] for message in batch) for batch in batches)
    scenario.expect_equal(
        "Batches split, lost or duplicated", ((stored - sent) + (sent - stored)).total(), 0
    )


def _start_paused_job(model, apis):
    """Start a job whose model stream pauses halfway. Return its id and the resume event."""
    model.reset()
    resume_stream = threading.Event()
    model.script = lambda _: Reply(hold=resume_stream)
    job = apis[0].start_compaction(apis[0].create(make_messages(20)))
    wait_until(lambda: model.requests, TIMEOUT_SECONDS)
    return job, resume_stream


def _check_progress_events(scenario, model, apis):
    """Check that subscribers on every replica receive progress, whichever replica runs the job."""
    job, resume_stream = _start_paused_job(model, apis)
    with ExitStack() as stack:
        streams = [stack.enter_context(api.subscribe(_PROGRESS, id=job)) for api in apis]
        drafts = [next(event for event in events if event["draft"]) for events in streams]
        resume_stream.set()
        statuses = [
            (draft["compaction"]["status"], list(events)[-1]["compaction"]["status"])
            for draft, events in zip(drafts, streams, strict=True)
        ]
    complete_count = statuses.count(("RUNNING", "READY"))
    scenario.expect_equal(
        "Replicas whose subscriber saw the draft and the end", complete_count, len(apis)
    )


def _check_failover(scenario, model, apis, active, standby, fault_signal):
    # Suspend `standby` briefly, so that `active` claims the job.
    standby.process.send_signal(signal.SIGSTOP)
    try:
        job, _ = _start_paused_job(model, apis)
    finally:
        standby.process.send_signal(signal.SIGCONT)
    model.script = lambda _: Reply()
    active.process.send_signal(fault_signal)
    signalled_at = time.monotonic()
    try:
        wait_until(lambda: len(model.requests) > 1, TIMEOUT_SECONDS)
        seconds = time.monotonic() - signalled_at
        status = wait_for_final_status(apis[1], job)
    finally:
        active.process.send_signal(signal.SIGCONT)
    scenario.report_check(
        f"Seconds to take over after {fault_signal.name}", seconds, seconds <= _MAX_FAILOVER_SECONDS
    )
    scenario.expect_equal("The job that was taken over", status, "READY")


def _warm_up_model_client(api):
    reply = api(
        'mutation ($id: ID!) { sendMessage(conversationId: $id, content: "Hello") { id } }',
        id=api.create(),
    )
    with api.subscribe(
        "subscription ($id: ID!) { replyStream(id: $id) { text } }", **reply
    ) as text:
        list(text)


def run_scenario(scenario):
    url = scenario.new_database()
    with ModelServer() as model, ExitStack() as stack:
        servers = [
            Server(url, **make_model_settings(model)) for _ in range(2 if scenario.postgres else 1)
        ]
        for server in servers:
            stack.push(server.start(wait=False))
        key = servers[0].wait_until_healthy().create_key()
        apis = [server.wait_until_healthy().create_client(key) for server in servers]
        for check_race in (_check_racing_pins, _check_racing_confirms, _check_racing_appends):
            check_race(scenario, apis)
        for api in apis:
            _warm_up_model_client(api)
        _check_progress_events(scenario, model, apis)
        if scenario.postgres:
            _check_failover(scenario, model, apis, *servers, signal.SIGSTOP)
            if not scenario.is_short:
                _check_failover(scenario, model, apis[::-1], *servers[::-1], signal.SIGKILL)
        scenario.expect_no_errors_logged(*servers)
