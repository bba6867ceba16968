"""Compare the latency that the chat endpoint adds to a model call with that of LiteLLM's proxy.

uv venv /tmp/proxy && uv pip install -p /tmp/proxy "litellm[proxy]"
uv run python benchmarks/endpoint.py /tmp/proxy/bin/litellm
"""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from statistics import median
from tempfile import NamedTemporaryFile

import httpx
from harness import find_free_port, run_sqlite_server, wait_until
from support.model_server import ModelServer, Reply

MODEL_NAME = "openai/scripted"
ANSWER = " ".join(["word"] * 100)
CHAT_COUNT, TURN_COUNT = 8, 5
# Background work after one target's response must not affect the next target's timing.
COOLDOWN_SECONDS = 0.1


@contextmanager
def run_litellm_proxy(program, model):
    port, target = find_free_port(), {"model": MODEL_NAME, "api_base": model.url, "api_key": "none"}
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": "sk-bench"}
    with NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump({"model_list": [{"model_name": MODEL_NAME, "litellm_params": target}]}, file)
        file.flush()
        process = subprocess.Popen(
            [program, "--config", file.name, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

        def is_listening():
            assert process.poll() is None, f"{program} exited with status {process.returncode}."
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health/liveliness", trust_env=False)

        try:
            wait_until(is_listening, 120)
            yield f"http://127.0.0.1:{port}/v1", settings["LITELLM_MASTER_KEY"]
        finally:
            process.terminate()
            process.wait()


def make_message(chat, number):
    text = f"Chat {chat}, message {number}. " + "The crate went to the north dock today. " * 10
    return {"role": "assistant" if number % 2 else "user", "content": text}


def time_completion(client, model, history):
    body = json.dumps({"model": MODEL_NAME, "messages": history, "stream": True})
    started = time.perf_counter()
    response = client.post("/chat/completions", content=body).raise_for_status()
    seconds = time.perf_counter() - started
    events = [json.loads(line[6:]) for line in response.text.splitlines() if line[6:7] == "{"]
    deltas = [event["choices"][0]["delta"] for event in events if event["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == ANSWER
    assert model.requests.pop()["messages"] == history
    time.sleep(COOLDOWN_SECONDS)
    return seconds * 1000


def measure_latencies(clients, model, length):
    """Return each client's median latency in ms, for histories of about `length` messages.

    A chat's first request stores its history, and is excluded.
    """
    times = defaultdict(list)
    for chat in range(CHAT_COUNT):
        history = [
            make_message(f"{length}.{chat}", n) for n in range((length - TURN_COUNT - 1) | 1)
        ]
        for turn in range(TURN_COUNT + 1):
            for target_name, client in clients.items():
                milliseconds = time_completion(client, model, history)
                times[target_name] += [milliseconds] if turn else []
            history += [{"role": "assistant", "content": ANSWER}, make_message(chat, 2 * turn)]
    return {target_name: median(values) for target_name, values in times.items()}


def main(program):
    with (
        ModelServer() as model,
        run_litellm_proxy(program, model) as proxy_target,
        run_sqlite_server(model=MODEL_NAME, api_base=model.url) as server,
    ):
        model.script = lambda _: Reply(ANSWER)
        targets = {
            "direct": (model.url, "none"),
            "proxy": proxy_target,
            "threadfold": (f"{server.url}/v1", server.create_key()),
        }
        clients = {
            target_name: httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
                trust_env=False,
                timeout=120,
            )
            for target_name, (url, key) in targets.items()
        }
        print("| Messages | Threadfold adds | LiteLLM's proxy adds | Ratio |")
        for length in (20, 500):
            times = measure_latencies(clients, model, length)
            threadfold_ms, proxy_ms = (
                times[target_name] - times["direct"] for target_name in ("threadfold", "proxy")
            )
            ratio = threadfold_ms / proxy_ms
            print(f"| {length} | {threadfold_ms:.0f} ms | {proxy_ms:.0f} ms | {ratio:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1])
