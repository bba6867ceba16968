"""Measure the server's resident memory while one client sends large requests to /v1. Linux only.

uv run python benchmarks/request_memory.py [--requests 20]
"""

import argparse
import base64
import random
import re
from pathlib import Path

import httpx
from harness import run_sqlite_server
from support.model_server import ModelServer


def read_rss_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1024


def measure_memory(server, model, request_count):
    headers = {"Authorization": f"Bearer {server.create_key()}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=300, trust_env=False) as http:

        def request_completion(messages, conversation):
            model.requests.clear()
            return http.post(
                "/v1/chat/completions",
                json={"model": "openai/scripted", "messages": messages},
                headers={"X-Conversation-Id": conversation},
            )

        request_completion([{"role": "user", "content": "Hello."}], "warm-up").raise_for_status()
        print(f"After a small request: {read_rss_megabytes(server)} MB", flush=True)

        url = f"data:image/png;base64,{base64.b64encode(random.randbytes(7_500_000)).decode()}"
        history = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        samples = []
        for index in range(request_count):
            answer = (
                request_completion(history, "images")
                .raise_for_status()
                .json()["choices"][0]["message"]
            )
            history += [answer, {"role": "user", "content": f"Question {index}"}]
            samples.append(read_rss_megabytes(server))
        print(f"After each turn with 10 MB of images: {samples}", flush=True)

        samples = []
        for _ in range(request_count):
            response = request_completion(
                [{"role": "user", "content": "word " * 1_000_000}], "overflow"
            )
            assert response.is_client_error, response.text
            samples.append(read_rss_megabytes(server))
        print(f"After each 5 MB request that gets {response.status_code}: {samples}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure memory under large requests.")
    parser.add_argument("--requests", type=int, default=20)
    options = parser.parse_args()
    with (
        ModelServer() as model,
        run_sqlite_server(**model.settings | {"model_window": 100_000}) as server,
    ):
        measure_memory(server, model, options.requests)
