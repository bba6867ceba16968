"""A request's objects are freed promptly, and are not retained by reference cycles."""

import asyncio
import gc
import json
import weakref
from contextlib import AsyncExitStack

import pytest
from starlette.requests import Request
from starlette.responses import Response
from starlette.testclient import TestClient
from support.messages import make_user
from threadfold.core.records import Actor
from threadfold.schema.root import build_schema
from threadfold.server.bootstrap import open_app_context
from threadfold.server.cycle_collector import CycleCollector
from threadfold.server.settings import Settings

LARGE = "word " * 60_000
DEEP = json.loads("[" * 70 + "]" * 70)
CREATE = "mutation { createConversation(input: {tokenBudget: 1000}) { id } }"
APPEND = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
  appendMessages(conversationId: $id, messages: $messages) { %s } }"""
READ = "query ($id: ID!) { conversation(id: $id) { %s } }"


class InProcessClient:
    is_disconnected = None

    def __init__(self, runner, app):
        self.runner, self.app, self.schema = runner, app, build_schema()

    async def authenticate(self):
        return Actor("default")

    def __call__(self, document, **variables):
        return self.runner.run(self.schema.execute(document, variables, self))


@pytest.fixture(scope="module")
def client(new_database):
    with asyncio.Runner() as runner:
        stack, settings = AsyncExitStack(), Settings(database_url=new_database())
        yield InProcessClient(
            runner, runner.run(stack.enter_async_context(open_app_context(settings)))
        )
        runner.run(stack.aclose())


FAILURES = {
    "a prompt": (READ % "context { chatMessages }", None),
    "two prompts": (READ % "a: context { chatMessages } b: context { chatMessages }", None),
    "a turn": (APPEND % "conversation { context { chatMessages } }", make_user(LARGE)),
    "a field that may not be null": (READ % "messages(first: -1) { totalCount }", None),
    "two such fields": (
        READ % "a: context(tokenBudget: -1) { fits } b: context(tokenBudget: -2) { fits }",
        None,
    ),
    "a message": (APPEND % "__typename", {"role": "nobody", "content": LARGE}),
    "a write": (APPEND % "__typename", {"role": "tool", "tool_call_id": "x", "content": LARGE}),
    "a variable": (APPEND % "__typename", None),
    "a variable that is too deep": (APPEND % "__typename", make_user(LARGE) | {"a": DEEP}),
}


@pytest.mark.parametrize(("document", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_leaves_no_reference_cycle(client, document, message):
    id = client(CREATE).data["createConversation"]["id"]
    client(APPEND % "__typename", id=id, messages=[make_user(LARGE)])
    assert client(document, id=id, messages=[message]).errors
    gc.collect()
    gc.disable()
    try:
        assert client(document, id=id, messages=[message]).errors
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert [type(garbage).__name__ for garbage in gc.garbage] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.parametrize("body_megabytes", [1, 5, 10])
def test_cycles_retain_a_bounded_number_of_request_bytes(body_megabytes):
    class Cycle:
        def __init__(self, body):
            self.body, self.cycle = body, self

    cycles = weakref.WeakSet()

    async def leak_request_body(scope, receive, send):
        cycles.add(Cycle(await Request(scope, receive).body()))
        await Response()(scope, receive, send)

    http = TestClient(CycleCollector(leak_request_body))
    gc.disable()
    try:
        for _ in range(10):
            http.post("/", content=bytes(body_megabytes * 2**20))
            assert len(cycles) * body_megabytes < 8
    finally:
        gc.enable()
