"""Tests for framework-specific behavior. Tests import frameworks lazily, because that is slow."""

import asyncio

import pytest
from support.agents import (
    INSTRUCTIONS,
    AgentsSDK,
    LangChain,
    PydanticAI,
    count_request_tokens,
    make_call_reply,
)
from support.branching import describe_branches
from support.model_server import Reply, get_prompt_text, reply_in_sequence
from threadfold_client import InvalidInput

PIXEL_DATA_URI = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2"
    "FAAAAABJRU5ErkJggg=="
)


def reply_in_uppercase(request):
    return Reply(request["messages"][-1]["content"].upper())


def get_sent_text(model):
    """Concatenate the messages of the last model request, except for the instructions."""
    return "".join(message["content"] for message in model.requests[-1]["messages"][1:])


def get_stored_text(client):
    """Concatenate the messages on the active branch."""
    return "".join(message.content for message in client.conversation("thread").messages())


@pytest.mark.parametrize("new_process", [False, True])
def test_langgraph_time_travel_creates_a_branch(new_process, client, api, model):
    model.script = reply_in_uppercase
    first_app = LangChain(client, model.url)
    for text in "abc":
        first_app.agent.invoke({"messages": text}, first_app.config)
    states = list(first_app.agent.get_state_history(first_app.config))
    configs_by_message_count = {
        len(state.values["messages"]): state.config for state in states if not state.next
    }
    configs_by_message_count[0] = states[-1].config

    def resume_from_checkpoint(message_count, text):
        agent = LangChain(client, model.url).agent if new_process else first_app.agent
        agent.checkpointer = first_app.agent.checkpointer
        agent.invoke({"messages": text}, configs_by_message_count[message_count])

    resume_from_checkpoint(2, "x")
    assert (get_sent_text(model), get_stored_text(client)) == ("aAx", "aAxX")
    assert describe_branches(api, client.conversation("thread").open()) == [("A", list("bBcC"))]
    resume_from_checkpoint(6, "d")
    assert get_stored_text(client) == "aAbBcCdD"
    resume_from_checkpoint(0, "z")
    assert (get_sent_text(model), get_stored_text(client)) == ("z", "zZ")


def test_two_processes_alternate_on_one_checkpointer(client, model):
    model.script = reply_in_uppercase
    first_app, second_app = LangChain(client, model.url), LangChain(client, model.url)
    second_app.agent.checkpointer = first_app.agent.checkpointer
    for agent, text in zip([first_app, second_app, first_app, second_app], "abcd", strict=True):
        agent.run(text)
    assert (get_sent_text(model), get_stored_text(client)) == ("aAbBcCd", "aAbBcCdD")


def test_overlapping_runs_preserve_earlier_messages(client, model):
    def run_inner_agent(is_outer_run):
        if is_outer_run:
            app.run("inner")
        return "."

    tool_call_replies = [make_call_reply(("read_aisle", {"aisle": number})) for number in (1, 0)]
    model.script = reply_in_sequence(Reply("A"), *tool_call_replies, Reply("Z"))
    app = PydanticAI(client, model.url, read=run_inner_agent)
    app.run("a")
    app.run("outer")
    assert get_stored_text(client) == "aAouter.Z"


def test_langchain_reserves_tokens_for_the_output_schema(client, api, model):
    from langchain.agents import create_agent

    app = LangChain(client, model.url)
    schema = {"title": "Answer", "type": "object", "description": "word " * 1000, "properties": {}}
    model.script = lambda request: Reply("{}")
    agent = create_agent(app.model, response_format=schema, middleware=[app.memory])
    assert agent.invoke({"messages": "Hello"}, app.config)["structured_response"] == {}
    assert (
        api.get_conversation(client.conversation("thread").open(), "reservedTokens")[
            "reservedTokens"
        ]
        > 1000
    )


