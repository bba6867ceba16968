"""Run turns against Threadfold or a peer, and verify each returned prompt.

The client uses raw asyncio streams, because an HTTP library's overhead exceeds a turn's cost.
"""

import asyncio
import secrets
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

import httpx
import orjson
import uvloop
from harness import find_free_port, wait_until
from message_generator import MessageGenerator

WINDOW_MESSAGES = 25
TURN = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
  appendMessages(conversationId: $id, messages: $messages) {
    conversation { context { chatMessages tokens } }
  }
}"""
_JSON_HEADERS = {"Content-Type": "application/json"}
_SEED_BATCH_SIZE = 10_000
_generator = MessageGenerator(1)
_texts = cycle([_generator.make_text() for _ in range(20_011)])


def generate_batches(length):
    for start in range(0, length, _SEED_BATCH_SIZE):
        count = min(_SEED_BATCH_SIZE, length - start)
        yield [
            {"role": ("user", "assistant")[i % 2], "content": next(_texts)} for i in range(count)
        ]


class BenchmarkConversation:
    """A conversation on one server, with the texts that its prompt is expected to end with."""

    def __init__(self, client, id):
        self.client, self.id = client, id
        self.expected_texts = deque(maxlen=WINDOW_MESSAGES)

    def append_generated_messages(self, length):
        for batch in generate_batches(length):
            self.client.seed_messages(self.id, batch)
            self.expected_texts.extend(message["content"] for message in batch[-WINDOW_MESSAGES:])
        return self

    async def run_turns(self, deadline, times):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.client.port, limit=2**24)
        while len(times) < 3 or time.perf_counter() < deadline:
            text = next(_texts)
            body = orjson.dumps(self.client.make_request(self.id, text))
            request = self.client.request_head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
            started = time.perf_counter()
            writer.write(request)
            response_head = await reader.readuntil(b"\r\n\r\n")
            length = int(response_head.partition(b"content-length: ")[2].partition(b"\r")[0])
            response_body = await reader.readexactly(length)
            times.append(time.perf_counter() - started)
            self.expected_texts.append(text)
            self._verify_prompt(*self.client.parse_prompt(orjson.loads(response_body)))
        writer.close()

    def _verify_prompt(self, messages, tokens):
        texts = [m["content"] for m in messages if not m["content"].startswith("<recalled")]
        # LlamaIndex fills a token budget, so its window varies.
        name = self.client.name
        count = min(len(texts), WINDOW_MESSAGES) if "LlamaIndex" in name else WINDOW_MESSAGES
        assert texts[-count:] == list(self.expected_texts)[-count:] and tokens > 50 * count, name


def _make_request_head(path, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    return "".join(f"{line}\r\n" for line in lines).encode()


class ThreadfoldClient:
    name = "Threadfold"

    def __init__(self, server):
        self.port, self.api, self.pid = server.port, server.create_client(), server.process.pid
        self.request_head = _make_request_head("/graphql", f"Authorization: Bearer {self.api.key}")

    def post_turn(self, body):
        return self.api.http.post("/graphql", content=body, headers=_JSON_HEADERS).content

    def create_conversation(self, length, **settings):
        conversation = BenchmarkConversation(self, self.api.create(**settings))
        return conversation.append_generated_messages(length)

    def seed_messages(self, id, messages):
        self.api.append(id, messages, fields="__typename")
        # A search waits for indexing, so that indexing the seed does not overlap a measurement.
        self.api.get_conversation(id, 'searchMessages(query: "x") { id }')

    def make_request(self, id, text):
        messages = [{"role": "user", "content": text}]
        return {"query": TURN, "variables": {"id": id, "messages": messages}}

    def parse_prompt(self, response_body):
        context = response_body["data"]["appendMessages"]["conversation"]["context"]
        return context["chatMessages"], context["tokens"]


class PeerClient:
    request_head = _make_request_head("/turn")

    def __init__(self, name, port, pid):
        self.name, self.port, self.pid = name, port, pid
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False)

    def is_listening(self):
        try:
            return bool(self.http.get("/"))
        except httpx.TransportError:
            return False

    def post_turn(self, body):
        return self.http.post("/turn", content=body, headers=_JSON_HEADERS).content

    def create_conversation(self, length):
        return BenchmarkConversation(self, secrets.token_hex(8)).append_generated_messages(length)

    def seed_messages(self, id, messages):
        self.http.post("/seed", json={"conversation": id, "messages": messages}).raise_for_status()

    def make_request(self, id, text):
        return {"conversation": id, "content": text}

    def parse_prompt(self, response_body):
        return response_body["messages"], response_body["tokens"]


@contextmanager
def run_peer(name, database):
    port = find_free_port()
    script = Path(__file__).with_name("peers.py")
    with subprocess.Popen([sys.executable, script, name, str(port), database]) as process:
        try:
            client = PeerClient(name, port, process.pid)
            wait_until(client.is_listening, 120)
            yield client
        finally:
            process.terminate()


def _run_round(conversations, seconds):
    """Run concurrent turns for `seconds`. Return each turn's duration and the elapsed time."""

    async def run_clients():
        times, started = [], time.perf_counter()
        await asyncio.gather(
            *(conversation.run_turns(started + seconds, times) for conversation in conversations)
        )
        return times, time.perf_counter() - started

    return uvloop.run(run_clients())


def run_interleaved_rounds(conversation_sets, rounds, seconds):
    """Return the turns per second and median latency in ms of each of `conversation_sets`.

    Each conversation has one client. The sets are interleaved, so that drift in the machine's speed
    affects them equally. Every round after the warm-up counts, so batched work such as indexing is
    included.
    """
    for conversations in conversation_sets:
        _run_round(conversations, seconds / 4)
    results = [
        [_run_round(conversations, seconds) for conversations in conversation_sets]
        for _ in range(rounds)
    ]
    return [_summarize_rounds(set_rounds) for set_rounds in zip(*results, strict=True)]


def _summarize_rounds(rounds):
    times = [turn for turns, _ in rounds for turn in turns]
    return len(times) / sum(seconds for _, seconds in rounds), median(times) * 1000
