import asyncio
import socket
import subprocess
import sys
import threading
import traceback

import pytest
from support.model_server import (
    DEFAULT_TEXT,
    ModelServer,
    Reply,
    get_prompt_text,
    make_anthropic_events,
    reply_in_sequence,
)
from threadfold.adapters import llm
from threadfold.adapters.llm_streams import CompletionStream
from threadfold.adapters.models import Models
from threadfold.core.completion import CompletionRequest, WindowExceeded
from threadfold.core.errors import ModelFailed, NoModel
from threadfold.core.summaries.request import Source, SummaryRequest
from threadfold.core.tokens import count_tokens
from threadfold.core.usage import Usage

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:litellm.*", "ignore:.*`ReadOnly` qualifier:UserWarning"
)

NAME = "openai/scripted"
HELLO = [{"role": "user", "content": "Hello"}]
TOO_LONG = Reply("This model's maximum context length is 2000 tokens.", status=400)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(llm, "BACKOFF_SECONDS", 0)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with ModelServer() as server:
        # Where LiteLLM looks an Ollama model up, when it is given no address.
        monkeypatch.setenv("OLLAMA_API_BASE", f"{server.url}/default")
        yield server


def request_completion(
    server, name=NAME, *, on_progress=lambda partial: None, restart=True, **settings
):
    models = Models(name, api_base=server.url, **settings)
    return asyncio.run(
        llm.complete_chat(models, CompletionRequest(name, HELLO, 50), on_progress, restart=restart)
    )


async def summarize_text(models, text, max_tokens=1000):
    async def discard_chunk(key, part):
        pass

    request = SummaryRequest([Source(1, "user", "user", text)], max_tokens)
    return await llm.summarize_with_model(
        models, NAME, request, finished={}, save=discard_chunk, report=lambda *_: None
    )


def make_facts(count, word="Ticket"):
    return [f"{word} OPS-{index} is closed." for index in range(count)]


def test_progress_reports_contain_the_accumulated_text(server):
    server.script = reply_in_sequence(Reply("One two three", usage=(11, 3)))
    reported_texts = []
    reply = request_completion(
        server, on_progress=lambda partial: reported_texts.append(partial.text)
    )
    assert reported_texts == ["One ", "One two ", "One two three"]
    assert reply.message == {"role": "assistant", "content": "One two three"}
    assert (reply.text, reply.is_truncated, reply.usage) == ("One two three", False, Usage(11, 3))
    assert (server.requests[0]["messages"], server.requests[0]["max_tokens"]) == (HELLO, 50)


def test_a_known_model_has_a_cost(server):
    server.script = reply_in_sequence(Reply(usage=(1000, 100)))
    assert request_completion(server, "gpt-4o").usage.cost == pytest.approx(0.0035)


def test_a_local_model_needs_no_prefix(server):
    assert request_completion(server, "my-own-model").text == DEFAULT_TEXT
    assert server.requests[0]["model"] == "my-own-model"


def test_the_providers_key_is_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    request_completion(server)
    assert server.authorizations == ["Bearer sk-test"]


@pytest.mark.parametrize(("name", "remedy"), [(NAME, "key"), ("my-own-model", "provider/model")])
def test_an_incomplete_configuration_raises_a_descriptive_error(server, monkeypatch, name, remedy):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(ModelFailed, match=remedy):
        asyncio.run(llm.complete_chat(Models(name), CompletionRequest(name, HELLO, 5), print))
    assert not server.requests


def test_an_unlisted_model_is_not_called(server):
    models = Models(NAME, api_base=server.url)
    with pytest.raises(NoModel):
        asyncio.run(llm.complete_chat(models, CompletionRequest("gpt-4o", HELLO, 5), print))


def test_a_reply_at_max_tokens_is_marked_truncated(server):
    server.script = reply_in_sequence(Reply("So far", finish_reason="length"))
    assert request_completion(server).is_truncated


def test_unstorable_characters_are_replaced(server):
    server.script = reply_in_sequence(Reply("a\0b"))
    assert request_completion(server).message["content"] == "a\ufffdb"


TRANSIENT = [
    (Reply(status=500), "HTTP 500"),
    (Reply(status=503), "HTTP 503"),
    (Reply(status=429), "rate limit"),
    (Reply(""), "empty"),
    (Reply("I cannot", channel="refusal"), "refused"),
    (Reply(" \n "), "empty"),
    (Reply("Half of a", finish_reason=None), "was interrupted"),
]


@pytest.mark.parametrize(("failing_reply", "cause"), TRANSIENT)
def test_a_transient_failure_gets_three_attempts(server, failing_reply, cause):
    server.script = reply_in_sequence(failing_reply, failing_reply, Reply("Fine"), failing_reply)
    assert request_completion(server).text == "Fine"
    with pytest.raises(ModelFailed, match=cause):
        request_completion(server)
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("failing_reply", "cause"),
    [
        (Reply(status=400), "rejected"),
        (Reply(status=401), "key"),
        (Reply(status=403), "denied"),
        (Reply(status=404), "not found"),
        (Reply(status=429, headers={"Retry-After": "3600"}), "rate limit"),
        (Reply("I cannot", finish_reason="content_filter"), "refused"),
        (TOO_LONG, "too long"),
    ],
)
def test_a_permanent_failure_is_not_retried(server, failing_reply, cause):
    server.script = reply_in_sequence(failing_reply)
    with pytest.raises(ModelFailed, match=cause) as failure:
        request_completion(server)
    assert isinstance(failure.value, WindowExceeded) == (failing_reply is TOO_LONG)
    assert len(server.requests) == 1


