"""Measure how many facts recall retrieves in 2,000 tokens, with a probe's question as the query.

    uv run --group benchmarks python benchmarks/recall.py DATA_DIRECTORY [--database postgresql]

The directory contains beam.jsonl, locomo.jsonl, qmsum.jsonl and crosswoz.jsonl. Each line is a
conversation with `messages` and `probes` (see retention.py). Threadfold runs through its API.
"""

import argparse
import json
import re
import sqlite3
import textwrap
from contextlib import contextmanager
from functools import partial
from itertools import count as numbers
from itertools import groupby
from pathlib import Path

import retention
from harness import Postgres, Server, run_sqlite_server
from threadfold.core.tokens import count_tokens

DATA_SETS = ("beam", "locomo", "qmsum", "crosswoz")
RECALL_TOKENS = 2000
PASSAGE_CHARACTERS = 250
# The padding fills the window, so that the whole conversation is reachable only by recall.
PADDING = [{"role": "user", "content": "."}] * 10
owners = map(str, numbers())


def split_terms(text):
    """Split `text` into words, and Chinese into character bigrams, since FTS5 cannot segment it."""
    return re.findall(r"(?=([\u3400-\u9fff]{2}))", text) + re.findall(r"[^\W\u3400-\u9fff]+", text)


def build_bm25_retriever(messages, user_weight=1):
    """Return a retriever of the top `messages` by FTS5's BM25 with Porter stemming, in order."""
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize=porter)")
    lines = [retention.render_transcript([{**message, "created_at": None}]) for message in messages]
    rows = enumerate(" ".join(split_terms(line)) for line in lines)
    database.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", rows)
    sizes = [count_tokens(f"{line}\n") for line in lines]
    weights = [user_weight if message["role"] == "user" else 1 for message in messages]

    def retrieve_text(question):
        query = " OR ".join(f'"{word}"' for word in split_terms(question))
        matches = database.execute("SELECT rowid, rank FROM texts(?)", [query])
        selected_indexes, remaining_tokens = [], RECALL_TOKENS
        for index, _ in sorted(matches, key=lambda row: row[1] * weights[row[0]]):
            if sizes[index] <= remaining_tokens:
                selected_indexes.append(index)
                remaining_tokens -= sizes[index]
        while (
            count_tokens(
                text := retention.render_transcript([messages[i] for i in sorted(selected_indexes)])
            )
            > RECALL_TOKENS
        ):
            selected_indexes.pop()
        return text

    return retrieve_text


def build_passage_retriever(messages):
    """Return a BM25 retriever over short passages, with user passages weighted double."""
    passages = [
        {**message, "content": text}
        for message in messages
        for text in textwrap.wrap(retention.get_message_text(message), PASSAGE_CHARACTERS)
    ]
    return build_bm25_retriever(passages, user_weight=2)


def build_user_only_retriever(messages):
    return build_bm25_retriever([message for message in messages if message["role"] == "user"])


def fetch_recalled_text(api, conversation, question):
    prompt = api.get_prompt(conversation, recallQuery=question)
    quotes = (re.search("<recalled.*</recalled>", m["content"], re.DOTALL) for m in prompt)
    return "".join(quote[0] for quote in quotes if quote)


def build_conversation_retriever(api, messages):
    id = api.create(messages + PADDING, windowSize="SHORT", recallTokens=RECALL_TOKENS)
    return partial(fetch_recalled_text, api, id)


def build_owner_retriever(api, messages):
    """Store one conversation per date for one owner, and recall from a new, empty conversation."""
    owner = next(owners)
    dates = groupby(messages, lambda message: message.get("created_at", "")[:10])
    for number, (_, date_messages) in enumerate(dates, 1):
        api.create(list(date_messages), owner=owner, title=f"Chat {number}")
    id = api.create(owner=owner, recallScope="OWNER", recallTokens=RECALL_TOKENS)
    return partial(fetch_recalled_text, api, id)


def evaluate_probes(build_retriever, conversation, probes):
    retrieve_text, kept = build_retriever(conversation["messages"]), []
    for probe in probes:
        text = retrieve_text(probe["question"])
        assert count_tokens(text) <= RECALL_TOKENS
        kept.append(retention.is_probe_retained(probe, text))
    return kept


def format_retention(results):
    kept = [probe for conversation in results for probe in conversation]
    return f"{100 * sum(kept) / len(kept):.1f}"


def measure_recall(api, directory):
    print(f"Percent of probes kept in {RECALL_TOKENS:,} tokens (tuning half, held-out half)")
    methods = {
        "BM25 over messages": build_bm25_retriever,
        "BM25 over passages, the user's doubled": build_passage_retriever,
        "BM25 over the user's messages alone": build_user_only_retriever,
        "Threadfold": partial(build_conversation_retriever, api),
        "Threadfold, one conversation a date": partial(build_owner_retriever, api),
    }
    for name in DATA_SETS:
        conversations = list(
            map(json.loads, (directory / f"{name}.jsonl").read_bytes().splitlines())
        )
        probes = list(map(retention.list_answerable_probes, conversations))
        print(f"{name}: {len(conversations)} conversations, {sum(map(len, probes))} probes")
        for label, build_retriever in methods.items():
            kept = [
                evaluate_probes(build_retriever, *pair)
                for pair in zip(conversations, probes, strict=True)
            ]
            halves = f"{format_retention(kept[::2])}, {format_retention(kept[1::2])}"
            print(f"  {label:40}{format_retention(kept):>6}  ({halves})", flush=True)


@contextmanager
def run_server_on(database):
    if database == "sqlite":
        with run_sqlite_server() as server:
            yield server
    else:
        with Postgres() as cluster, Server(cluster.new_database()) as server:
            yield server


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    options = parser.parse_args()
    with run_server_on(options.database) as server:
        measure_recall(server.create_client(), options.data_directory)


if __name__ == "__main__":
    main()
