"""Time the operations that speed.py omits, at two conversation sizes, as a Markdown table.

uv run python benchmarks/scaling.py [--messages 10000] [--database postgresql]
"""

import argparse
import base64
import json
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness import Postgres, Server
from message_generator import MessageGenerator
from support.branching import REWIND, sync_messages
from turns import TURN, generate_batches

PAGE = "nodes { id role content pinned tokens createdAt } pageInfo { endCursor }"
IMPORT = (
    "mutation ($file: FileInput!) { importConversations(file: $file) { conversations { id } } }"
)
OPEN = 'mutation { openConversation(externalId: "one") { id } }'
CHANGES = "subscription ($id: ID!) { conversationChanged(id: $id) { kind messages { content } } }"
PROGRESS = "subscription ($id: ID!) { compactionProgress(id: $id) { stage } }"
generator = MessageGenerator(2)


def measure_ms(operation, *arguments, repeats=1, **options):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        operation(*arguments, **options)
        times.append(time.perf_counter() - started)
    return median(times) * 1000


def time_reads(api, id):
    def time_query(fields):
        return measure_ms(api.get_conversation, id, fields, repeats=9)

    middle = api.get_conversation(id, "messages(last: 500) { nodes { id } }")["messages"]["nodes"][
        0
    ]
    yield "A page of 50", time_query(f'messages(around: "{middle["id"]}") {{ {PAGE} }}')
    yield "A page of 500", time_query(f"messages(last: 500) {{ {PAGE} }}")
    yield (
        "A FULL window of 128,000 tokens",
        time_query("context(windowSize: FULL) { chatMessages }"),
    )
    yield (
        "The same, in Anthropic's format",
        time_query("context(windowSize: FULL) { request(format: ANTHROPIC) }"),
    )
    yield (
        "The same, as Responses items",
        time_query("context(windowSize: FULL) { request(format: RESPONSES) }"),
    )
    yield (
        "Search for 5 words",
        time_query(f'searchMessages(query: "{" ".join(make_words(5))}") {{ id }}'),
    )
    group_search = f'{{ searchMessages(query: "{" ".join(make_words(5))}") {{ id }} }}'
    yield "Search the group", measure_ms(api, group_search, repeats=9)
    yield "Export, by the API", measure_ms(api.get_conversation, id, "export")


def make_words(count):
    return generator.make_text().replace(".", "").split()[:count]


def time_websocket_operations(api, id):
    with api.open_socket() as socket:
        turn = {"id": id, "messages": [{"role": "user", "content": generator.make_text()}]}
        yield "A turn, by WebSocket", measure_ms(lambda: list(socket(TURN, **turn)), repeats=49)
    with api.subscribe(CHANGES, id=id) as events:
        next(events)

        def append_and_await_event():
            api.append(id, generator.make_messages(1), fields="id")
            next(events)

        yield "From an append to its event", measure_ms(append_and_await_event, repeats=49)


def time_branch_operations(api, id, messages):
    def get_newest_branch_id():
        return api.get_conversation(id, "branches(first: 1) { nodes { id } }")["branches"]["nodes"][
            0
        ]["id"]

    after = api.get_conversation(id, "messages(last: 3) { nodes { id } }")["messages"]["nodes"][0][
        "id"
    ]
    rewinds, switches = [], []
    for _ in range(19):
        rewinds.append(measure_ms(api, REWIND, id=id, after=after))
        switches.append(measure_ms(api.run_mutation, "switchBranch", get_newest_branch_id()))
    yield "Rewind two messages", median(rewinds)
    yield "Switch back to them", median(switches)
    with api.open_socket() as socket:
        yield "Rewind, by WebSocket", measure_ms(lambda: list(socket(REWIND, id=id, after=after)))
    yield (
        "Delete that branch",
        measure_ms(api.run_mutation, "deleteBranch", get_newest_branch_id(), None),
    )
    yield "Open by an external id", measure_ms(api, OPEN, repeats=19)
    history = messages[: len(messages) // 10]
    other_id = api.create(history)
    yield (
        "Sync a tenth, all of it already stored",
        measure_ms(sync_messages, api, other_id, history, repeats=5),
    )
    yield "Rewind that tenth", measure_ms(api, REWIND, id=other_id)


def time_block_operations(api, length):
    id, text = api.create(), " ".join(generator.make_text() for _ in range(length // 100))
    yield (
        "Add a block (1/100 of the text)",
        measure_ms(api.add_block, id, "id", content=text, title="A"),
    )
    yield "A prompt with that block", measure_ms(api.get_prompt, id, tokenBudget=10**6, repeats=9)


def time_compaction(api, id):
    started = time.perf_counter()
    compaction_id = api.start_compaction(id, maxTokens=20_000)
    with api.subscribe(PROGRESS, id=compaction_id) as events:
        next(events)
        yield "From startCompaction to its first event", (time.perf_counter() - started) * 1000
    assert api.wait_for_compaction(compaction_id, "status")["status"] == "READY"
    yield "Compact it all (embedded)", (time.perf_counter() - started) * 1000
    yield "Confirm", measure_ms(api.run_mutation, "confirmCompaction", compaction_id)
    yield "Undo", measure_ms(api.run_mutation, "undoCompaction", compaction_id)
    yield (
        "Delete the conversation",
        measure_ms(api.run_mutation, "deleteConversation", id, fields=""),
    )


def time_file_operations(server, api, messages, directory):
    def run_cli(*arguments):
        server.run_command(*arguments).check_returncode()

    file, group = directory / "chat.json", f"group-{len(messages)}"
    file.write_text(json.dumps(messages))
    yield "`threadfold import`", measure_ms(run_cli, "import", file, "--group", group)
    yield "`threadfold export`", measure_ms(run_cli, "export", "--group", group)
    file.write_text(json.dumps(messages[: len(messages) // 10]))
    upload = {"name": file.name, "base64": base64.b64encode(file.read_bytes()).decode()}
    yield "Import a tenth, by the API", measure_ms(api, IMPORT, file=upload)
    yield "`threadfold compact` a tenth", measure_ms(run_cli, "compact", file)
    yield "`threadfold --help`", measure_ms(run_cli, "--help", repeats=5)


def time_all_operations(server, length, directory):
    api = server.create_client()
    messages = [message for batch in generate_batches(length) for message in batch]
    started = time.perf_counter()
    id = api.create(messages)
    api.get_conversation(id, 'searchMessages(query: "x") { id }')
    yield "Append and index them all", (time.perf_counter() - started) * 1000
    yield from time_reads(api, id)
    yield from time_websocket_operations(api, id)
    yield from time_branch_operations(api, id, messages)
    yield from time_block_operations(api, length)
    yield from time_compaction(api, id)
    yield from time_file_operations(server, api, messages, directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time each operation at two sizes.")
    parser.add_argument("--messages", type=int, default=10_000, help="the smaller size")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    options = parser.parse_args()
    lengths = options.messages, options.messages * 10
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        url = f"sqlite:///{directory}/scaling.db"
        if options.database == "postgresql":
            url = stack.enter_context(Postgres()).new_database()
        server = stack.enter_context(Server(url))
        dict(time_all_operations(server, 200, directory))
        small, large = (dict(time_all_operations(server, length, directory)) for length in lengths)
    print("| ms | {:,} messages | {:,} messages |\n| --- | ---: | ---: |".format(*lengths))
    for name, small_ms in small.items():
        cells = (f"{t:,.{t < 10:d}f}" for t in (small_ms, large[name]))
        print(f"| {name} | {' | '.join(cells)} |")
