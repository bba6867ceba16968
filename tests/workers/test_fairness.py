"""CPU-heavy work runs in child processes, and no group can exhaust a shared resource."""

import asyncio
import gc
import json
import os
import threading
import time

import psutil
import pytest
from support.api import wait_until
from support.exports import import_file
from support.messages import make_chat, make_ticket_chat
from support.server import Server
from threadfold.adapters import child_main
from threadfold.core.errors import InternalError, Unavailable
from threadfold.core.records import Actor
from threadfold.persistence.database import READER_THREADS
from threadfold.resolvers.caller import Caller
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings
from threadfold.workers import processes
from threadfold.workers.shielding import run_shielded


def list_worker_processes(server):
    def is_worker_process(process):
        try:
            return child_main.__name__ in process.cmdline()
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_worker_process, psutil.Process(server.process.pid).children()))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_process_is_reused_until_it_dies_is_cancelled_or_idles(monkeypatch):
    async def wait_for_exit(pid):
        await asyncio.to_thread(wait_until, lambda: not psutil.pid_exists(pid))

    async def run_scenario():
        pool = processes.Processes(2)
        first = await pool.run("a", os.getpid)
        with pytest.raises(ValueError, match="invalid literal"):
            await pool.run("a", int, "x")
        assert await pool.run("b", os.getpid) == first != os.getpid()

        sleeping = asyncio.create_task(pool.run("a", time.sleep, 600))
        waiting = asyncio.create_task(pool.run("a", os.getpid))
        await asyncio.sleep(0)
        with pytest.raises(InternalError, match="status 3"):
            await pool.run("b", os._exit, 3)
        assert not (sleeping.done() or waiting.done())

        monkeypatch.setattr(processes, "IDLE_SECONDS", 0.01)
        sleeping.cancel()
        await wait_for_exit(first)
        await wait_for_exit(await waiting)
        await pool.close()

    asyncio.run(run_scenario())


def test_a_group_has_half_of_the_readers_and_abandoned_reads_are_dropped(new_database):
    release, started_reads = threading.Event(), []

    def read_until_released(_, name):
        started_reads.append(name)
        release.wait()

    async def is_disconnected():
        return True

    async def run_scenario():
        async with open_app_context(Settings(database_url=new_database())) as app:

            def start_read(group, action, *arguments, is_disconnected=None):
                caller = Caller(app, Actor(group), is_disconnected)
                return asyncio.create_task(caller.read(action, *arguments))

            try:
                running = [
                    start_read("a", read_until_released, "running")
                    for _ in range(READER_THREADS // 2)
                ]
                abandoned = [
                    start_read(
                        "a", read_until_released, "abandoned", is_disconnected=is_disconnected
                    )
                    for _ in range(READER_THREADS)
                ]
                queued = start_read("a", read_until_released, "queued")
                await asyncio.to_thread(wait_until, lambda: len(started_reads) == len(running))
                # A cancelled read continues in its thread, so it must keep its slot.
                for task in running:
                    task.cancel()
                assert await start_read("b", lambda _: "answered") == "answered"
                assert started_reads == ["running"] * len(running)
            finally:
                release.set()
            await queued
            dropped = await asyncio.gather(*abandoned, return_exceptions=True)
            assert set(map(type, dropped)) == {Unavailable}
            assert started_reads[len(running) :] == ["queued"]

    asyncio.run(run_scenario())


@pytest.fixture(scope="module")
def dedicated_server(new_database):
    with Server(new_database()) as server:
        yield server


def test_a_small_workload_starts_no_child_process(dedicated_server):
    api = dedicated_server.create_client()
    id = api.create(make_ticket_chat(100), recallTokens=500)
    assert api.get_conversation(id, 'searchMessages(query: "ticket") { id }')["searchMessages"]
    assert api.compact(id, autoConfirm=True)["status"] == "APPLIED"
    assert import_file(api, json.dumps(make_chat(20)).encode(), "chat.json")[0]
    assert list_worker_processes(dedicated_server) == []


def test_indexing_and_a_large_recall_give_the_same_results_in_a_child_process(dedicated_server):
    api, recall_options = (
        dedicated_server.create_client(),
        {"recallTokens": 5000, "recallQuery": "ticket"},
    )
    first = api.create(make_ticket_chat(300))
    expected = api.get_context(first, "chatMessages breakdown { recall }", **recall_options)
    assert expected["breakdown"]["recall"] > 1000
    [process] = wait_until(lambda: list_worker_processes(dedicated_server))

    def is_run_in_child(action):
        before = process.io_counters().write_chars
        action()
        return process.io_counters().write_chars - before > 4000

    def assert_recall():
        assert (
            api.get_context(first, "chatMessages breakdown { recall }", **recall_options)
            == expected
        )

    def assert_indexed():
        id = api.create([{"role": "user", "content": "A quince."}, *make_chat(1500, start=1)])
        result = api.get_conversation(id, 'searchMessages(query: "quince") { content }')
        assert result["searchMessages"] == [{"content": "A quince."}]

    wait_until(lambda: is_run_in_child(assert_recall))
    assert is_run_in_child(assert_indexed)


def test_a_large_compaction_and_its_child_process_terminate_together(dedicated_server):
    api, known_processes = dedicated_server.create_client(), list_worker_processes(dedicated_server)
    id = api.create(make_chat(150, words=300))

    def wait_for_new_process():
        [process] = wait_until(
            lambda: set(list_worker_processes(dedicated_server)) - set(known_processes)
        )
        known_processes.append(process)
        return process

    compaction = api.start_compaction(id)
    wait_for_new_process().kill()
    failed = api.wait_for_compaction(compaction)
    assert failed["status"] == "FAILED"
    assert "out of memory" in failed["error"]["message"]

    compaction = api.start_compaction(id)
    (frozen := wait_for_new_process()).suspend()
    api.run_mutation("cancelCompaction", compaction)
    wait_until(lambda: has_ended(frozen))

    compaction = api.start_compaction(id)
    subscription = "subscription ($id: ID!) { compactionProgress(id: $id) { fraction } }"
    with api.subscribe(subscription, id=compaction) as events:
        assert any(0 < event["fraction"] < 1 for event in list(events))
    assert api.get_compaction(compaction)["status"] == "READY"
    assert wait_for_new_process().nice() > psutil.Process(dedicated_server.process.pid).nice()

    edit = 'mutation ($id: ID!) { editCompactionSummary(id: $id, summary: "Hi") { summary } }'
    assert api(edit, id=compaction) == {"summary": "Hi"}
    large = json.dumps(make_chat(400, words=300)).encode()
    assert len(import_file(api, large, "chat.json")[0]) == 1

    assert not dedicated_server.errors
    api.start_compaction(id)
    alive = list_worker_processes(dedicated_server)
    dedicated_server.kill()
    wait_until(lambda: all(map(has_ended, alive)))


def test_a_shielded_task_that_fails_after_cancellation_logs_nothing(caplog):
    async def fail_after_delay():
        await asyncio.sleep(0.01)
        raise LookupError

    async def cancel_waiter():
        waiter = asyncio.create_task(run_shielded(fail_after_delay()))
        await asyncio.sleep(0)
        waiter.cancel()
        await asyncio.sleep(0.05)

    asyncio.run(cancel_waiter())
    gc.collect()
    assert "LookupError" not in caplog.text
