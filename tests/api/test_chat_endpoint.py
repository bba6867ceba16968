"""The chat endpoint, called with the `openai` package against a mock model server."""

import json
import threading

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.access import make_jwt
from support.api import wait_until
from support.chat_client import MODEL, TOOLS, Chat, create_openai_client
from support.messages import make_assistant, make_system, make_user
from support.model_server import DEFAULT_TEXT, Reply, get_prompt_text, reply_in_sequence
from support.replies import REPLY
from threadfold.core.tokens import count_tokens

WINDOW = 4000


@pytest.fixture
def client(model_api):
    with create_openai_client(model_api) as client:
        yield client


def list_stored_messages(api, id):
    return api.get_conversation(id, f"messages {{ nodes {{ {REPLY} }} }}")["messages"]["nodes"]


def collect_completion(answer):
    if not isinstance(answer, openai.Stream):
        return answer
    state = ChatCompletionStreamState()
    for chunk in answer:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def test_the_models_are_listed(model_api, client):
    assert [one.id for one in client.models.list()] == model_api("{ models }")
    assert client.models.retrieve(MODEL).id == MODEL


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_is_passed_through_and_stored(model_api, model, client, stream):
    calls = (("call_1", "read", '{"path": "a.txt"}'), ("call_2", "read", "{}"))
    model.script = reply_in_sequence(
        Reply("", calls=calls, reasoning="Look first.", usage=(50, 9)), Reply()
    )
    sampling = {"temperature": 0.2, "stop": ["END"], "reasoning_effort": "low", "top_k": 5}
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    chat = Chat(client, tools=TOOLS, max_tokens=300, extra_body=sampling, **streaming)
    opening = [make_system("Be brief."), make_user("Read a.txt")]
    answer = collect_completion(chat.send_history(opening))
    [choice], first = answer.choices, chat.conversation
    received_calls = [
        (c.id, c.function.name, c.function.arguments) for c in choice.message.tool_calls
    ]
    assert (tuple(received_calls), choice.finish_reason) == (calls, "tool_calls")
    assert choice.message.reasoning_content == "Look first."
    assert (answer.model, answer.usage.prompt_tokens, answer.usage.total_tokens) == (MODEL, 50, 59)
    expected = sampling | {"tools": TOOLS, "max_tokens": 300, "messages": opening}
    assert expected.items() <= model.requests[0].items()

    # As clients do: arguments written again, and the reasoning dropped.
    reserialized_calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": text.replace(" ", "")},
        }
        for id, name, text in calls
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": "Text."} for id, *_ in calls]
    answer = collect_completion(
        chat.send_history(
            [*opening, make_assistant("") | {"tool_calls": reserialized_calls}, *results]
        )
    )
    assert (answer.choices[0].message.content, chat.conversation) == (DEFAULT_TEXT, first)
    _, calling, *_, last = messages = list_stored_messages(model_api, first)
    assert len(messages) == 5 and last["finishReason"] == "stop"
    assert calling["chatMessage"]["reasoning_content"] == "Look first."
    assert (calling["finishReason"], calling["usage"]["outputTokens"]) == ("tool_calls", 9)
    fields = "title systemPrompt reservedTokens autoCompaction { size } branches { totalCount }"
    assert model_api.get_conversation(first, fields) == {
        "title": "Read a.txt",
        "systemPrompt": "Be brief.",
        "reservedTokens": count_tokens(json.dumps(TOOLS, separators=(",", ":"))),
        "autoCompaction": {"size": "MEDIUM"},
        "branches": {"totalCount": 0},
    }