def test_langchain_accepts_trimmed_state_and_history_without_ids(client, model):
    from langchain_core.messages import RemoveMessage

    model.script = reply_in_uppercase
    app = LangChain(client, model.url)
    app.run("a")
    app.run("b")
    oldest_messages = app.agent.get_state(app.config).values["messages"][:2]
    app.agent.update_state(
        app.config, {"messages": [RemoveMessage(id=message.id) for message in oldest_messages]}
    )
    app.run("c")
    assert get_sent_text(model) == "aAbBc"

    app.agent.checkpointer = None
    app.agent.invoke({"messages": [("user", "a"), ("ai", "A"), ("user", "x")]}, app.config)
    assert get_stored_text(client) == "aAxX"
    with pytest.raises(InvalidInput, match="thread_id"):
        app.agent.invoke({"messages": "y"})


def test_langchain_preserves_native_messages_and_invalid_tool_calls(client, model):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    invalid_call = {"id": "call_x", "name": "read_aisle", "args": "{oops", "error": "Not JSON"}
    image_content = [{"type": "text", "text": "See"}, {"type": "image", "url": PIXEL_DATA_URI}]
    history = [
        HumanMessage(image_content, name="ada"),
        AIMessage("", invalid_tool_calls=[invalid_call]),
        ToolMessage("Not JSON", tool_call_id="call_x"),
    ]
    LangChain(client, model.url).run(history)
    _, user_message, assistant_message, _ = model.requests[0]["messages"]
    assert (
        user_message["name"] == "ada"
        and user_message["content"][1]["image_url"]["url"] == PIXEL_DATA_URI
    )
    assert assistant_message["tool_calls"][0]["function"]["arguments"] == "{oops"
    LangChain(client, model.url).run("Again")
    assert model.requests[1]["messages"][1] == user_message


def test_pydantic_ai_accepts_the_history_of_any_earlier_run(client, api, model):
    from pydantic_ai import ModelMessagesTypeAdapter

    def run_agent(text, history=None):
        agent = PydanticAI(client, model.url).agent
        history = history and ModelMessagesTypeAdapter.validate_json(history)
        result = asyncio.run(agent.run(text, conversation_id="thread", message_history=history))
        return result.all_messages_json()

    model.script = reply_in_uppercase
    run_agent("a")
    second_history = run_agent("b")
    run_agent("c", second_history)
    assert get_sent_text(model) == "aAbBc"
    run_agent("x", second_history)
    assert (get_sent_text(model), get_stored_text(client)) == ("aAbBx", "aAbBxX")
    assert describe_branches(api, client.conversation("thread").open()) == [("B", ["c", "C"])]


def test_pydantic_ai_preserves_thinking_retries_images_and_structured_output(client):
    from pydantic_ai import Agent, BinaryContent, ModelResponse, ThinkingPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from threadfold_client.pydantic_ai import ThreadfoldMemory

    thinking_part = ThinkingPart("Count.", signature="signed", provider_name="anthropic")
    outputs, request_parts = iter(["many", 3, 4]), []

    def create_response(messages, info):
        request_parts.append([part for message in messages for part in message.parts])
        return ModelResponse(
            [thinking_part, ToolCallPart("final_result", {"response": next(outputs)})]
        )

    memory = ThreadfoldMemory(client, model="claude-sonnet-4-5")
    agent = Agent(
        FunctionModel(create_response),
        output_type=int,
        instructions=INSTRUCTIONS,
        capabilities=[memory],
    )
    image_content = BinaryContent.from_data_uri(PIXEL_DATA_URI)
    assert (
        asyncio.run(agent.run(["How many?", image_content], conversation_id="thread")).output == 3
    )
    assert (
        thinking_part in request_parts[1]
        and "valid integer" in client.conversation("thread").messages()[2].content
    )
    assert asyncio.run(agent.run("And now?", conversation_id="thread")).output == 4
    assert request_parts[2][0].content[1].data == image_content.data


def test_pydantic_ai_counts_encrypted_reasoning_tokens(client, model):
    from pydantic_ai import ModelRequest, ModelResponse, TextPart, ThinkingPart

    thinking_part = ThinkingPart("", id="rs_1", signature="gAAA " * 500, provider_name="openai")
    history = [ModelRequest.user_text_prompt("a"), ModelResponse([thinking_part, TextPart("A")])]
    agent = PydanticAI(client, model.url).agent
    asyncio.run(agent.run("b", conversation_id="thread", message_history=history))
    assert client.conversation("thread").messages()[1].tokens > 500


