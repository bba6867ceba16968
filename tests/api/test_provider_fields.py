"""Provider-specific request and response fields pass through /v1 unchanged."""

import hashlib
import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.chat_client import MODEL, TOOLS, Chat, create_openai_client
from support.messages import make_assistant, make_tool_result, make_user
from support.model_server import (
    ModelServer,
    Reply,
    make_anthropic_events,
    reply_in_sequence,
    stream_deltas,
)
from support.replies import send_message, wait_for_reply
from support.server import Server, run_server

CLAUDE, NEW_CLAUDE = "anthropic/claude-haiku-4-5", "anthropic/claude-opus-4-6"
GEMINI, OPENROUTER = "gemini/gemini-3-pro-preview", "openrouter/google/gemini-3-pro-preview"
CEREBRAS, KIMI, MISTRAL = (
    "cerebras/gpt-oss-120b",
    "moonshot/kimi-k2",
    "mistral/mistral-small-latest",
)
VLLM, GROQ = "hosted_vllm/qwen", "groq/qwen"
MODELS = [CLAUDE, NEW_CLAUDE, GEMINI, OPENROUTER, CEREBRAS, KIMI, MISTRAL, VLLM, GROQ, "gpt-4o"]
QUESTION = make_user("What is my balance?")
SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2lnbmF0dXJlLW9uZQ=="}}}


@pytest.fixture(scope="module")
def provider_server(new_database):
    keys = ("GEMINI", "OPENROUTER", "CEREBRAS", "MOONSHOT", "MISTRAL", "GROQ")
    with ModelServer() as model, pytest.MonkeyPatch.context() as patch:
        variables = [f"{provider}_API_KEY=none" for provider in keys]
        patch.setattr(Server, "launcher", ["env", *variables, *Server.launcher])
        settings = {"model": MODEL, "api_base": model.url, "models": ",".join(MODELS)}
        with run_server(new_database(), **settings) as server:
            yield server, model


@pytest.fixture
def model(provider_server):
    provider_server[1].reset()
    return provider_server[1]


@pytest.fixture
def api(provider_server):
    api = provider_server[0].create_client()
    yield api
    api.close()


@pytest.fixture
def client(api):
    with create_openai_client(api) as client:
        yield client


def make_call(id="call_1", arguments="{}", **fields):
    function = {"name": "read", "arguments": arguments}
    return {"id": id, "type": "function", "function": function, **fields}


def request_reply(chat, messages, **parameters):
    """Return the assistant message as the SDK accumulates it."""
    response = chat.send_history(messages, **parameters)
    if chat.parameters.get("stream"):
        state = ChatCompletionStreamState()
        for chunk in response:
            state.handle_chunk(chunk)
        response = state.current_completion_snapshot
    return response.choices[0].message.model_dump(exclude_none=True)


def keep_standard_fields(message):
    calls = [make_call(c["id"], c["function"]["arguments"]) for c in message.get("tool_calls", ())]
    return make_assistant(message.get("content")) | ({"tool_calls": calls} if calls else {})


def get_stored_reply(api, chat):
    return api.list_messages(chat.conversation)[1]["chatMessage"]


@pytest.mark.parametrize("name", [MODEL, OPENROUTER])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client_filter", [dict, keep_standard_fields])
def test_signatures_reach_the_client_storage_and_the_next_call(
    api, model, client, name, stream, client_filter
):
    details = [{"type": "reasoning.encrypted", "data": "opaque", "id": "call_1", "index": 0}]
    delta = {"tool_calls": [make_call(**SIGNATURE)], "reasoning_details": details}
    model.script = reply_in_sequence(stream_deltas(delta), Reply())
    chat = Chat(client, model=name, stream=stream, tools=TOOLS)
    reply = request_reply(chat, [QUESTION])
    request_reply(chat, [QUESTION, client_filter(reply), make_tool_result("call_1")])
    for message in (reply, get_stored_reply(api, chat), model.requests[1]["messages"][1]):
        assert message["reasoning_details"] == details
        assert SIGNATURE.items() <= message["tool_calls"][0].items()


def test_a_signature_is_not_restored_for_another_model(model, client):
    model.script = reply_in_sequence(
        stream_deltas({"tool_calls": [make_call(**SIGNATURE)]}), Reply()
    )
    chat = Chat(client, "switch", tools=TOOLS)
    reply = keep_standard_fields(request_reply(chat, [QUESTION]))
    chat.send_history([QUESTION, reply, make_tool_result("call_1")], model="gpt-4o")
    assert model.requests[1]["messages"][1]["tool_calls"] == [make_call()]


def test_fragments_of_reasoning_details_and_unknown_fields_are_merged(api, model, client):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    fragments = [{"text": "ha"}, {"text": "ha"}, {"signature": "signed"}]
    deltas = [{"reasoning_details": [block | item], "channel": "final"} for item in fragments]
    model.script = reply_in_sequence(
        stream_deltas(*deltas, {"content": "Yes.", "custom": {"score": 0}})
    )
    chat = Chat(client)
    expected = make_assistant("Yes.") | {
        "reasoning_details": [block | {"text": "haha", "signature": "signed"}],
        "channel": "final",
        "custom": {"score": 0},
    }
    assert request_reply(chat, [QUESTION]) == get_stored_reply(api, chat) == expected