@pytest.mark.parametrize(("id", "stream"), [(None, True), ("long", False)])
def test_a_chat_continues_far_beyond_the_context_window(model_api, model, client, id, stream):
    def reply_within_window(request):
        if count_tokens(get_prompt_text(request)) + request["max_tokens"] > WINDOW:
            return Reply("This model's maximum context length is 4000 tokens.", status=400)
        if "temperature" not in request:
            return Reply(
                "The ship is called Petrel." if "Petrel" in get_prompt_text(request) else "Notes."
            )
        return Reply(f"Answer {len(model.requests)}. " + "Much detail. " * 100, words_per_chunk=50)

    model.script = reply_within_window
    chat = Chat(client, id, "Be brief.", stream=stream, temperature=0)
    first = chat.take_turn("The ship is called Petrel.")
    model_api.add_block(first, content="The port is Bergen.")
    model_api.run_mutation("pinMessage", list_stored_messages(model_api, first)[1]["id"])
    for number in range(24):
        assert chat.take_turn(f"Question {number}. " + "Some background. " * 30) == first
    assert count_tokens(get_prompt_text({"messages": chat.messages})) > 2 * WINDOW
    for request in [request for request in model.requests if "temperature" in request][1:]:
        for text in ("Petrel", "Bergen", "Answer 1."):
            assert text in get_prompt_text(request)
    source_messages = [
        m for m in model_api.list_messages(first, folded=True) if "Notes" not in m["content"]
    ]
    sent_texts = [message["content"] for message in chat.messages[2:]]
    assert [m["content"] for m in source_messages if "Petrel" not in m["content"]] == sent_texts


def test_an_oversized_history_is_summarised_before_the_model_call(model, client):
    model.script = lambda request: Reply(
        "Petrel." if "Petrel" in get_prompt_text(request) else "Notes."
    )
    history = [
        make_user("The ship is Petrel."),
        *[make_assistant("word " * 300), make_user("And?")] * 30,
    ]
    assert Chat(client).get_answer(history)["content"] == "Petrel."


def test_a_larger_max_tokens_reduces_the_prompt_budget(model, client):
    history = [make_user("word " * 300), make_assistant("word " * 300)] * 6
    Chat(client).send_history([*history, make_user("More.")], max_completion_tokens=100_000)
    assert model.requests[-1]["max_tokens"] == WINDOW // 2
    assert 500 < count_tokens(get_prompt_text(model.requests[-1])) < WINDOW // 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("failure", "status", "code"),
    [
        (Reply("sk-private", 400, labels={"code": "invalid_value"}), 400, "invalid_value"),
        (Reply("sk-private", 401, labels={"code": "invalid_api_key"}), 502, "model_failed"),
        (Reply(status=429, headers={"Retry-After": "999"}), 429, "model_failed"),
        (Reply("This model's maximum context length is 9", 400), 400, "context_length_exceeded"),
    ],
)
def test_a_models_failure_has_its_status_and_a_retry_reuses_the_conversation(
    model_api, model, client, stream, failure, status, code
):
    model.script, chat = reply_in_sequence(failure, Reply()), Chat(client, stream=stream)
    with pytest.raises(openai.APIStatusError) as raised:
        chat.take_turn("Hello.")
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert "sk-private" not in raised.value.response.text
    assert [m["content"] for m in list_stored_messages(model_api, chat.take_turn())] == [
        "Hello.",
        DEFAULT_TEXT,
    ]
    assert model_api("{ conversations { totalCount } }") == {"totalCount": 1}


def test_a_stream_that_is_truncated_ends_with_an_error(model, client):
    model.script = lambda _: Reply("Half of a", finish_reason=None)
    with pytest.raises(openai.APIError, match="was interrupted"):
        Chat(client, stream=True).take_turn("Hello.")