def test_session_returns_items_unchanged(client):
    from agents import Session
    from threadfold_client.openai_agents import ThreadfoldSession

    text = {"type": "output_text", "text": "Sunny", "annotations": []}
    items = [
        {"role": "user", "content": "Weather?"},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "look", "arguments": "{ }"},
        {"type": "function_call", "id": "fc_2", "call_id": "b", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "Sunny"},
        {"type": "function_call_output", "call_id": "b", "output": "Warm"},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]},
    ]
    session, conversation = ThreadfoldSession("thread", client), client.conversation("thread")

    async def run_scenario():
        await session.add_items([])
        await session.add_items(items)
        assert list(client.progress(conversation.compact(auto_confirm=True).id))[
            -1
        ].compaction.summary
        assert await session.get_items() == items
        assert await session.get_items(2) == items[-2:] and await session.get_items(0) == []
        assert [await session.pop_item() for _ in range(8)] == [*reversed(items), None]
        await session.add_items(items)
        await session.clear_session()
        assert await session.get_items() == []

    assert isinstance(session, Session)
    asyncio.run(run_scenario())


@pytest.mark.parametrize("stream", [False, True])
def test_session_excludes_nested_agents_and_includes_handoffs(stream, client, model):
    app = AgentsSDK(client, model.url, token_budget=2000, read=lambda _: "word " * 5000)
    app.agent.handoffs.append(app.agent.clone(name="Clerk", handoffs=[]))
    app.agent.tools = [
        *app.agent.tools,
        app.agent.clone(name="Aide", handoffs=[]).as_tool("ask", "Ask."),
    ]
    model.script = reply_in_sequence(
        make_call_reply(("ask", {"input": "Hello"})),
        make_call_reply(("search_history", {"query": "nested query"})),
        Reply("Hi."),
        make_call_reply(("read_aisle", {"aisle": 1})),
        make_call_reply(("transfer_to_clerk", {})),
        Reply("Bye."),
    )
    assert app.run("Hello", stream) == "Bye."
    assert "nested query" not in str(asyncio.run(app.memory.get_items()))
    assert (
        "clipped" in get_prompt_text(model.requests[-1])
        and count_request_tokens(model.requests[-1]) <= 2000
    )


def test_filtered_handoff_still_receives_the_prompt(client, model):
    from agents import handoff
    from agents.extensions.handoff_filters import remove_all_tools

    model.script = reply_in_sequence(
        Reply("A"), make_call_reply(("transfer_to_clerk", {})), Reply("B")
    )
    app = AgentsSDK(client, model.url)
    app.run("a")
    app.agent.handoffs = [handoff(app.agent.clone(name="Clerk"), input_filter=remove_all_tools)]
    app.run("b")
    assert (get_sent_text(model), get_stored_text(client)) == ("aAb", "aAbB")


def test_run_resumes_after_approval_in_a_new_process(client, model):
    from agents import Runner, RunState, UserError

    def create_agent_and_options():
        app = AgentsSDK(client, model.url, read=lambda _: "Full.")
        app.agent.tools[0].needs_approval = True
        return app.agent, {"session": app.memory, "run_config": app.memory.run_config()}

    async def run_scenario():
        agent, options = create_agent_and_options()
        with pytest.raises(UserError, match="session"):
            await Runner.run(agent, "Look.", run_config=options["run_config"])
        serialized_state = (await Runner.run(agent, "Look.", **options)).to_state().to_json()
        agent, options = create_agent_and_options()
        state = await RunState.from_json(agent, serialized_state)
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state, **options)

    model.script = reply_in_sequence(make_call_reply(("read_aisle", {"aisle": 1})), Reply("Done."))
    asyncio.run(run_scenario())
    assert get_stored_text(client) == "Look.Full.Done." and "Full." in get_prompt_text(
        model.requests[-1]
    )
