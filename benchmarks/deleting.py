"""Measure deletion and VACUUM on SQLite, and how they delay another group's turns.

uv run python benchmarks/deleting.py [--conversations 1000] [--megabytes 500]
"""

import argparse
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from harness import run_sqlite_server, wait_until
from message_generator import MessageGenerator
from support.database import execute_sql
from threadfold.workers.vacuum_scheduler import SMALL_DATABASE_BYTES

SEARCH = '{ searchMessages(query: "x") { id } }'
DATABASE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
generator = MessageGenerator(3)


def measure_turns_during(name, api, operation):
    """Print the duration of `operation`, and the latency of one client's concurrent turns."""
    id, times, started = api.create(), [], time.perf_counter()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(operation)
        while not future.done() or len(times) < 2:
            turn_started = time.perf_counter()
            api.run_turn(id, generator.make_messages(1), "tokens")
            times.append((time.perf_counter() - turn_started) * 1000)
            time.sleep(0.01)
        future.result()
    latencies = median(times), quantiles(times, n=100, method="inclusive")[-1], max(times)
    cells = " | ".join(f"{value:.1f}" for value in (time.perf_counter() - started, *latencies))
    print(f"| {name} | {cells} |", flush=True)


def run_vacuum(server, directory):
    server.run_command("vacuum").check_returncode()
    assert subprocess.run(["grep", "-rqE", "zq(folded|ada)qz", directory]).returncode == 1


def measure_small_database(server):
    """Measure a deletion in a database just below the size limit for an immediate VACUUM."""
    api, file = server.create_client(), Path(server.database_url.removeprefix("sqlite:///"))
    # The file's size is not used, because it excludes pages that are still in the WAL.
    while execute_sql(server, DATABASE_BYTES)[0][0] < SMALL_DATABASE_BYTES * 0.85:
        id = api.create()
        api.append(id, generator.make_messages(500), fields="id")
        api(SEARCH)

    def delete_and_wait():
        api.run_mutation("deleteConversation", id, None)
        wait_until(lambda: not execute_sql(server, "SELECT 1 FROM pending_vacuum"), seconds=120)

    print_header(file)
    measure_turns_during("No deletes", server.create_client(), lambda: time.sleep(3))
    measure_turns_during(
        "A conversation, until it is vacuumed", server.create_client(), delete_and_wait
    )


def print_header(file):
    print(f"\n| {file.stat().st_size >> 20:,} MB | Seconds | Median turn, ms | 99th | Longest |")
    print("| --- | ---: | ---: | ---: | ---: |")


def measure_large_database(server, conversations, megabytes):
    api, other_api = server.create_client(), server.create_client()
    for owner in ("ada", "bob") * conversations:
        messages = [
            {"role": "user", "content": f"zq{owner}qz {generator.make_text()}"} for _ in range(10)
        ]
        api.create(messages, owner=owner)
    api(SEARCH)
    # Message-sized filler rows grow the file much faster than appending messages would.
    execute_sql(
        server,
        "CREATE TABLE filler AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n "
        f"LIMIT {megabytes * 1500}) SELECT hex(randomblob(300)) FROM n",
    )
    id = api.create([{"role": "user", "content": "zqfoldedqz"}])
    for _ in range(68):
        api.append(id, generator.make_messages(30), fields="id")
        api.compact(id, "id", autoConfirm=True, maxTokens=300)
    api(SEARCH)
    first_message_id = api.list_messages(id, folded=True, fields="id")[0]["id"]
    force_delete_message = "mutation ($id: ID!) { deleteMessage(id: $id, force: true) }"
    delete_by_owner = 'mutation { deleteConversations(owner: "ada") }'
    file = Path(server.database_url.removeprefix("sqlite:///"))

    print_header(file)
    measure_turns_during("No deletes", other_api, lambda: time.sleep(10))
    measure_turns_during(
        "A message under 68 summaries",
        other_api,
        lambda: api(force_delete_message, id=first_message_id),
    )
    measure_turns_during(
        f"One owner's {conversations:,} conversations", other_api, lambda: api(delete_by_owner)
    )
    measure_turns_during("`threadfold vacuum`", other_api, lambda: run_vacuum(server, file.parent))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time deletions and concurrent turns.")
    parser.add_argument("--conversations", type=int, default=1000)
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    with run_sqlite_server() as server:
        measure_small_database(server)
    with run_sqlite_server() as server:
        measure_large_database(server, options.conversations, options.megabytes)