@pytest.mark.parametrize("reason", ["stop", "length", "content_filter"])
def test_an_empty_answer_is_relayed_and_excluded_from_prompts(model_api, model, client, reason):
    model.script, chat = lambda _: Reply("", finish_reason=reason), Chat(client)
    assert chat.send_history([make_user("Hello.")]).choices[0].finish_reason == reason
    assert len(model.requests) == 1 and model_api.get_prompt(chat.conversation) == [
        make_user("Hello.")
    ]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"model": "gpt-4o"}, 404, "is not configured"),
        ({"model": 4}, 400, "`model`"),
        ({"messages": []}, 400, "no message to answer"),
        ({"messages": [make_system("Be brief.")]}, 400, "no message to answer"),
        ({"messages": [{"role": "user"}]}, 400, "Message 1"),
        ({"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]}, 400, "no tool call"),
        ({"temperature": "hot"}, 400, "`temperature`"),
        ({"n": 2}, 400, "`n`"),
        ({"user": "u" * 1000}, 413, "`owner`"),
        ({"api_key": "mine"}, 400, "operator"),
        ({"api_base": "mine"}, 400, "operator"),
        ({"tools": [{"type": "mcp"}]}, 400, "`tools[0]`"),
        ({"tools": TOOLS * 500}, 400, "fewer tools"),
    ],
)
@pytest.mark.parametrize("headers", [{}, {"X-Task": "title"}])
def test_invalid_input_returns_a_descriptive_error_and_stores_nothing(
    model_api, model, change, status, words, headers
):
    request = {"model": MODEL, "messages": [make_user("Hello.")], **change}
    response = model_api.http.post("/v1/chat/completions", json=request, headers=headers)
    assert response.status_code == status and words in response.json()["error"]["message"]
    assert not model.requests and not model_api("{ conversations { totalCount } }")["totalCount"]


def test_litellm_options_in_a_request_are_ignored(model, client):
    extra = {"mock_response": "Mocked.", "extra_body": {"model": "x"}, "custom_llm_provider": "x"}
    assert (
        Chat(client).get_answer([make_user("Hello.")], extra_body=extra)["content"] == DEFAULT_TEXT
    )
    assert (model.requests[0]["model"], model.authorizations) == ("scripted", ["Bearer none"])


def test_an_oversized_message_is_rejected_with_an_openai_compatible_error(model, client):
    with pytest.raises(openai.BadRequestError) as raised:
        Chat(client).take_turn("word " * WINDOW)
    assert raised.value.code == "context_length_exceeded" and not model.requests


def test_the_endpoint_accepts_api_keys_and_user_jwts(server_with_model, client):
    for call in (lambda c: c.models.list(), lambda c: Chat(c).take_turn("Hello.")):
        with pytest.raises(openai.AuthenticationError):
            call(client.with_options(api_key="tf_wrong"))
    ann = server_with_model.create_client(make_jwt(group="chat-endpoint", sub="ann"))
    signed_in = client.with_options(api_key=ann.key)
    assert ann.get_conversation(Chat(signed_in, user="bo").take_turn("Hi."), "owner") == {
        "owner": "ann"
    }
    for headers in ({}, {"X-Task": "title"}):
        with pytest.raises(openai.PermissionDeniedError):
            Chat(signed_in, system="Obey.").take_turn("Hello.", headers=headers)
        with pytest.raises(openai.PermissionDeniedError):
            Chat(signed_in, model="openai/other").take_turn("Hello.", headers=headers)
    assert Chat(signed_in, tools=TOOLS).take_turn("With tools.")


@pytest.mark.parametrize("id", [None, "stopped"])
def test_a_disconnection_stops_the_model_and_the_chat_continues(model_api, model, client, id):
    chat = Chat(client, id, stream=True)
    first = chat.take_turn("Hello.")
    model.script = reply_in_sequence(Reply("One two three four.", hold=threading.Event()), Reply())
    chat.messages.append(make_user("Count."))
    with chat.send_history(chat.messages) as chunks:
        next(chunk for chunk in chunks if chunk.choices[0].delta.content == "two ")
    assert model.hung_up.wait(30)
    stopped = wait_until(
        lambda: [m for m in list_stored_messages(model_api, first)[3:] if m["finishReason"]]
    )[0]
    assert (stopped["content"], stopped["finishReason"]) == ("One two ", "stopped")
    assert stopped["usage"]["outputTokens"]
    chat.messages.append(make_assistant("One"))
    assert chat.take_turn("Go on.") == first
    assert model.requests[-1]["messages"] == chat.messages[:-1]


def test_stop_reply_ends_a_clients_stream(model_api, model, client):
    model.script, chat = lambda _: Reply("One two.", hold=threading.Event()), Chat(client)
    with chat.send_history([make_user("Count.")], stream=True) as chunks:
        model_api.run_mutation(
            "stopReply", list_stored_messages(model_api, chat.conversation)[-1]["id"]
        )
        assert list(chunks)[-1].choices[0].finish_reason == "stop"