def test_retry_after_is_honoured(server, monkeypatch):
    delays, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: delays.append(seconds) or sleep(0))
    server.script = reply_in_sequence(Reply(status=429, headers={"Retry-After": "7"}), Reply())
    request_completion(server)
    assert 7 in delays


def test_empty_attempts_are_billed(server):
    server.script = reply_in_sequence(Reply(" ", usage=(10, 1)), Reply(usage=(10, 5)))
    assert request_completion(server).usage == Usage(20, 6)


def test_without_restart_a_failure_after_output_is_not_retried(server):
    server.script = reply_in_sequence(
        Reply(status=500), Reply("Half of a", finish_reason=None), Reply()
    )
    with pytest.raises(ModelFailed, match="was interrupted"):
        request_completion(server, restart=False)
    assert len(server.requests) == 2


def test_an_unresponsive_model_times_out(server):
    server.script = reply_in_sequence(Reply(hold=threading.Event()))
    with pytest.raises(ModelFailed, match=r"sent no data for 0\.2 seconds"):
        request_completion(server, timeout=0.2)


def test_an_unreachable_model_is_reported(server):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        with pytest.raises(ModelFailed, match="could not be reached"):
            request_completion(server)


@pytest.mark.parametrize("status", [400, 401, 500])
def test_the_providers_message_is_omitted_from_errors_and_logs(server, status, caplog, capfd):
    server.script = reply_in_sequence(Reply("Bad key sk-private for the message", status=status))
    with pytest.raises(ModelFailed) as failure:
        request_completion(server)
    output = [*traceback.format_exception(failure.value), caplog.text, *capfd.readouterr()]
    assert "sk-private" not in "".join(output)


@pytest.mark.parametrize("name", [NAME, "anthropic/claude-haiku-4-5", "gemini/gemini-2.5-flash"])
def test_the_providers_code_is_in_the_error_and_the_log(server, name, caplog, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "none")
    labels = {"code": "bad_value", "type": "Not a code: sk-private", "param": "messages[2].name"}
    server.script = reply_in_sequence(Reply(status=400, labels=labels))
    with pytest.raises(ModelFailed) as failure:
        request_completion(server, name)
    assert str(failure.value).endswith("The provider gave code bad_value, param messages[2].name.")
    assert str(failure.value) in caplog.text


