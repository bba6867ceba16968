"""The same test agent in each framework, with a real OpenAI client and a scripted mock model."""

import asyncio
import json
import os
from itertools import count

from threadfold.core import tokens

from .model_server import Reply

INSTRUCTIONS = "You audit warehouses. Be exact."
MODEL = "gpt-4o"
TELEMETRY_OFF = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}
os.environ.update(TELEMETRY_OFF)
_call_numbers = count()


def describe_aisle(aisle):
    rows = (f"Bin {aisle}-{row} holds {(aisle * 37 + row * 11) % 500} parts." for row in range(18))
    return f"Aisle {aisle} was counted under ticket OPS-{7000 + aisle}. " + " ".join(rows)


def make_call_reply(*calls):
    """Return a reply that calls tools, each given as a name and its arguments."""
    made = [(f"call_{next(_call_numbers)}", name, json.dumps(given)) for name, given in calls]
    return Reply("", calls=tuple(made))


def make_tool_loop_script(steps):
    """Return a model script that calls `read_aisle` for `steps` steps, and then answers.

    Every tenth step makes two parallel calls.
    """
    aisles, taken = count(), count()

    def generate_reply(request):
        if (step := next(taken)) >= steps:
            return Reply("Done.")
        call_indexes = range(1 if step % 10 else 2)
        return make_call_reply(*(("read_aisle", {"aisle": next(aisles)}) for _ in call_indexes))

    return generate_reply


def count_request_tokens(request):
    """Count the tokens of the messages and tools in `request`, independently of the server."""
    pieces = [json.dumps(request["tools"])]
    for message in request["messages"]:
        content = message.get("content") or ""
        pieces += [content] if isinstance(content, str) else [part["text"] for part in content]
        pieces += [
            text for call in message.get("tool_calls", ()) for text in call["function"].values()
        ]
    return sum(map(tokens.count_tokens, pieces)) + 4 * len(request["messages"])


class Framework:
    """The base class of the test agents. `run` takes only the new input.

    A new instance has no in-memory history, which simulates a process restart.
    """

    def __init__(
        self, client, model_url, thread="thread", read=describe_aisle, about="", **settings
    ):
        def read_aisle(aisle: int) -> str:
            """Count what is in an aisle."""
            return read(aisle)

        read_aisle.__doc__ += about
        self.thread = thread
        self.build(client, model_url, read_aisle, {"token_budget": 8000} | settings)


class LangChain(Framework):
    def build(self, client, url, tool, settings):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.memory import InMemorySaver
        from threadfold_client.langchain import ThreadfoldMiddleware

        self.memory = ThreadfoldMiddleware(client, **settings)
        self.model = model = ChatOpenAI(model=MODEL, base_url=url, api_key="none")
        self.agent = create_agent(
            model,
            [tool],
            system_prompt=INSTRUCTIONS,
            middleware=[self.memory],
            checkpointer=InMemorySaver(),
        )
        self.config = {"configurable": {"thread_id": self.thread}}

    def run(self, text, stream=False):
        # A checkpoint at every step would take most of the time.
        given, options = {"messages": text}, {"config": self.config, "durability": "exit"}

        async def streamed():
            events = self.agent.astream(given, stream_mode="messages", **options)
            return "".join([piece.text async for piece, _ in events if piece.type != "tool"])

        if stream:
            return asyncio.run(streamed())
        return self.agent.invoke(given, **options)["messages"][-1].text


class PydanticAI(Framework):
    def build(self, client, url, tool, settings):
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider
        from threadfold_client.pydantic_ai import ThreadfoldMemory

        self.memory = ThreadfoldMemory(client, **settings)
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="none"))
        self.agent = Agent(
            model, system_prompt=INSTRUCTIONS, tools=[tool], capabilities=[self.memory]
        )

    def run(self, text, stream=False):
        from pydantic_ai import UsageLimits

        options = {"conversation_id": self.thread, "usage_limits": UsageLimits(request_limit=None)}

        async def run():
            if not stream:
                return (await self.agent.run(text, **options)).output
            async with self.agent.run_stream(text, **options) as result:
                return await result.get_output()

        return asyncio.run(run())


class AgentsSDK(Framework):
    def build(self, client, url, tool, settings):
        from agents import Agent, OpenAIChatCompletionsModel, function_tool
        from openai import AsyncOpenAI
        from threadfold_client.openai_agents import ThreadfoldSession

        self.memory = ThreadfoldSession(self.thread, client, **settings)
        model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key="none"))
        tools = [function_tool(tool), self.memory.search_tool]
        self.agent = Agent("Auditor", instructions=INSTRUCTIONS, model=model, tools=tools)

    def run(self, text, stream=False):
        from agents import Runner

        options = {
            "session": self.memory,
            "run_config": self.memory.run_config(),
            "max_turns": 10_000,
        }

        async def run():
            if not stream:
                return (await Runner.run(self.agent, text, **options)).final_output
            result = Runner.run_streamed(self.agent, text, **options)
            async for _ in result.stream_events():
                pass
            return result.final_output

        return asyncio.run(run())


FRAMEWORKS = [AgentsSDK, LangChain, PydanticAI]
