"""Tests of how the chat endpoint matches a request to a conversation."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import wait_until
from support.chat_client import TOOLS, Chat, create_openai_client
from support.messages import make_assistant, make_system, make_user
from support.model_server import DEFAULT_TEXT, Reply, get_prompt_text, reply_in_sequence

AGENT = "You are a helpful assistant. Today is {}."
TITLER = make_system("You are a title generator. Answer in five words.")
STATE = "updatedAt systemPrompt messages { nodes { id } } branches { totalCount }"


@pytest.fixture
def client(model_api):
    with create_openai_client(model_api) as client:
        yield client


def list_contents(messages):
    return [message["content"] for message in messages]


def list_branch_contents(api, id):
    found = api.get_conversation(id, "branches { nodes { messages { nodes { content } } } }")
    return [list_contents(branch["messages"]["nodes"]) for branch in found["branches"]["nodes"]]


def count_conversations(api):
    return api("{ conversations { totalCount } }")["totalCount"]


def test_with_an_id_editing_and_regenerating_create_branches(model_api, model, client):
    model.script = lambda _: Reply(f"Answer {len(model.requests)}")
    chat = Chat(client, "chat-1")
    first = chat.take_turn("One")
    chat.take_turn("Two")
    chat.messages.pop()
    assert chat.take_turn() == first and list_branch_contents(model_api, first) == [["Answer 2"]]
    del chat.messages[2:]
    assert chat.take_turn("Three") == first and ["Two", "Answer 3"] in list_branch_contents(
        model_api, first
    )
    assert list_contents(model.requests[-1]["messages"]) == ["One", "Answer 1", "Three"]
    assert list_contents(model_api.list_messages(first)) == list_contents(chat.messages)


def test_with_no_id_one_shared_reply_does_not_identify_a_chat(model_api, model, client):
    model.script = lambda _: Reply(f"Answer {len(model.requests)}")
    chat = Chat(client)
    first = chat.take_turn("One")
    assert chat.take_turn("Two") == first
    before = model_api.get_conversation(first, STATE)
    for history in (
        [make_user("One")],
        [*chat.messages[:2], make_user("Other")],
        chat.messages[2:],
    ):
        chat.get_answer(history)
        assert chat.conversation != first
    assert model_api.get_conversation(first, STATE) == before
    chat.messages += [make_user("Asked elsewhere"), make_assistant("Answered elsewhere")]
    assert chat.take_turn("Three") == first


def test_a_client_may_trim_an_answer(model_api, model, client):
    model.script, chat = lambda _: Reply("<think>Hm.</think>\nHello.\n"), Chat(client)
    first = chat.take_turn("One")
    chat.messages[-1] = make_assistant("Hello.")
    assert chat.take_turn("Two") == first and list_branch_contents(model_api, first) == []


def test_users_with_equal_openings_never_share_blocks(model_api, model, client):
    ann, bo = Chat(client), Chat(client)
    opened = {ann.take_turn("Hi"), bo.take_turn("Hi")}
    assert {ann.take_turn("I am Ann"), bo.take_turn("I am Bo")} == opened and len(opened) == 2

    model_api.add_block(Chat(client).take_turn("Hello"), content="Ann's file")
    others = [Chat(client) for _ in range(6)]
    for text in ("Hello", "Who am I?"):
        for other in others:
            other.take_turn(text)
    assert not any("Ann's file" in get_prompt_text(request) for request in model.requests)


@pytest.mark.parametrize("id", [None, "same"])
def test_groups_and_owners_never_share_a_conversation(server_with_model, client, id):
    with create_openai_client(server_with_model.create_client()) as other_group:
        chats = [Chat(client, id, user="ann"), Chat(client, id, user="bo"), Chat(other_group, id)]
        first = Chat(client, id).take_turn("Hi")
        for chat in chats:
            chat.messages += [make_user("Hi"), make_assistant(DEFAULT_TEXT)]
        assert len({first, *(chat.take_turn("More") for chat in chats)}) == 4


@pytest.mark.parametrize("id", [None, "chat-1"])
@pytest.mark.parametrize("traits", [{"stream": True}, {"tools": TOOLS}, {}])
def test_side_requests_do_not_change_the_conversation(model_api, model, client, id, traits):
    chat, side = Chat(client, id, AGENT.format("Monday"), **traits), Chat(client, id)
    side.get_answer([TITLER, make_user("Name this:"), make_user("One")])
    first = chat.take_turn("One")
    chat.take_turn("Two")
    before, dialogue = model_api.get_conversation(first, STATE), chat.messages[1:]
    requests = [
        [make_user("### Task: name this chat. One Two")],
        [TITLER, dialogue[0]],
        [TITLER, *dialogue[:2], make_user("Name it.")],
        [TITLER, *dialogue],
        *([[TITLER, *dialogue, make_user("Name it.")]] if traits else []),
    ]
    for request in requests:
        side.get_answer(request)
        assert list_contents(model.requests[-1]["messages"])[0] == request[0]["content"]
    side.get_answer([*chat.messages, make_user("Name it.")], headers={"X-Task": "title"})
    assert list_contents(model.requests[-1]["messages"]) == [
        *list_contents(chat.messages),
        "Name it.",
    ]
    assert model_api.get_conversation(first, STATE) == before
    chat.messages[0] = make_system(AGENT.format("Tuesday"))
    assert chat.take_turn("Three") == first
    assert model_api.get_conversation(first, "externalId") == {"externalId": id}
    assert not id or count_conversations(model_api) == 1


def test_a_new_system_prompt_replaces_the_previous_system_prompt(model_api, model, client):
    chat = Chat(client, "chat-1", AGENT.format("Monday"))
    first = chat.take_turn("One")
    model_api.add_block(first, content="The block")
    chat.messages[0] = make_system("Talk like a pirate.")
    assert chat.take_turn("Two") == first
    chat.messages = [make_system("Rhyme."), *chat.messages[1:-1]]
    assert chat.take_turn() is None
    assert list_contents(model.requests[-1]["messages"])[0] == "Rhyme."
    assert "The block" in get_prompt_text(model.requests[-1])
    assert get_prompt_text(model.requests[-1]).count(DEFAULT_TEXT) == 1
    del chat.messages[0]
    assert chat.take_turn("Three") == first
    assert model.requests[-1]["messages"][0]["role"] == "user"


def test_an_id_finds_the_conversation_that_the_app_opened(model_api, model, client):
    opened = model_api(
        'mutation { openConversation(externalId: "ours", input: {systemPrompt: "Obey."}) { id } }'
    )["id"]
    chat = Chat(client, "ours")
    assert (chat.take_turn("One"), chat.take_turn("Two")) == (opened, opened)
    assert model.requests[-1]["messages"][0] == make_system("Obey.")


@pytest.mark.parametrize("id", [None, "busy"])
def test_a_request_never_stops_a_streaming_reply(model_api, model, client, id):
    chat, hold = Chat(client, id), threading.Event()
    first = chat.take_turn("One")
    model.script = reply_in_sequence(Reply("Slow and whole.", hold=hold), Reply())
    histories = [*chat.messages, make_user("Two")]
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(chat.take_turn, "Two")
        wait_until(lambda: model.answering)
        Chat(client, id).get_answer(histories)
        hold.set()
        assert slow.result() == first
    assert model.requests[-1]["messages"] == model.requests[-2]["messages"]
    assert (
        list_contents(model_api.list_messages(first))[-1] == "Slow and whole."
        and count_conversations(model_api) == 1
    )


@pytest.mark.parametrize("id", [None, "one id for all"])
def test_the_model_receives_each_history_without_messages_from_concurrent_chats(model, client, id):
    def check_history(request):
        return (
            Reply("Yes.")
            if request["messages"] == histories[request["seed"]]
            else Reply(status=400)
        )

    def run_chat(person):
        rng, history = random.Random(person), []
        for turn in range(8):
            del history[rng.choice([len(history)] * 3 + [0, 2]) :]
            history.append(make_user(rng.choice(["Hi", "Hi", f"I am {person}"])))
            histories[seed := person * 100 + turn] = list(history)
            history.append(
                make_assistant(Chat(client, id).get_answer(history, seed=seed)["content"])
            )

    histories, model.script = {}, check_history
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_chat, range(4)))
    assert len(model.requests) == 32
