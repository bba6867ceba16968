"""Time search and recall over one conversation, an owner's 1,000 conversations and a group.

uv run python benchmarks/search.py [--others 100000] [--database postgresql]
"""

import argparse
import time
from statistics import median

from message_generator import MessageGenerator
from recall import run_server_on

CONVERSATION_COUNT, MESSAGES_PER_CONVERSATION = 1000, 20
OTHER_OWNER_COUNT = 100
ROUNDS = 40
SEARCH_CONVERSATION = """query ($id: ID!, $query: String!) {
  conversation(id: $id) { searchMessages(query: $query) { id content } } }"""
SEARCH_GROUP = """query ($owner: String, $query: String!) {
  searchMessages(owner: $owner, query: $query) { id content } }"""
generator = MessageGenerator(3)


def seed_conversations(api, other_message_count):
    """Create one owner's conversations, interleaved with other owners' in the same vocabulary."""
    ids = []
    for number in range(CONVERSATION_COUNT):
        ids.append(api.create(generator.make_messages(MESSAGES_PER_CONVERSATION), owner="ada"))
        api.create(
            generator.make_messages(other_message_count // CONVERSATION_COUNT),
            owner=f"{number % OTHER_OWNER_COUNT}",
        )
    return ids


def compare_latencies(operations, word_count):
    """Print the median latency of each of `operations`, interleaved, for `word_count` words."""
    times = {name: [] for name in operations}
    for _ in range(ROUNDS):
        query = " ".join(generator.make_text().split()[:word_count])
        for name, run_operation in operations.items():
            started = time.perf_counter()
            run_operation(query)
            times[name].append(1000 * (time.perf_counter() - started))
    medians = {name: median(samples) for name, samples in times.items()}
    baseline_ms = next(iter(medians.values()))
    for name, ms in medians.items():
        print(f"  {name:44}{ms:7.1f} ms{ms / baseline_ms:6.1f} times", flush=True)


def measure_search(api, other_message_count):
    [id, *_] = seed_conversations(api, other_message_count)
    api(SEARCH_GROUP, query="all")
    searches = {
        f"One conversation of {MESSAGES_PER_CONVERSATION}": lambda query: api(
            SEARCH_CONVERSATION, id=id, query=query
        ),
        f"Its owner's {CONVERSATION_COUNT:,}": lambda query: api(
            SEARCH_GROUP, owner="ada", query=query
        ),
        f"The group, with {other_message_count:,} more messages": lambda query: api(
            SEARCH_GROUP, query=query
        ),
    }
    for word_count in (1, 5):
        print(f"A search for {word_count} word(s)")
        compare_latencies(searches, word_count)

    def prepare_recall(messages, **settings):
        id = api.create([*messages, *generator.make_messages(200)], recallTokens=2000, **settings)
        return lambda query: api.get_prompt(id, recallQuery=query)

    large_message = {
        "role": "user",
        "content": "\n".join(generator.make_text() for _ in range(10_000)),
    }
    print("A prompt with 2,000 recalled tokens")
    prompts = {
        "200 messages": prepare_recall([]),
        f"Behind them, one of {len(large_message['content']) / 1e6:.0f} MB": prepare_recall(
            [large_message]
        ),
        "From the owner's conversations": prepare_recall([], owner="ada", recallScope="OWNER"),
    }
    compare_latencies(prompts, 12)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time search and recall as their scope grows.")
    parser.add_argument("--others", type=int, default=100_000, help="other owners' messages")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    options = parser.parse_args()
    with run_server_on(options.database) as server:
        measure_search(server.create_client(), options.others)
