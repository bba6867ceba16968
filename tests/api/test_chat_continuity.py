"""A chat maps to one conversation across edits, retries, stops, races and rewritten messages."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from support.api import wait_until
from support.chat_client import Chat, create_openai_client
from support.messages import (
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.model_server import Reply, get_prompt_text, reply_in_sequence

with_and_without_id = pytest.mark.parametrize("chat_id", [None, "chat-1"])
SOURCES_CASE = json.loads(
    (Path(__file__).parents[1] / "files/sources-in-question.json").read_text()
)


@pytest.fixture
def client(model_api, model):
    model.script = lambda _: Reply(f"Answer {len(model.requests)}")
    with create_openai_client(model_api) as client:
        yield client


def open_conversation(api, **settings):
    mutation = """mutation ($input: CreateConversationInput!) {
        openConversation(externalId: "chat-1", input: $input) { id } }"""
    return api(mutation, input=settings)["id"]


def count_conversations(api):
    return api("{ conversations { totalCount } }")["totalCount"]


def count_branches(api, id):
    return api.get_conversation(id, "branches { totalCount }")["branches"]["totalCount"]


def list_contents(messages):
    return [message["content"] for message in messages]


def test_editing_the_first_message_keeps_the_settings(model_api, model, client):
    id = open_conversation(model_api, systemPrompt="Obey.", tokenBudget=5000)
    model_api.add_block(id, content="The handbook")
    session = Chat(client, "chat-1")
    for text in ("helo", "hello", "hello there"):
        session.get_answer([make_user(text)])
        assert session.conversation == id
        assert "Obey." in get_prompt_text(model.requests[-1])
        assert "The handbook" in get_prompt_text(model.requests[-1])
    assert (count_conversations(model_api), count_branches(model_api, id)) == (1, 2)


@pytest.mark.parametrize(
    ("settings", "window_size", "compacts"),
    [
        ({"tokenBudget": 5000}, "FULL", True),
        ({"windowSize": "MEDIUM"}, "MEDIUM", True),
        ({"autoCompaction": None}, "MEDIUM", False),
    ],
)
def test_an_opened_conversation_gets_managed_settings_except_for_explicit_settings(
    model_api, model, client, settings, window_size, compacts
):
    id, session = open_conversation(model_api, **settings), Chat(client, "chat-1")
    session.messages += make_chat(30)
    assert session.take_turn("Last") == id
    assert len(model.requests[-1]["messages"]) == (31 if window_size == "FULL" else 25)
    stored = model_api.get_conversation(id, "windowSize autoCompaction { size }")
    assert (stored["windowSize"], bool(stored["autoCompaction"])) == (window_size, compacts)


def test_concurrent_first_requests_create_one_conversation(model_api, client):
    def send_first_request(index):
        barrier.wait()
        Chat(client, f"chat-{index // 4}").take_turn(f"Request {index % 2}")

    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(send_first_request, range(20)))
    assert count_conversations(model_api) == 5


def test_a_turn_that_overlaps_a_reply_keeps_the_settings(model_api, model, client):
    id, release = open_conversation(model_api, systemPrompt="Obey."), threading.Event()
    model_api.add_block(id, content="The handbook")
    model.script = reply_in_sequence(Reply(hold=release), Reply())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(Chat(client, "chat-1").take_turn, "helo")
        wait_until(lambda: model.answering)
        Chat(client, "chat-1").take_turn("hello")
        release.set()
    prompt = get_prompt_text(model.requests[-1])
    assert "Obey." in prompt and "The handbook" in prompt and "helo" not in prompt


@pytest.mark.parametrize("earlier_messages", [make_chat(6), []], ids=["imported", "generated"])
def test_without_an_id_a_retry_is_a_branch(model_api, model, client, earlier_messages):
    session = Chat(client)
    session.messages += earlier_messages
    if not earlier_messages:
        session.take_turn("One")
    id = session.take_turn("Two")
    model_api.add_block(id, content="The handbook")
    session.messages.pop()
    assert session.take_turn() == id and "The handbook" in get_prompt_text(model.requests[-1])
    assert session.take_turn("Three") == id and count_branches(model_api, id) == 1


@pytest.mark.parametrize("turn_count", [1, 3])
def test_without_an_id_a_truncated_reply_is_a_branch(model_api, client, turn_count):
    session = Chat(client)
    [id] = {session.take_turn(f"Question {index}") for index in range(turn_count)}
    session.messages[-1] = make_assistant("Answ")
    assert session.take_turn("Go on") == id and count_branches(model_api, id) == 1


def test_without_an_id_an_edit_after_two_replies_is_a_branch(model_api, client):
    session = Chat(client)
    [id] = {session.take_turn(f"Question {index}") for index in range(4)}
    del session.messages[4:]
    assert session.take_turn("Edited") == id and count_branches(model_api, id) == 1


def test_two_users_with_the_same_scripted_opening_get_separate_conversations(model_api, client):
    ann, bo = Chat(client), Chat(client)
    for session in (ann, bo):
        session.messages += make_chat(4)
        session.take_turn("Hi")
    assert ann.take_turn("I am Ann") != bo.take_turn("I am Bo")
    assert ann.take_turn("Who am I?") != bo.take_turn("Who am I?")
    assert "I am Bo" not in list_contents(model_api.list_messages(ann.conversation))


HISTORY_TRANSFORMS = {
    "time after a greeting": lambda history, turn: [
        make_assistant("Welcome."),
        make_system(f"It is 10:{turn:02}."),
        *history,
    ],
    "time before the request": lambda history, turn: [
        make_assistant("Welcome."),
        *history[:-1],
        make_system(f"It is 10:{turn:02}."),
        history[-1],
    ],
    "trailing reminder": lambda history, _: [*history, make_system("Be brief.")],
    "sources in the request": lambda history, _: [
        *history[:-1],
        make_user(SOURCES_CASE["wrap"].format(question=history[-1]["content"])),
    ],
    "sources before the request": lambda history, turn: [
        *history[:-1],
        make_user(f"Source {turn}: the lease."),
        history[-1],
    ],
    "trailing user reminder": lambda history, _: [*history, make_user("Be brief.")],
    "request quoted as JSON": lambda history, turn: [
        *history[:-1],
        make_user(json.dumps({"query": history[-1]["content"], "sources": [turn]})),
    ],
}


@with_and_without_id
@pytest.mark.parametrize("transform", HISTORY_TRANSFORMS.values(), ids=HISTORY_TRANSFORMS)
def test_messages_that_a_client_rewrites_add_no_rows(model_api, client, chat_id, transform):
    session, history = Chat(client, chat_id), []
    for turn in range(5):
        history.append(make_user(f'What does "clause {turn}" say?'))
        history.append(answer := session.get_answer(sent := transform(history, turn)))
    assert count_conversations(model_api) == 1
    assert count_branches(model_api, session.conversation) == 0
    assert list_contents(model_api.list_messages(session.conversation)) == list_contents(
        [*sent, answer]
    )


@with_and_without_id
@pytest.mark.parametrize("is_folded", [False, True])
def test_a_changed_tool_result_stays_in_its_conversation(
    model_api, model, client, chat_id, is_folded
):
    session = Chat(client, chat_id)
    session.messages += [
        make_user("Read it."),
        make_tool_call("a"),
        make_tool_result("a", "File body " * 300),
        *make_chat(6),
    ]
    id = session.take_turn("One")
    if is_folded:
        model_api.compact(id, model="embedded", keepRecent=2, autoConfirm=True)
    session.messages[2] = make_tool_result("a", "[Removed]")
    assert session.take_turn("Two") == id and count_branches(model_api, id) == 0
    assert ("[Removed]" in get_prompt_text(model.requests[-1])) != is_folded
    statuses = model_api.get_conversation(id, "compactions { nodes { status } }")["compactions"]
    assert statuses["nodes"] == [{"status": "APPLIED"}] * is_folded


def test_without_an_id_a_distinctive_answer_identifies_a_rewritten_chat(model, client):
    model.script = lambda _: Reply(f"Answer {len(model.requests)}. " * 20)
    session = Chat(client)
    [id] = {session.take_turn(f"[read_file] contents {index}") for index in range(3)}
    session.messages[0] = make_user("[This file read was removed]")
    assert session.take_turn("Go on") == id


def test_an_edited_old_request_is_a_branch_even_if_its_answer_stays(model_api, model, client):
    session = Chat(client, "chat-1")
    [id] = {session.take_turn(text) for text in ("My key is s3cret", "Two", "Three")}
    model_api.compact(id, model="embedded", maxTokens=200, keepRecent=2, autoConfirm=True)
    session.messages[0] = make_user("My key is")
    assert session.take_turn("Four") == id and count_branches(model_api, id) == 1
    assert "s3cret" not in get_prompt_text(model.requests[-1])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("title_prompt", [[], [make_system("You write titles.")]])
def test_a_title_request_may_precede_the_first_turn(model_api, client, stream, title_prompt):
    Chat(client, "chat-1").get_answer([*title_prompt, make_user("Give a title for:\nPlan my trip")])
    session = Chat(client, "chat-1", stream=stream)
    id = session.take_turn("Plan my trip")
    before = model_api.list_messages(id)
    Chat(client, "chat-1").get_answer(
        [make_user("Give a title for:\nUser: Plan my trip\nAI: Answer 2")]
    )
    assert model_api.list_messages(id) == before
    assert session.take_turn("To Porto") == id and count_conversations(model_api) == 1


def test_reactivating_a_long_branch_does_not_regenerate_its_summaries(model_api, model, client):
    id, session = open_conversation(model_api, tokenBudget=4000), Chat(client, "chat-1")
    session.messages += make_chat(200, words=40)
    session.take_turn("First")
    call_count = len(model.requests)
    assert call_count > 1
    for index in range(2):
        session.get_answer([*session.messages[:4], make_user(f"Edited {index}")])
        assert session.take_turn("Back again") == id
    assert len(model.requests) == call_count + 4


@pytest.mark.parametrize("headers", [{}, {"X-Task": "title"}])
@pytest.mark.parametrize("invalid_message", [[], [{"role": "nobody"}]])
def test_too_many_messages_are_refused_before_validation(model, client, headers, invalid_message):
    messages = [*invalid_message, *[make_user("a")] * 10_001]
    with pytest.raises(openai.APIStatusError, match="limit for one request is 10,000") as raised:
        client.post(
            "/chat/completions",
            body={"model": "openai/scripted", "messages": messages},
            cast_to=dict,
            options={"headers": headers},
        )
    assert raised.value.status_code == 413 and not model.requests


@pytest.mark.parametrize("stream", [False, True])
def test_a_rewind_during_a_reply_is_an_error(model_api, model, client, stream):
    id, release = open_conversation(model_api), threading.Event()
    model.script = lambda _: Reply("Half of an answer", hold=release)
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(Chat(client, "chat-1", stream=stream).take_turn, "One")
        wait_until(lambda: model.answering)
        model_api("mutation ($id: ID!) { rewindConversation(id: $id) { id } }", id=id)
        with pytest.raises(openai.APIError, match="rewound"):
            reply.result()
        release.set()


@with_and_without_id
def test_an_instruction_at_a_fixed_depth_adds_no_rows(model_api, model, client, chat_id):
    session, history = Chat(client, chat_id), [make_assistant("Welcome.")]
    for turn in range(6):
        history.append(make_user(f"Question {turn}"))
        index = max(len(history) - 3, 1)
        history.append(
            session.get_answer([*history[:index], make_system("Rhyme."), *history[index:]])
        )
        assert get_prompt_text(model.requests[-1]).count("Rhyme.") == 1
    assert count_conversations(model_api) == 1
    assert count_branches(model_api, session.conversation) == 0


@pytest.mark.parametrize("difference", ["tool result", "system prompt"])
def test_scripted_openings_with_personal_data_never_match(model_api, model, client, difference):
    ids = []
    for name in ("Ann", "Bo"):
        session = Chat(client, system=f"The customer is {name * (difference == 'system prompt')}.")
        profile = make_tool_result("a", f"Profile of {name * (difference == 'tool result')}")
        session.messages += [make_user("/start"), make_tool_call("a"), profile, *make_chat(3, 1)]
        ids.append(session.take_turn("Hi"))
        assert "Ann's file" not in get_prompt_text(model.requests[-1])
        model_api.add_block(ids[-1], content=f"{name}'s file")
    assert ids[0] != ids[1]


@pytest.mark.parametrize("index", [2, -2], ids=["old instruction", "latest request"])
def test_a_message_that_the_user_removes_is_kept_on_a_branch(model_api, client, index):
    session = Chat(client, "chat-1")
    id = session.take_turn("One")
    session.messages.append(make_system("Use French."))
    session.take_turn("Two")
    session.take_turn("Book Friday and cancel Rome")
    original = session.messages.pop(index)["content"]
    if index < 0:
        session.messages.insert(-1, make_user("Book Friday"))
    assert session.take_turn("Thanks") == id
    assert original not in list_contents(model_api.list_messages(id))
    assert original in model_api.get_conversation(id, "export")["export"]