@pytest.mark.parametrize("length", [4500, 8000, 40_000])
def test_a_long_gemini_signature_is_returned_and_not_counted(api, model, client, length):
    signature = hashlib.shake_128().hexdigest(length // 2)
    part = {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": signature}
    events = [
        [{"candidates": [{"content": {"parts": [item]}, "finishReason": "STOP"}]}]
        for item in (part, {"text": "Ten."})
    ]
    model.script = reply_in_sequence(*(Reply(events=item) for item in events))
    chat = Chat(client, model=GEMINI, tools=TOOLS)
    reply = keep_standard_fields(request_reply(chat, [QUESTION]))
    call_id = reply["tool_calls"][0]["id"]
    chat.send_history([QUESTION, reply, make_tool_result(call_id)])
    assert len(call_id) <= 40
    assert model.requests[1]["contents"][1]["parts"][-1]["thoughtSignature"] == signature
    assert api.get_context(chat.conversation, "tokens")["tokens"] < 120

    packed_id = f"call_1__thought__{signature}"
    messages = [
        QUESTION,
        make_assistant(None) | {"tool_calls": [make_call(packed_id)]},
        make_tool_result(packed_id),
    ]
    context = api.get_context(api.create(messages, model=GEMINI))
    assert context["chatMessages"] == messages and context["tokens"] < 120


@pytest.mark.parametrize("name", [MODEL, GROQ])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"id": ""}])
def test_parallel_calls_without_distinct_indexes_stay_separate(model, client, name, stream, fields):
    arguments = ['{"path":"a"}', '{"path":"b"}']
    first, second = make_call("a", arguments[0]) | fields, make_call("b", '{"path"') | fields
    fragments = [first, second, {"function": {"arguments": ':"b"}'}}]
    model.script = reply_in_sequence(stream_deltas(*({"tool_calls": [item]} for item in fragments)))
    calls = request_reply(Chat(client, model=name, stream=stream), [QUESTION])["tool_calls"]
    assert [call["function"]["arguments"] for call in calls] == arguments
    assert len({call["id"] for call in calls if call["id"]}) == 2


@pytest.mark.parametrize("name", [MODEL, KIMI, VLLM])
def test_call_ids_are_unchanged_and_reasoning_is_restored_only_if_required(model, client, name):
    call_id = "functions.read:0"
    model.script = reply_in_sequence(
        Reply("", calls=((call_id, "read", "{}"),), reasoning="Hm."), Reply()
    )
    chat = Chat(client, model=name, tools=TOOLS)
    chat.send_history(
        [QUESTION, keep_standard_fields(request_reply(chat, [QUESTION])), make_tool_result(call_id)]
    )
    _, call, output = model.requests[1]["messages"]
    assert call["tool_calls"][0]["id"] == output["tool_call_id"] == call_id
    assert call.get("reasoning_content") == ("Hm." if name == KIMI else None)


@pytest.mark.parametrize("name", [MODEL, CEREBRAS])
@pytest.mark.parametrize("headers", [{}, {"X-Task": "title"}])
@pytest.mark.parametrize("fields", [{}, {"reasoning": "Edited.", "custom": 1}])
def test_the_clients_copy_of_a_reply_is_sent(model, client, name, headers, fields):
    model.script = reply_in_sequence(Reply("Ten.", reasoning="Hm."))
    chat = Chat(client, "copy", model=name)
    chat.send_history([QUESTION])
    history = [QUESTION, make_assistant("Ten.") | fields, make_user("Sure?")]
    chat.send_history(history, headers=headers)
    assert model.requests[1]["messages"] == history


def test_replies_with_equal_text_keep_their_own_fields(model, client):
    model.script, chat, history = reply_in_sequence(Reply("OK.")), Chat(client), []
    for turn in range(4):
        history.append(make_user(f"Note {turn}."))
        chat.send_history(history)
        assert model.requests[-1]["messages"] == history
        history.append(make_assistant("OK.") | {"custom": turn + 1})


def test_the_servers_own_reply_omits_the_field_that_cerebras_refuses(api, model):
    id = api.create(
        [QUESTION, make_assistant("Ten.") | {"reasoning_content": "Hm."}], model=CEREBRAS
    )
    wait_for_reply(api, send_message(api, id, "Sure?"))
    assert model.requests[0]["messages"][1] == make_assistant("Ten.")


def make_claude_reply(call_id=None):
    thinking = [
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": f"signed {call_id}"},
    ]
    call = [
        {"type": "tool_use", "id": call_id, "name": "read", "input": {}},
        {"type": "input_json_delta", "partial_json": "{}"},
    ]
    text = [{"type": "text", "text": ""}, {"type": "text_delta", "text": "Ten."}]
    return Reply(events=list(make_anthropic_events(thinking, call if call_id else text)))


