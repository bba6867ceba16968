"""Send SIGKILL at random times while clients append, compact, confirm, rewind and sync."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import httpx
from scenario_context import (
    TIMEOUT_SECONDS,
    ApiError,
    Server,
    make_messages,
    wait_for_final_status,
    wait_until,
)
from support.branching import rewind_conversation, sync_messages

_WRITER_COUNT = 3
_APPENDS_PER_CONVERSATION = 25


class WorkloadClients:
    """Client loops that run until `stopped` is set, and record every acknowledged write."""

    def __init__(self, api):
        self.api = api
        self.stopped = threading.Event()
        self.appended = {}
        self.confirmed = set()
        self.synced = {}
        self.interrupted = Counter()
        self.sending = defaultdict(threading.Event)
        self._current_conversations = {}

    def _retry_request(self, kind, operation, *arguments, **options):
        """Retry `operation` until the server responds. Idempotency keys make the retries safe."""
        while not self.stopped.is_set():
            self.sending[kind].set()
            try:
                return operation(*arguments, **options)
            except httpx.ConnectError:
                time.sleep(0.1)
            except httpx.TransportError:
                self.interrupted[kind] += 1
        return operation(*arguments, **options)

    def run_append_loop(self, writer):
        while not self.stopped.is_set():
            id = self._retry_request("create", self.api.create)
            self.appended[id] = []
            for number in range(_APPENDS_PER_CONVERSATION):
                batch = make_messages(4, f"Batch {number}, note")
                self._retry_request("append", self.api.append, id, batch, str(number), "id")
                self.appended[id] += [message["content"] for message in batch]
                self._current_conversations[writer] = id

    def run_branch_loop(self):
        """Alternate syncs that diverge from the stored history with rewinds of two messages."""
        api = self.api
        while not self.stopped.is_set():
            id, history = self._retry_request("create", api.create), []
            expected = self.synced[id] = {"active": [], "all": []}
            for number in range(_APPENDS_PER_CONVERSATION):
                history = history[:-1] + (batch := make_messages(6, f"Round {number}, note"))
                self._retry_request("sync", sync_messages, api, id, history)
                ids = self._retry_request("read", api.list_messages, id, fields="id")
                self._retry_request("rewind", rewind_conversation, api, id, ids[-3]["id"])
                history = history[:-2]
                expected["active"] = [message["content"] for message in history]
                expected["all"] += [message["content"] for message in batch]

    def run_compaction_loop(self, writer):
        wait_until(lambda: writer in self._current_conversations, TIMEOUT_SECONDS)
        while not self.stopped.is_set():
            try:
                self._run_compaction(self._current_conversations[writer], auto_confirm=writer == 0)
            except ApiError as error:
                if error.code not in ("NOTHING_TO_COMPACT", "STALE_PREVIEW"):
                    raise
            except httpx.TransportError:
                # The client no longer polls this job, which must still reach a final status.
                self.interrupted["job"] += 1

    def _run_compaction(self, conversation, auto_confirm):
        api = self.api
        id = self._retry_request(
            "start", api.start_compaction, conversation, autoConfirm=auto_confirm
        )
        status = wait_for_final_status(api, id)
        if status == "READY":
            status = self._retry_request(
                "confirm", api.run_mutation, "confirmCompaction", id, "status"
            )["status"]
        if status == "APPLIED":
            self.confirmed.add(id)


def _kill_repeatedly(server, clients, futures, kill_count):
    """Kill and restart `server` up to `kill_count` times.

    Appends are always in flight. Other requests are short, so each kill is timed to follow one.
    """
    rng = random.Random(0)
    for kind in islice(cycle(["confirm", "sync", "start", "confirm", "rewind"]), kill_count):
        confirmed_count = len(clients.confirmed)
        wait_until(
            lambda previous_count=confirmed_count: (
                len(clients.confirmed) > previous_count or any(future.done() for future in futures)
            ),
            TIMEOUT_SECONDS,
        )
        clients.sending[kind].clear()
        if any(future.done() for future in futures):
            return
        assert clients.sending[kind].wait(TIMEOUT_SECONDS), (
            f"No {kind} request was sent within {TIMEOUT_SECONDS} seconds."
        )
        time.sleep(rng.uniform(0, 0.1 if kind == "start" else 0.02))
        server.kill()
        server.start()


def _audit_conversation(api, id, acknowledged, confirmed):
    fields = "compactions(first: 500) { nodes { id } }"
    ids = [node["id"] for node in api.get_conversation(id, fields)["compactions"]["nodes"]]
    statuses = {compaction: wait_for_final_status(api, compaction) for compaction in ids}
    stored = api.list_messages(id, folded=True, fields="content summaryOf { id } foldedBy { id }")
    source_texts = [message["content"] for message in stored if not message["summaryOf"]]
    folded, summaries = (
        Counter(message[link]["id"] for message in stored if message[link])
        for link in ("foldedBy", "summaryOf")
    )
    counts = Counter(
        messages=len(acknowledged),
        jobs=len(ids),
        lost=len(set(acknowledged) - set(source_texts)),
        duplicated=len(source_texts) - len(set(source_texts)),
        mismatched=int(source_texts != acknowledged),
    )
    for compaction, status in statuses.items():
        record = api.get_compaction(compaction, "sourceCount error { code }")
        expected_counts = (record["sourceCount"], 1) if status == "APPLIED" else (0, 0)
        actual_counts = folded[compaction], summaries[compaction]
        counts["partially_applied"] += actual_counts != expected_counts
        counts["lost_confirms"] += compaction in confirmed and status != "APPLIED"
        # Two jobs of one conversation can race after a restart, which makes one of them stale.
        counts["failed"] += status == "FAILED" and record["error"]["code"] != "STALE_PREVIEW"
    return counts


def _audit_branches(api, id, expected):
    exported = json.loads(api.get_conversation(id, "export")["export"])["messages"]
    active_texts = [message["content"] for message in api.list_messages(id, fields="content")]
    stored = sorted(entry["message"]["content"] for entry in exported)
    return Counter(
        rounds=len(expected["all"]) // 6,
        branch_mismatches=active_texts != expected["active"] or stored != sorted(expected["all"]),
    )


def run_scenario(scenario):
    kill_count = 2 if scenario.is_short else 100
    with Server(scenario.new_database(), jobs_per_group=32) as server:
        clients = WorkloadClients(server.create_client())
        with ThreadPoolExecutor(2 * _WRITER_COUNT + 1) as executor:
            futures = [
                executor.submit(task, writer)
                for writer in range(_WRITER_COUNT)
                for task in (clients.run_append_loop, clients.run_compaction_loop)
            ] + [executor.submit(clients.run_branch_loop)]
            try:
                _kill_repeatedly(server, clients, futures, kill_count)
            finally:
                clients.stopped.set()
        for future in futures:
            future.result()
        counts = Counter()
        for id, acknowledged in clients.appended.items():
            counts.update(_audit_conversation(clients.api, id, acknowledged, clients.confirmed))
        for id, expected in clients.synced.items():
            counts.update(_audit_branches(clients.api, id, expected))
        scenario.report_value("Kills", kill_count)
        for kind in ("append", "job", "confirm", "sync", "rewind"):
            scenario.report_value(
                f"{kind.capitalize()}s interrupted by a kill", clients.interrupted[kind]
            )
        scenario.report_value("Messages acknowledged", counts["messages"])
        scenario.expect_equal("Messages lost", counts["lost"], 0)
        scenario.expect_equal("Messages duplicated", counts["duplicated"], 0)
        scenario.expect_equal(
            "Conversations that differ from what was sent", counts["mismatched"], 0
        )
        scenario.report_value("Syncs and rewinds acknowledged, each", counts["rounds"])
        scenario.expect_equal(
            "Conversations whose active or inactive branches differ", counts["branch_mismatches"], 0
        )
        scenario.report_value("Compactions, all of which ended", counts["jobs"])
        scenario.report_value("Confirms acknowledged", len(clients.confirmed))
        scenario.expect_equal("Confirms lost", counts["lost_confirms"], 0)
        scenario.expect_equal("Compactions partially applied", counts["partially_applied"], 0)
        scenario.expect_equal("Compactions that failed, other than as stale", counts["failed"], 0)
        scenario.expect_no_errors_logged(server)