def test_an_azure_deployment_is_not_sent_max_tokens(server, monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", "none")
    assert request_completion(server, "azure/my-deployment").text == DEFAULT_TEXT
    assert server.requests[0]["max_completion_tokens"] == 50
    assert "max_tokens" not in server.requests[0]


@pytest.mark.parametrize(
    ("name", "setting", "window"),
    [
        ("ollama/ours", None, 8192),
        ("ollama_chat/ours", 32_768, 32_768),
        ("ollama_chat/llama2", None, 4096),
    ],
)
def test_ollama_receives_a_chat_request_with_the_budgeted_context_window(
    server, name, setting, window
):
    message_line = {
        "model": "ours",
        "message": {"role": "assistant", "content": "Hi."},
        "done": False,
    }
    final_line = {**message_line, "message": {"role": "assistant", "content": ""}, "done": True}
    server.script = reply_in_sequence(
        Reply(lines=[message_line, final_line | {"done_reason": "stop"}])
    )
    assert request_completion(server, name, window=setting).text == "Hi."
    assert server.paths == ["/v1/api/chat"]
    [request], models = server.requests, Models(name, window=setting)
    assert request["messages"][0]["content"] == "Hello"
    assert (request["options"]["num_ctx"], request["truncate"]) == (window, False)
    assert models.get_token_budget(name) + models.get_reply_tokens(name) <= window


def make_chunk(delta, **fields):
    return {"type": "chunk", "id": "c", "choices": [{"index": 0, "delta": delta, **fields}]}


def test_a_stream_in_a_local_servers_dialect_is_parsed_completely(server):
    call = {"id": "a", "function": {"name": "read", "arguments": "{}"}}
    events = [
        {"type": "chunk", "choices": []},
        make_chunk({"reasoning": "Hm."}),
        make_chunk({"content": "One\u2028two ", "tool_calls": None}),
        make_chunk({"content": "three.", "tool_calls": [call]}, finish_reason="stop"),
    ]
    server.script = reply_in_sequence(Reply(events=events))
    reply = request_completion(server)
    assert reply.message == {
        "role": "assistant",
        "content": "One\u2028two three.",
        "reasoning": "Hm.",
        "tool_calls": [call | {"type": "function"}],
    }
    assert reply.finish_reason == "tool_calls"
    assert reply.usage.input_tokens > 0 and reply.usage.output_tokens > 3


def test_a_mid_stream_error_reports_its_code(server):
    error = {"type": "chunk", "error": {"message": "sk-private", "code": "overloaded"}}
    server.script = reply_in_sequence(Reply(events=[make_chunk({"content": "One"}), error]))
    with pytest.raises(ModelFailed, match=r"was interrupted .* code overloaded\.$"):
        request_completion(server, restart=False)


def test_openais_text_is_not_translated(server, monkeypatch):
    """Guard the fast path, which depends on LiteLLM's internals and has no other test."""
    monkeypatch.delattr(CompletionStream, "_read_translated_stream")
    assert request_completion(server, "gpt-4o").text == DEFAULT_TEXT


def test_cancelling_closes_the_stream(server):
    server.script = reply_in_sequence(Reply(hold=threading.Event()))

    async def cancel_midway():
        started, models = asyncio.Event(), Models(NAME, api_base=server.url)
        call = llm.complete_chat(
            models, CompletionRequest(NAME, HELLO, 50), lambda _: started.set()
        )
        task = asyncio.create_task(call)
        await started.wait()
        task.cancel()
        return await asyncio.to_thread(server.hung_up.wait, 10), task.cancelled()

    assert asyncio.run(cancel_midway()) == (True, True)


def test_signed_thinking_is_kept_and_a_truncated_anthropic_stream_is_retried(server):
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    events = list(
        make_anthropic_events(
            [
                {"type": "thinking", "thinking": ""},
                {"type": "thinking_delta", "thinking": "Let me "},
                {"type": "thinking_delta", "thinking": "see."},
                {"type": "signature_delta", "signature": "signed"},
            ],
            [redacted],
            [{"type": "text", "text": ""}, {"type": "text_delta", "text": "Yes."}],
        )
    )
    server.script = reply_in_sequence(Reply(events=events[:-3]), Reply(events=events))
    thinking_block = {"type": "thinking", "thinking": "Let me see.", "signature": "signed"}
    assert request_completion(server, "anthropic/claude-haiku-4-5").message == {
        "role": "assistant",
        "content": "Yes.",
        "thinking_blocks": [thinking_block, redacted],
    }
    assert len(server.requests) == 2


def test_a_new_process_prints_nothing_and_reads_no_env_file(server, tmp_path):
    (tmp_path / ".env").write_text("OPENAI_API_KEY=from-a-file\n")
    server.script = reply_in_sequence(Reply(status=500), Reply())
    code = (
        "import asyncio, logging, threadfold.adapters.llm as llm;"
        "llm.logger.setLevel(logging.ERROR);"
        f"models = llm.Models({NAME!r}, api_base={server.url!r});"
        f"asyncio.run(llm.complete_chat(models, llm.CompletionRequest({NAME!r}, {HELLO}, 9), len))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert server.authorizations == ["Bearer none"] * 2


@pytest.mark.parametrize(
    "failing_reply", [Reply(status=500), Reply(""), Reply("  "), Reply(finish_reason="length")]
)
def test_an_invalid_reply_never_becomes_a_summary(server, failing_reply):
    server.script = reply_in_sequence(failing_reply)
    with pytest.raises(ModelFailed):
        asyncio.run(summarize_text(Models(NAME, api_base=server.url), "Hello"))
    assert len(server.requests) == 3


def test_a_message_larger_than_the_window_is_summarized_in_full(server):
    sentences = make_facts(6500)
    text = " ".join(sentences)
    assert count_tokens(text) > 50_000
    server.script = reply_in_sequence(Reply("Noted.", usage=(100, 2)))
    summary = asyncio.run(summarize_text(Models(NAME, api_base=server.url, window=4000), text))
    prompts = "".join(map(get_prompt_text, server.requests))
    assert all(sentence in prompts for sentence in sentences)
    assert all(count_tokens(get_prompt_text(r)) + r["max_tokens"] <= 4000 for r in server.requests)
    assert summary.usage == Usage(100 * len(server.requests), 2 * len(server.requests))


def test_a_window_smaller_than_configured_is_detected(server):
    sentences, prompts = make_facts(600), []

    def reject_long_prompt(request):
        if count_tokens(get_prompt_text(request)) + request["max_tokens"] > 2000:
            return TOO_LONG
        prompts.append(get_prompt_text(request))
        return Reply("Noted.")

    server.script = reject_long_prompt
    asyncio.run(summarize_text(Models(NAME, api_base=server.url), " ".join(sentences)))
    assert all(sentence in "".join(prompts) for sentence in sentences)


def test_summaries_share_one_model_concurrency_limit(server):
    release = threading.Event()
    server.script = reply_in_sequence(Reply(hold=release))

    async def count_concurrent_calls():
        models = Models(NAME, api_base=server.url, window=2000, concurrency=3)
        summaries = asyncio.gather(
            *(summarize_text(models, " ".join(make_facts(500, word))) for word in "AB")
        )
        while len(server.requests) < 3:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        request_count = len(server.requests)
        release.set()
        await summaries
        return request_count

    assert asyncio.run(count_concurrent_calls()) == 3
