"""Indexing makes progress under concurrent writes. Each test writes just before every batch."""

import asyncio

import pytest
from support.messages import make_chat, make_user
from threadfold.core.records import Actor
from threadfold.domain import indexing
from threadfold.schema.root import build_schema
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings
from threadfold.workers import indexer

APPEND = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
  appendMessages(conversationId: $id, messages: $messages) { messages { id } } }"""
EDIT = "mutation ($id: ID!, $content: String!) { editMessage(id: $id, content: $content) { id } }"
SEARCH = """query ($id: ID!, $query: String!) {
  conversation(id: $id) { searchMessages(query: $query) { id } } }"""
LARGE_TEXT = " pelican" * 30_000


class InProcessClient:
    is_disconnected = None

    def __init__(self, app):
        self.app, self._schema = app, build_schema()

    async def authenticate(self):
        return Actor("default")

    async def run_operation(self, document, **variables):
        response = await self._schema.execute(document, variables, self)
        assert not response.errors
        return next(iter(response.data.values()))

    async def search_messages(self, id, query):
        return (await self.run_operation(SEARCH, id=id, query=query))["searchMessages"]


@pytest.mark.parametrize("change", ["edit another message", "edit the large message", "append"])
def test_a_search_waits_for_one_batch_despite_concurrent_writes(new_database, monkeypatch, change):
    monkeypatch.setattr(indexer, "schedule_indexing", lambda *_: None)
    settings = Settings(database_url=new_database())

    async def check_search(client):
        id = (await client.run_operation("mutation { createConversation { id } }"))["id"]
        appended = await client.run_operation(
            APPEND, id=id, messages=[make_user("Old."), make_user(LARGE_TEXT)]
        )
        small, large = appended["messages"]
        write, batch_count = client.app.database.write, 0

        async def write_after_change(work, *arguments):
            nonlocal batch_count
            if work is indexing.store_batch and (batch_count := batch_count + 1) < 5:
                if change == "append":
                    await client.run_operation(APPEND, id=id, messages=make_chat(200))
                elif change == "edit another message":
                    await client.run_operation(EDIT, id=small["id"], content="New.")
                else:
                    await client.run_operation(EDIT, id=large["id"], content=f"New.{LARGE_TEXT}")
            return await write(work, *arguments)

        monkeypatch.setattr(client.app.database, "write", write_after_change)
        assert await client.search_messages(id, "pelican") == [large]
        assert batch_count == 1
        expected = {
            "edit another message": ([], [small]),
            "edit the large message": ([small], [large]),
            "append": ([small], []),
        }
        assert (
            await client.search_messages(id, "old"),
            await client.search_messages(id, "new"),
        ) == expected[change]

    async def run_test():
        async with open_app_context(settings) as app:
            await check_search(InProcessClient(app))

    asyncio.run(run_test())
