"""The providers' SDKs run an agent through compactions, against strict mock servers."""

import hashlib
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import providers
from support.formats import (
    append_items,
    get_request_body,
    make_function_call_item,
    make_output_item,
    make_output_message,
    make_tool_result_block,
)
from support.messages import make_user
from support.prompts import apply_compaction

STEPS = 9
TASK = make_user("Audit every warehouse, and never change the stock.")


def hash_json(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class MockOpenAI:
    """Requires its earlier output unchanged, with each reasoning item before its calls."""

    def __init__(self):
        self.steps = []

    def create_response(self, payload):
        providers.check_responses(payload)
        items = payload["input"]
        for step in self.steps:
            sent = [
                item for item in items if item.get("id") in {step_item["id"] for step_item in step}
            ]
            assert sent in ([], step)
            assert not sent or items[(start := items.index(step[0])) : start + len(step)] == step
        assert not self.steps or self.steps[-1][0] in items
        n = len(self.steps)
        reasoning = {"type": "reasoning", "id": f"rs_{n}", "summary": []}
        calls = [make_function_call_item(f"call_{n}_{index}") for index in range(2)]
        output_items = calls if n < STEPS else [make_output_message(n, "All is in order.")]
        self.steps.append([reasoning | {"encrypted_content": hash_json(items)}, *output_items])
        return {"id": f"resp_{n}", "object": "response", "output": self.steps[-1]}


class MockAnthropic:
    """Accepts a thinking block only after the exact prefix that produced it."""

    def __init__(self):
        self.steps, self.returned_thinking_count = 0, 0

    @staticmethod
    def compute_signature(system, messages):
        def list_unsigned_blocks(content):
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            return providers.remove_fields(
                ["cache_control"], [b for b in blocks if "signature" not in b]
            )

        return hash_json(
            [
                list_unsigned_blocks(system),
                [list_unsigned_blocks(message["content"]) for message in messages],
            ]
        )

    def create_response(self, payload):
        system, messages = payload["system"], payload["messages"]
        providers.check_anthropic({"system": system, "messages": messages})
        assert messages[-1]["role"] == "user"
        for index, message in enumerate(messages):
            if isinstance(first := message["content"][0], dict) and "signature" in first:
                assert first["signature"] == self.compute_signature(system, messages[:index])
                self.returned_thinking_count += 1
        n, self.steps = self.steps, self.steps + 1
        signed = {"thinking": "Next.", "signature": self.compute_signature(system, messages)}
        use = {"type": "tool_use", "name": "look_up", "input": {}}
        uses = [use | {"id": f"toolu_{n}_{index}"} for index in range(2)]
        output_items = uses if n < STEPS else [{"type": "text", "text": "All is in order."}]
        content = [{"type": "thinking", **signed}, *output_items]
        return {"id": f"msg_{n}", "type": "message", "role": "assistant", "content": content}


@pytest.fixture
def start_mock_provider():
    """A function that serves a mock provider and returns its URL. Invalid requests get HTTP 400."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                assert TASK["content"] in json.dumps(payload)
                status, body = 200, self.server.provider.create_response(payload)
            except AssertionError:
                status, body = 400, {"error": {"message": traceback.format_exc()}}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def start_provider(provider):
            server.provider = provider
            return f"http://127.0.0.1:{server.server_port}"

        yield start_provider
        server.shutdown()


def make_tool_output(call_id):
    return f"Warehouse {call_id} holds " + "plenty of sound crates, " * 60


def run_tool_loop(api, model, format, run_step):
    """Run the loop. `run_step` calls the model, and returns its output and the tool results."""
    id = api.create([TASK], model=model, systemPrompt="Be careful.", windowSize="FULL")
    for number in range(STEPS + 1):
        model_output, results = run_step(get_request_body(api, id, format))
        append_items(api, id, model_output, format)
        # One compaction comes between the calls and their results, and one after both.
        if number == 3:
            apply_compaction(api, id)
        append_items(api, id, results, format)
        if number == 6:
            apply_compaction(api, id, keepRecent=1)
    assert api.list_messages(id)[-1]["content"] == "All is in order."
    assert "<summary" in json.dumps(get_request_body(api, id, format))


def test_the_openai_sdk_runs_a_tool_loop_with_reasoning(api, start_mock_provider):
    import openai

    def run_step(arguments):
        items = client.responses.create(**arguments, model="gpt-5", store=False).output
        calls = [item.call_id for item in items if item.type == "function_call"]
        return [item.to_dict() for item in items], [
            make_output_item(id, make_tool_output(id)) for id in calls
        ]

    with openai.OpenAI(
        base_url=start_mock_provider(MockOpenAI()), api_key="none", max_retries=0
    ) as client:
        run_tool_loop(api, "gpt-5", "RESPONSES", run_step)


def test_the_anthropic_sdk_runs_a_tool_loop_with_thinking(api, start_mock_provider):
    import anthropic

    def run_step(arguments):
        thinking = {"type": "adaptive"}
        reply = client.messages.create(**arguments, model=model, max_tokens=999, thinking=thinking)
        results = [
            make_tool_result_block(b.id, make_tool_output(b.id))
            for b in reply.content
            if b.type == "tool_use"
        ]
        return [reply.to_dict()], [make_user(results)] * bool(results)

    model, provider = "claude-opus-5", MockAnthropic()
    with anthropic.Anthropic(
        base_url=start_mock_provider(provider), api_key="none", max_retries=0
    ) as client:
        run_tool_loop(api, model, "ANTHROPIC", run_step)
    assert provider.returned_thinking_count >= STEPS - 2