def get_signatures(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block["signature"] for block in blocks if "signature" in block]


@pytest.mark.parametrize("client_filter", [dict, keep_standard_fields])
def test_claudes_thinking_is_sent_only_with_the_tools_that_it_was_written_with(
    model, client, client_filter
):
    model.script = reply_in_sequence(*map(make_claude_reply, "abcde"))
    chat, history = Chat(client, model=CLAUDE), [QUESTION]
    other_tools = json.loads(json.dumps(TOOLS).replace("read", "list"))
    for call_id, tools in zip("abcde", [TOOLS] * 2 + [other_tools] * 2 + [TOOLS], strict=True):
        history += [
            client_filter(request_reply(chat, history, tools=tools)),
            make_tool_result(call_id),
        ]
    assert list(map(get_signatures, model.requests)) == [[], ["signed a"], [], ["signed c"], []]


def test_claudes_thinking_is_not_restored_after_its_tool_loop(model, client):
    model.script = reply_in_sequence(make_claude_reply("a"), make_claude_reply())
    chat, history = Chat(client, model=CLAUDE, tools=TOOLS), [QUESTION]
    for following in (make_tool_result("a"), make_user("Sure?")):
        history += [keep_standard_fields(request_reply(chat, history)), following]
    chat.send_history(history)
    assert list(map(get_signatures, model.requests)) == [[], ["signed a"], []]


@pytest.mark.parametrize(
    ("budget", "max_tokens", "expected_budget"),
    [(32_000, None, 32_000), (32_000, 33_000, 32_000), (100_000, None, 48_000)],
)
def test_max_tokens_exceeds_the_thinking_budget(model, client, budget, max_tokens, expected_budget):
    model.script = reply_in_sequence(make_claude_reply())
    thinking = {"type": "enabled", "budget_tokens": budget}
    Chat(client, model=CLAUDE).send_history(
        [QUESTION], max_tokens=max_tokens, extra_body={"thinking": thinking}
    )
    [request] = model.requests
    assert request["thinking"]["budget_tokens"] == expected_budget < request["max_tokens"] <= 64_000
    assert max_tokens in (None, request["max_tokens"])


@pytest.mark.parametrize(
    ("name", "fields", "expected_role"),
    [
        (MODEL, {}, "assistant"),
        (VLLM, {}, "assistant"),
        (CLAUDE, {}, "assistant"),
        (MISTRAL, {"prefix": True}, "assistant"),
        (MISTRAL, {}, "user"),
        (NEW_CLAUDE, {}, "user"),
    ],
)
def test_a_prefill_is_sent_last_unless_it_is_refused(model, client, name, fields, expected_role):
    model.script = reply_in_sequence(make_claude_reply() if "claude" in name else Reply())
    Chat(client, model=name).send_history([QUESTION, make_assistant("It is") | fields])
    last = model.requests[0]["messages"][-1]
    assert last["role"] == expected_role and fields.items() <= last.items()


@pytest.mark.parametrize("name", [MODEL, "gpt-4o", VLLM, OPENROUTER, CLAUDE])
def test_unknown_parameters_go_in_the_providers_request_body(model, client, name):
    model.script = reply_in_sequence(make_claude_reply() if name == CLAUDE else Reply())
    extra = {
        "chat_template_kwargs": {"enable_thinking": False},
        "guided_json": {"type": "object", "properties": {"url": {"type": "string"}}},
        "dry_base": 1.75,
        "skip_special_tokens": False,
    }
    Chat(client, model=name).send_history([QUESTION], extra_body=extra)
    assert extra.items() <= model.requests[0].items()


@pytest.mark.parametrize("name", [MODEL, "gpt-4o", VLLM, CLAUDE])
def test_known_parameters_are_accepted_for_every_provider(model, client, name):
    model.script = reply_in_sequence(make_claude_reply() if name == CLAUDE else Reply())
    extra = {
        "service_tier": "auto",
        "prompt_cache_retention": "24h",
        "thinking": {"type": "disabled"},
    }
    Chat(client, model=name).send_history([QUESTION], extra_body=extra)
    assert name != MODEL or extra.items() <= model.requests[0].items()


def test_addresses_credentials_and_stored_state_are_not_forwarded(model, client):
    extra = {
        **dict.fromkeys(["callback_url", "aws_region_name", "access_token", "apiKey"], "x"),
        **dict.fromkeys(["previous_response_id", "cachedContent", "container", "prompt"], "x"),
        **dict.fromkeys(["mock_response", "num_retries", "contents", "system", "models"], "x"),
        **dict.fromkeys(["lora_path", "memory_id", "session_params", "input_ids"], "x"),
        "store": True,
        "forward_to": model.url,
        "google": {"cached_content": "x"},
        "documents": [{"file_id": "x"}],
    }
    Chat(client).send_history([QUESTION], extra_body=extra)
    assert model.requests[0].keys().isdisjoint(extra)
