"""Measure one group's turn latency during another group's heavy workloads, relative to idle.

uv run python benchmarks/fairness.py [--messages 100000]
"""

import argparse
import base64
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median, quantiles

import orjson
import uvloop
from harness import run_sqlite_server
from support.api import unwrap_response
from turns import ThreadfoldClient, generate_batches

IMPORT = "mutation ($file: FileInput!) { importConversations(file: $file) { skipped { code } } }"
CONTEXT = """query ($id: ID!, $tokens: Int) {
  conversation(id: $id) { context(recallTokens: $tokens) { breakdown { recall } } }
}"""
SCREENSHOT = "data:image/png;base64," + base64.b64encode(random.randbytes(150_000)).decode()


def time_turns_during(conversation, workload):
    """Return the durations of consecutive turns on `conversation` while `workload` runs."""
    times = []

    async def run_turns_until_done(future):
        while not future.done():
            await conversation.run_turns(time.perf_counter() + 0.1, times)

    with ThreadPoolExecutor(1) as executor:
        uvloop.run(run_turns_until_done(future := executor.submit(workload)))
        future.result()
    return times


def measure_slowdown(name, conversation, workload):
    """Print the latency of turns during `workload`, relative to idle turns.

    Idle turns are timed both before and after, because the machine's speed drifts.
    """
    idle_times = time_turns_during(conversation, lambda: time.sleep(1))
    busy_times = time_turns_during(conversation, workload)
    idle_times += time_turns_during(conversation, lambda: time.sleep(1))
    ratios = (f"{average(busy_times) / average(idle_times):.2f}" for average in (median, mean))
    latencies = (
        median(idle_times),
        quantiles(busy_times, n=100, method="inclusive")[-1],
        max(busy_times),
    )
    cells = (
        name,
        f"{sum(busy_times):.1f}",
        *ratios,
        *(f"{latency * 1000:.1f}" for latency in latencies),
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def prepare_summary(other_client, _):
    id = other_client.create_conversation(12_000).id
    return lambda: other_client.api.compact(id, "status")


def prepare_import(other_client, size):
    """Return a workload that imports `size // 4` messages, as one long and many short chats."""
    generated = [message for batch in generate_batches(size // 4) for message in batch]
    half = len(generated) // 2
    chats = [
        generated[:half],
        *(generated[start : start + 20] for start in range(half, len(generated), 20)),
    ]
    file = "\n".join(json.dumps({"messages": messages}) for messages in chats).encode()
    upload = {"name": "chats.jsonl", "base64": base64.b64encode(file).decode()}
    # Encode in advance, because encoding holds the GIL and would delay the timed turns.
    body = orjson.dumps({"query": IMPORT, "variables": {"file": upload}})

    def run_import():
        headers = {"Content-Type": "application/json"}
        response = other_client.api.http.post(
            "/graphql", content=body, headers=headers, timeout=600
        )
        assert unwrap_response(response.json()) == {"skipped": []}

    return run_import


def prepare_recall(other_client, size):
    id = other_client.create_conversation(size - 1).id

    def run_recalls():
        deadline = time.monotonic() + 4
        while time.monotonic() < deadline:
            context = other_client.api(CONTEXT, id=id, tokens=20_000)["context"]
            assert context["breakdown"]["recall"] > 9999

    return run_recalls


def prepare_abandoned_requests(other_client, _):
    id = other_client.create_conversation(5000, windowSize="FULL", tokenBudget=1_000_000).id
    body = orjson.dumps({"query": CONTEXT, "variables": {"id": id, "tokens": 2000}})
    request = b"%sContent-Length: %d\r\n\r\n%s" % (other_client.request_head, len(body), body)

    def abandon_requests():
        clients = [socket.create_connection(("127.0.0.1", other_client.port)) for _ in range(200)]
        for client in clients:
            client.sendall(request)
        time.sleep(0.1)
        for client in clients:
            client.close()
        other_client.api(CONTEXT, id=id)

    return abandon_requests


def prepare_screenshot_compaction(other_client, _):
    api, image = other_client.api, {"type": "image_url", "image_url": {"url": SCREENSHOT}}
    id = api.create(windowSize="FULL", tokenBudget=1_000_000)
    for _ in range(6):
        steps = [
            message
            for generated in next(generate_batches(100))
            for message in ({"role": "user", "content": [image]}, generated | {"role": "assistant"})
        ]
        other_client.seed_messages(id, steps)
    return lambda: api.run_mutation("confirmCompaction", api.compact(id, "id", keepRecent=10)["id"])


WORKLOADS = {
    "An embedded summary of 1,200,000 tokens": prepare_summary,
    "An import": prepare_import,
    "Recalls of 20,000 tokens, back to back": prepare_recall,
    "200 large prompts, all abandoned": prepare_abandoned_requests,
    "Compacting 600 screenshots": prepare_screenshot_compaction,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time turns during another group's heavy work.")
    parser.add_argument("--messages", type=int, default=100_000, help="messages to recall from")
    parser.add_argument("--only", default="", help="run only rows that contain this text")
    options = parser.parse_args()
    print("| During | Seconds | Median, times idle | Mean | Idle turn, ms | 99th | Longest |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with run_sqlite_server() as server:
        conversation = ThreadfoldClient(server).create_conversation(100)
        for name, prepare_workload in WORKLOADS.items():
            if options.only in name:
                workload = prepare_workload(ThreadfoldClient(server), options.messages)
                measure_slowdown(name, conversation, workload)
