"""Tests for Agents SDK agents that run as tools of an agent with a `ThreadfoldSession`."""

import asyncio

import pytest
from support.agents import AgentsSDK, make_call_reply
from support.model_server import Reply, reply_in_sequence


async def run_agent(agent, run_input, options, stream):
    from agents import Runner

    if not stream:
        return await Runner.run(agent, run_input, **options)
    result = Runner.run_streamed(agent, run_input, **options)
    async for _ in result.stream_events():
        pass
    return result


def get_session_options(session):
    return {"session": session, "run_config": session.run_config()}


@pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])
@pytest.mark.parametrize("new_session", [False, True], ids=["same session", "new session"])
@pytest.mark.parametrize(
    "output_guardrail", [False, True], ids=["no guardrail", "output guardrail"]
)
def test_approval_in_a_nested_agent_matches_sqlite_session(
    output_guardrail, new_session, stream, client, model
):
    from agents import (
        GuardrailFunctionOutput,
        OutputGuardrail,
        RunState,
        SQLiteSession,
        function_tool,
    )
    from threadfold_client.openai_agents import ThreadfoldSession

    @function_tool(needs_approval=True)
    def unlock_door() -> str:
        return "Unlocked."

    replies = [
        make_call_reply(("ask", {"input": "Open the door."}), ("read_aisle", {"aisle": 1})),
        make_call_reply(("unlock_door", {})),
        Reply("The door is open."),
        Reply("Done."),
    ]

    async def run_with_approval(create_options):
        """Return the messages of each model request, and the items of the session."""
        model.reset()
        model.script = reply_in_sequence(*replies)
        agent = AgentsSDK(client, model.url, read=lambda _: "Full.").agent
        agent.tools.append(agent.clone(name="Porter", tools=[unlock_door]).as_tool("ask", "Ask."))
        if output_guardrail:
            verdict = GuardrailFunctionOutput(None, tripwire_triggered=False)
            agent.output_guardrails = [OutputGuardrail(lambda *_: verdict)]
            agent.tool_use_behavior = {"stop_at_tool_names": ["finish"]}
        options = create_options()
        state = (await run_agent(agent, "Audit.", options, stream)).to_state()
        if new_session:
            state, options = await RunState.from_json(agent, state.to_json()), create_options()
        state.approve(*state.get_interruptions())
        assert (await run_agent(agent, state, options, stream)).final_output == "Done."
        items = await options["session"].get_items()
        return [request["messages"] for request in model.requests], items

    sqlite_session = SQLiteSession("thread")
    expected_requests, expected_items = asyncio.run(
        run_with_approval(lambda: {"session": sqlite_session})
    )
    sqlite_session.close()
    requests, items = asyncio.run(
        run_with_approval(lambda: get_session_options(ThreadfoldSession("thread", client)))
    )
    assert items == expected_items
    assert requests[:-1] == expected_requests[:-1]
    # The server may order the results of parallel tool calls differently.
    assert sorted(requests[-1], key=str) == sorted(expected_requests[-1], key=str)


@pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])
@pytest.mark.parametrize("nesting", ["as_tool", "function tool"])
def test_agent_that_calls_itself_does_not_share_the_session(nesting, stream, client, model):
    from agents import function_tool
    from agents.tool_context import ToolContext

    app = AgentsSDK(client, model.url)

    @function_tool
    async def ask(context: ToolContext, input: str) -> str:
        options = {"run_config": context.run_config}
        return (await run_agent(app.agent, input, options, stream)).final_output

    @function_tool
    async def count_items() -> int:
        return len(await app.memory.get_items())

    nested_tool = app.agent.as_tool("ask", "Ask.") if nesting == "as_tool" else ask
    app.agent.tools += [nested_tool, count_items]
    model.script = reply_in_sequence(
        make_call_reply(("ask", {"input": "Inner"})),
        make_call_reply(("count_items", {})),
        Reply("A"),
        Reply("B"),
    )
    assert app.run("Outer", stream) == "B"
    assert ["Outer" in str(request) for request in model.requests] == [True, False, False, True]
    messages = client.conversation("thread").messages()
    assert [message.content for message in messages] == ["Outer", "", "A", "B"]


@pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])
def test_nested_agent_can_have_its_own_session(stream, client, model):
    app, nested_app = AgentsSDK(client, model.url), AgentsSDK(client, model.url, thread="nested")
    nested_app.run("Earlier")
    options = get_session_options(nested_app.memory)
    on_stream = (lambda event: None) if stream else None
    app.agent.tools.append(nested_app.agent.as_tool("ask", "Ask.", on_stream=on_stream, **options))
    model.script = reply_in_sequence(
        make_call_reply(("ask", {"input": "Inner"})), Reply("A"), Reply("B")
    )
    assert app.run("Outer", stream) == "B"
    nested_request = str(model.requests[-2])
    assert "Earlier" in nested_request and "Outer" not in nested_request


def test_approved_function_tool_can_start_a_run_with_the_inherited_config(client, model):
    from agents import Runner, function_tool
    from agents.tool_context import ToolContext

    app = AgentsSDK(client, model.url, read=lambda _: "Full.")

    @function_tool(needs_approval=True)
    async def ask(context: ToolContext) -> str:
        porter = app.agent.clone(name="Porter")
        return (await Runner.run(porter, "Inner", run_config=context.run_config)).final_output

    async def run_with_approval():
        options = get_session_options(app.memory)
        state = (await Runner.run(app.agent, "Outer", **options)).to_state()
        state.approve(*state.get_interruptions())
        return (await Runner.run(app.agent, state, **options)).final_output

    app.agent.tools.append(ask)
    model.script = reply_in_sequence(
        make_call_reply(("ask", {}), ("read_aisle", {"aisle": 1})), Reply("A"), Reply("B")
    )
    assert asyncio.run(run_with_approval()) == "B"
    assert ["Outer" in str(request) for request in model.requests] == [True, False, True]
