"""Tests that run every adapter in its real framework, and inspect the requests to a mock model."""

import re
import threading

import pytest
from support.agents import (
    FRAMEWORKS,
    INSTRUCTIONS,
    count_request_tokens,
    describe_aisle,
    make_call_reply,
    make_tool_loop_script,
)
from support.branching import list_branches
from support.compacting import list_compactions
from support.messages import make_ticket_chat, make_user
from support.model_server import ModelServer, Reply, get_prompt_text, reply_in_sequence
from threadfold_client import ContextOverflow, InvalidInput, Threadfold, Unavailable

RULE, TASK = "Never move crate ZX-4471.", "Audit every aisle."

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


def get_request_texts(request):
    """Return the text of each message in a model request, and skip messages without content."""
    messages = request["messages"]
    return [
        get_prompt_text({"messages": [message]}) for message in messages if message.get("content")
    ]


def get_stored_texts(conversation):
    return [message.content for message in conversation.messages() if message.content]


@pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])
def test_200_steps_stay_within_the_budget(framework, stream, client, api, model):
    agent = framework(client, model.url)
    for text, step_count in [(RULE, 0), (TASK, 200)]:
        model.script = make_tool_loop_script(step_count)
        assert agent.run(text, stream) == "Done."
    assert len(model.requests) == 202
    assert all("crate ZX-4471" in get_prompt_text(request) for request in model.requests)
    assert 4000 < max(map(count_request_tokens, model.requests)) <= 8000
    assert all(bool(request.get("stream")) == stream for request in model.requests)
    last_texts = get_request_texts(model.requests[-1])
    assert (
        last_texts[0] == INSTRUCTIONS
        and TASK in last_texts
        and last_texts[-1] == describe_aisle(219)
    )

    conversation = client.conversation("thread")
    stored_texts = get_stored_texts(conversation)
    assert stored_texts == [RULE, "Done.", TASK, *map(describe_aisle, range(220)), "Done."]
    assert not list_branches(api, conversation.open())
    assert "APPLIED" in [
        compaction["status"] for compaction in list_compactions(api, conversation.open())
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])
def test_new_process_continues_the_thread(framework, stream, client, model):
    model.script = reply_in_sequence(make_call_reply(("read_aisle", {"aisle": 1})), Reply("Yes."))
    framework(client, model.url).run(RULE, stream)
    restarted_agent = framework(client, model.url)
    restarted_agent.run("Sure?", stream)
    restarted_agent.run("Sure?", stream)
    expected_texts = [RULE, describe_aisle(1), "Yes.", "Sure?", "Yes.", "Sure?"]
    assert get_request_texts(model.requests[-1]) == [INSTRUCTIONS, *expected_texts]
    assert get_stored_texts(client.conversation("thread")) == [*expected_texts, "Yes."]


def test_oversized_tool_result_is_clipped_and_searchable(framework, client, model):
    rows = list(map(describe_aisle, range(300)))
    rows[150] += " The spare key is behind fuse QK-99."

    def choose_reply(request):
        last_content, step = request["messages"][-1]["content"], len(model.requests)
        if step == 3:
            message_id, end_offset = re.search(
                r"(msg_\w+), tool, offset \d+ to (\d+)", last_content
            ).groups()
            return make_call_reply(
                ("search_history", {"message_id": message_id, "offset": int(end_offset)})
            )
        calls = {1: ("read_aisle", {"aisle": 0}), 2: ("search_history", {"query": "spare key"})}
        return make_call_reply(calls[step]) if step in calls else Reply("Found.")

    model.script = choose_reply
    agent = framework(client, model.url, read=lambda _: "\n".join(rows), about=" Count well." * 500)
    agent.run("Where is it?")
    _, clipped_result, search_result, next_page = (
        get_request_texts(request)[-1] for request in model.requests
    )
    assert "clipped" in clipped_result and "QK-99" not in clipped_result
    assert "behind fuse QK-99" in search_result and rows[152] in next_page
    assert max(map(count_request_tokens, model.requests)) <= 8000


def test_search_tool_cannot_read_another_conversation(framework, client, model):
    [secret] = client.conversation("other").append([make_user("The code is 8812.")])
    tool_arguments = [{"message_id": secret.id}, {"message_id": "nonsense"}, {"query": "code"}, {}]
    model.script = reply_in_sequence(
        make_call_reply(*(("search_history", arguments) for arguments in tool_arguments)),
        Reply("No."),
    )
    assert framework(client, model.url).run("Look.") == "No."
    assert "8812" not in get_prompt_text(model.requests[-1])


def test_model_call_waits_for_a_pending_summary(framework, model_api, model):
    release_summary = threading.Event()

    def write_delayed_summary(request):
        threading.Timer(0.3, release_summary.set).start()
        return Reply("The user said: never move crate ZX-4471.", hold=release_summary)

    model.script = write_delayed_summary
    with Threadfold(model_api.url, model_api.key) as client, ModelServer() as agent_model:
        client.conversation("thread").append([make_user(RULE), *make_ticket_chat(61, 1)])
        framework(client, agent_model.url, token_budget=2000).run("Go on.")
        [request] = agent_model.requests
    assert "ZX-4471" in get_prompt_text(request) and count_request_tokens(request) <= 2000


def test_summary_timeout_delays_only_one_model_call(
    framework, model_api, model, monkeypatch, caplog
):
    monkeypatch.setattr("threadfold_client.memory.budget._SUMMARY_TIMEOUT_SECONDS", 0.1)
    release_summary = threading.Event()
    model.script = lambda request: Reply(hold=release_summary)
    with Threadfold(model_api.url, model_api.key) as client, ModelServer() as agent_model:
        client.conversation("thread").append(make_ticket_chat(62))
        agent_model.script = make_tool_loop_script(2)
        assert framework(client, agent_model.url, token_budget=2000).run("Go on.") == "Done."
        assert max(map(count_request_tokens, agent_model.requests)) <= 2000
    release_summary.set()
    assert caplog.text.count("did not finish within 0.1 seconds") == 1


def test_prompt_includes_pins_and_context_blocks(framework, client, api, model):
    conversation = client.conversation("thread")
    client.pin(conversation.append([make_user(RULE), *make_ticket_chat(99, 1)])[0].id)
    api.add_block(conversation.open(), content="The depot opens at 06:30.")
    framework(client, model.url, token_budget=2000).run("Go on.")
    assert RULE in get_request_texts(model.requests[0]) and "06:30" in get_prompt_text(
        model.requests[0]
    )


def test_model_is_not_called_when_the_prompt_cannot_be_built(framework, client, model):
    with pytest.raises(ContextOverflow):
        framework(client, model.url).run("word " * 9000)
    with pytest.raises(InvalidInput, match="reserved"):
        framework(client, model.url, about=" word" * 9000).run("Hello")
    with ModelServer() as stopped_server:
        pass
    with pytest.raises(Unavailable, match="threadfold serve"):
        framework(Threadfold(stopped_server.url, "key", retries=0), model.url).run("Hello")
    assert not model.requests


def test_run_recreates_a_deleted_conversation(framework, client, model):
    agent = framework(client, model.url)
    agent.run("Hello")
    client.conversation("thread").delete()
    agent.run("Again")
    assert get_request_texts(model.requests[-1])[-1] == "Again"
