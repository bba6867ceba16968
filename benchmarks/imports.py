"""Import a generated ChatGPT export with `threadfold import`, then export it again.

python benchmarks/imports.py [--megabytes 500] [--database postgresql]
"""

import argparse
import json
import os
import random
import re
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import psutil
from harness import Postgres
from message_generator import MessageGenerator

# isort: split
from support.server import PROGRAM, build_environment

MAX_MEGABYTES = 400
MIN_MESSAGES_PER_SECOND = 10_000
_START_TIMESTAMP = 1_750_000_000
_PARAGRAPH_COUNT = 5000
_SAMPLE_SECONDS = 0.1


class ExportGenerator:
    """Generates conversations of 1 to 19 turns, with the metadata fields of a ChatGPT export."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        generator = MessageGenerator(seed)
        self._paragraphs = [generator.make_text() for _ in range(_PARAGRAPH_COUNT)]

    def _make_id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _make_text(self, role):
        if role == "user":
            return self._random.choice(self._paragraphs)[: self._random.randint(40, 400)]
        paragraphs = self._random.choices(self._paragraphs, k=self._random.randint(1, 4))
        return "Here\u2019s how \u2014\n\n" + "\n\n".join(paragraphs)

    def _make_message(self, id, role, timestamp):
        metadata = {"request_id": self._make_id(), "message_source": None, "timestamp_": "absolute"}
        if role == "assistant":
            metadata |= {
                "finish_details": {"type": "stop", "stop_tokens": [200002]},
                "is_complete": True,
                "citations": [],
                "content_references": [],
                "model_slug": "gpt-4o",
                "default_model_slug": "auto",
            }
        return {
            "id": id,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": timestamp,
            "update_time": None,
            "content": {"content_type": "text", "parts": [self._make_text(role)]},
            "status": "finished_successfully",
            "end_turn": role == "assistant" or None,
            "weight": 1.0,
            "metadata": metadata,
            "recipient": "all",
            "channel": None,
        }

    def make_conversation(self, number):
        start, parent = _START_TIMESTAMP + 3600 * number + self._random.random(), self._make_id()
        mapping = {parent: {"id": parent, "message": None, "parent": None, "children": []}}
        for index in range(2 * self._random.randint(1, 19)):
            id = self._make_id()
            message = self._make_message(id, ("user", "assistant")[index % 2], start + 20 * index)
            mapping[parent]["children"].append(id)
            mapping[id] = {"id": id, "message": message, "parent": parent, "children": []}
            parent = id
        return {
            "title": f"Conversation {number}",
            "create_time": start,
            "mapping": mapping,
            "current_node": parent,
            "conversation_id": self._make_id(),
        }


def write_export(path, megabytes):
    """Write an export of `megabytes` to `path`, and return its conversation and message counts."""
    generator, conversation_count, message_count = ExportGenerator(1), 0, 0
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            conversation = generator.make_conversation(conversation_count)
            file.write((b", " if conversation_count else b"[") + json.dumps(conversation).encode())
            conversation_count += 1
            message_count += len(conversation["mapping"]) - 1
        file.write(b"]")
    return conversation_count, message_count


class CommandMeasurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def get_child_cpu_seconds():
    return sum(os.times()[2:4])


def get_rss_bytes(process):
    """Return the RSS of `process` and its children. Shared pages are counted once per process."""
    try:
        return sum(member.memory_info().rss for member in [process, *process.children()])
    except psutil.Error:
        return 0


def measure_command(database_url, *arguments):
    """Run `threadfold` with `arguments`, and measure it from process start to exit."""
    started, cpu, peak = time.perf_counter(), get_child_cpu_seconds(), 0
    with TemporaryFile("w+") as log:
        settings = build_environment(database_url=database_url)
        process = psutil.Popen([PROGRAM, *arguments], env=settings, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, get_rss_bytes(process))
            time.sleep(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    assert process.returncode == 0, output
    return CommandMeasurement(seconds, get_child_cpu_seconds() - cpu, peak / 1e6, output)


def parse_numbers(output):
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]*", output)]


def run_benchmark(directory, database_url, megabytes):
    export, backup = directory / "conversations.json", directory / "backup.jsonl"
    conversation_count, message_count = write_export(export, megabytes)
    print(f"{megabytes:,} MB: {conversation_count:,} conversations, {message_count:,} messages\n")
    steps = {
        "Import": (["import", export], [conversation_count, message_count]),
        "Import again": (["import", export], [0, 0, conversation_count]),
        "Export as JSON": (["export", "--output", backup], [conversation_count]),
        "Export as Markdown": (
            ["export", "--format", "markdown", "--output", directory / "all.md"],
            [conversation_count],
        ),
        "Import our export": (
            ["import", backup, "--group", "copy"],
            [conversation_count, message_count],
        ),
    }
    print("| Command | Seconds | CPU seconds | Messages a second | Peak memory, MB |")
    print("| --- | --- | --- | --- | --- |")
    results = {}
    for name, (arguments, expected) in steps.items():
        seconds, cpu, peak, output = results[name] = measure_command(database_url, *arguments)
        assert parse_numbers(output) == expected, output
        print(
            f"| {name} | {seconds:.1f} | {cpu:.1f} | {message_count / seconds:,.0f} | {peak:.0f} |"
        )
    first_import = results["Import"]
    targets_met = {
        f"under {MAX_MEGABYTES} MB": first_import.megabytes < MAX_MEGABYTES,
        f"at {MIN_MESSAGES_PER_SECOND:,} messages a second": (
            message_count / first_import.seconds >= MIN_MESSAGES_PER_SECOND
        ),
    }
    print()
    for target, met in targets_met.items():
        print(f"Import {target}: {'met' if met else 'missed'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        database_url = f"sqlite:///{directory}/bench.db"
        if arguments.database == "postgresql":
            database_url = stack.enter_context(Postgres()).new_database()
        run_benchmark(directory, database_url, arguments.megabytes)


if __name__ == "__main__":
    main()
