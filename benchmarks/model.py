"""Measure compaction time and input cost through the API, against a mock model server.

    python benchmarks/model.py

The mock server streams the requested length at a fixed rate per stream, with no input latency.
"""

import argparse
import re
import time
from itertools import takewhile

import httpx
from harness import run_sqlite_server
from message_generator import MessageGenerator

# isort: split
from support.model_server import ModelServer, Reply, get_prompt_text
from threadfold.core.formats.chat import count_message_tokens
from threadfold.core.summaries.model.prompts import WORDS_PER_TOKEN

CHUNKS_PER_SECOND = 10
CACHED_PRICE = 0.1
SPEED_TARGET, COST_TARGET = 4, 2.5


def make_paced_reply(tokens, rate):
    words_per_chunk = max(1, rate // CHUNKS_PER_SECOND)
    # Each of these words is a token.
    return Reply(
        " ".join(["fact"] * tokens), words_per_chunk=words_per_chunk, delay=words_per_chunk / rate
    )


def measure_compaction_speed(tokens, rate):
    def reply_at_requested_length(request):
        words = re.search(r"at most (\d+) words\.$", get_prompt_text(request))
        return make_paced_reply(
            int(int(words[1]) / WORDS_PER_TOKEN) if words else request["max_tokens"], rate
        )

    with ModelServer() as model, run_sqlite_server(model="gpt-4o", api_base=model.url) as server:
        model.script = reply_at_requested_length
        api = server.create_client()
        generator = MessageGenerator(seed=1)
        # The first call loads LiteLLM.
        api.compact(api.create(generator.make_messages(4)), maxTokens=20)
        messages, size = [], 0
        while size < tokens:
            messages += generator.make_messages(2)
            size += sum(map(count_message_tokens, messages[-2:]))
        id = api.create(messages)
        model.requests.clear()
        started = time.perf_counter()
        compaction = api.compact(id, size="SMALL")
        seconds, call_count = time.perf_counter() - started, len(model.requests)
        assert compaction["status"] == "READY", compaction["error"]

        # The baseline is one call with as much model output. Text that Threadfold added is
        # excluded.
        output_tokens = compaction["summary"].split().count("fact")
        request = {
            "model": "gpt-4o",
            "messages": messages,
            "max_tokens": output_tokens,
            "stream": True,
        }
        started = time.perf_counter()
        httpx.post(f"{model.url}/chat/completions", json=request, trust_env=False, timeout=60)
        single_stream_seconds = time.perf_counter() - started
    print(
        f"{compaction['tokensBefore']:,} tokens to {output_tokens:,} written, at {rate} a second:"
    )
    print(f"  one stream  {single_stream_seconds:6.1f} s")
    print(f"  Threadfold  {seconds:6.1f} s, in {call_count} calls")
    print(f"  {single_stream_seconds / seconds:.1f} times faster (target {SPEED_TARGET})")


def measure_billed_input(api, turns, size, mode):
    """Return the tokens sent and billed, if the messages in a repeated prompt prefix are cached."""
    id, generator = api.create(windowSize=size, windowMode=mode), MessageGenerator(seed=2)
    previous_prompt, sent, cached = [], 0, 0
    for _ in range(turns):
        question, answer = generator.make_messages(2)
        api.append(id, [question], fields="id")
        prompt = api.get_prompt(id)
        common_prefix = takewhile(
            lambda pair: pair[0] == pair[1], zip(prompt, previous_prompt, strict=False)
        )
        sent += sum(map(count_message_tokens, prompt))
        cached += sum(count_message_tokens(message) for message, _ in common_prefix)
        api.append(id, [answer], fields="id")
        previous_prompt = prompt
    return sent, sent - (1 - CACHED_PRICE) * cached


def measure_window_cost(turns):
    print(f"Input tokens over {turns} turns, a cached one billed as {CACHED_PRICE}:")
    with run_sqlite_server() as server:
        api = server.create_client()
        for size in ("SHORT", "MEDIUM", "LONG"):
            bills = {
                mode: measure_billed_input(api, turns, size, mode)
                for mode in ("SLIDING", "STEPPED")
            }
            for mode, (sent, billed) in bills.items():
                print(f"  {size:6} {mode}  sent {sent:9,}  billed {billed:9,.0f}")
            ratio = bills["SLIDING"][1] / bills["STEPPED"][1]
            target = f" (target {COST_TARGET})" if size == "MEDIUM" else ""
            print(f"  {ratio:.1f} times cheaper{target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=100_000, help="tokens to compact")
    parser.add_argument("--rate", type=int, default=400, help="tokens a second on one stream")
    parser.add_argument("--turns", type=int, default=200)
    arguments = parser.parse_args()
    measure_compaction_speed(arguments.tokens, arguments.rate)
    measure_window_cost(arguments.turns)
