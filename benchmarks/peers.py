"""Serve one peer library through a minimal Starlette and uvicorn server. speed.py runs this.

python peers.py NAME PORT DATABASE

A turn durably appends one user message, and returns the last 25 messages (for LlamaIndex, its own
4,000-token budget) with their o200k_base token count. Each peer keeps its database defaults, and
its objects are reused between turns, which favours the peer.
"""

import os
import sys
from contextlib import asynccontextmanager
from functools import cache, lru_cache, partial
from typing import Annotated, TypedDict

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from threadfold.core.tokens import load_encoding

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"
)

WINDOW_MESSAGES = 25
TOKEN_BUDGET = 4000
encode = load_encoding().encode_ordinary


def make_prompt_response(messages):
    return {"messages": messages, "tokens": sum(len(encode(m["content"])) for m in messages)}


# Each peer is an async context manager that yields (seed_messages, run_turn).


@asynccontextmanager
async def open_langgraph(database):
    """Use `AsyncSqliteSaver`, with `trim_messages` in the node that would call the model."""
    from langchain_core.messages import trim_messages
    from langgraph.channels import UntrackedValue
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph, add_messages

    class State(TypedDict):
        messages: Annotated[list, add_messages]
        make_prompt_response: Annotated[dict, UntrackedValue]  # Returned, never checkpointed.

    roles = {"human": "user", "ai": "assistant", "system": "system"}

    async def build_prompt(state):
        window = trim_messages(
            state["messages"], strategy="last", token_counter=len, max_tokens=WINDOW_MESSAGES
        )
        return {
            "prompt": make_prompt_response(
                [{"role": roles[m.type], "content": m.content} for m in window]
            )
        }

    async with AsyncSqliteSaver.from_conn_string(database) as saver:
        builder = StateGraph(State).add_node(build_prompt).add_edge(START, "build_prompt")
        graph = builder.compile(checkpointer=saver)

        def make_config(conversation):
            return {"configurable": {"thread_id": conversation}}

        async def seed_messages(conversation, messages):
            await graph.aupdate_state(
                make_config(conversation), {"messages": messages}, "build_prompt"
            )

        async def run_turn(conversation, content):
            update = {"messages": [{"role": "user", "content": content}]}
            return (await graph.ainvoke(update, make_config(conversation)))["prompt"]

        yield seed_messages, run_turn


@asynccontextmanager
async def open_full_history_session(database):
    """Use `SQLiteSession` to return the whole history, with a cache of token counts."""
    from agents import SQLiteSession

    get_session = cache(lambda conversation: SQLiteSession(conversation, database))
    count_cached_tokens = lru_cache(100_000)(lambda text: len(encode(text)))

    async def run_turn(conversation, content):
        await get_session(conversation).add_items([{"role": "user", "content": content}])
        messages = await get_session(conversation).get_items()
        return {
            "messages": messages,
            "tokens": sum(count_cached_tokens(m["content"]) for m in messages),
        }

    yield make_session_handlers(get_session)[0], run_turn


def make_session_handlers(get_session):
    async def seed_messages(conversation, messages):
        await get_session(conversation).add_items(messages)

    async def run_turn(conversation, content):
        await get_session(conversation).add_items([{"role": "user", "content": content}])
        return make_prompt_response(
            await get_session(conversation).get_items(limit=WINDOW_MESSAGES)
        )

    return seed_messages, run_turn


@asynccontextmanager
async def open_sqlite_session(database):
    """Use the OpenAI Agents SDK's `SQLiteSession`."""
    from agents import SQLiteSession

    get_session = cache(lambda conversation: SQLiteSession(conversation, database))
    yield make_session_handlers(get_session)


@asynccontextmanager
async def open_sqlalchemy_session(database):
    """Use the OpenAI Agents SDK's `SQLAlchemySession` on PostgreSQL, with one shared engine."""
    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(
        database.replace("postgresql:", "postgresql+asyncpg:"), pool_size=16
    )
    yield make_session_handlers(
        cache(lambda c: SQLAlchemySession(c, engine=engine, create_tables=True))
    )
    await engine.dispose()


@asynccontextmanager
async def open_llamaindex(column, database):
    """Use LlamaIndex's `Memory` on one shared engine, with the index on `column` created last.

    `Memory` creates its indexes in a nondeterministic order, and SQLite uses the later of `key` and
    `status`. With `key`, a turn's cost grows with the conversation's length. With `status`, it
    grows with the number of conversations.
    """
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import Memory
    from llama_index.core.storage.chat_store.base_db import MessageStatus
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(f"sqlite+aiosqlite:///{database}")

    @cache
    def get_memory(conversation):
        return Memory.from_defaults(
            session_id=conversation,
            token_limit=TOKEN_BUDGET,
            tokenizer_fn=encode,
            async_engine=engine,
        )

    await get_memory("first").aget()
    table = get_memory("first").sql_store.table_name
    async with engine.begin() as connection:
        await connection.exec_driver_sql(f"DROP INDEX ix_{table}_{column}")
        await connection.exec_driver_sql(f"CREATE INDEX ix_{table}_{column} ON {table} ({column})")

    async def seed_messages(conversation, messages):
        # Memory would archive the old messages one flush at a time; store them archived.
        memory, items = get_memory(conversation), [ChatMessage(**m) for m in messages]
        archived, recent = items[:-50], items[-50:]
        for i in range(0, len(archived), 1000):
            await memory.sql_store.add_messages(
                conversation, archived[i : i + 1000], MessageStatus.ARCHIVED
            )
        await memory.aput_messages(recent)

    async def run_turn(conversation, content):
        await get_memory(conversation).aput(ChatMessage(role="user", content=content))
        window = await get_memory(conversation).aget()
        return make_prompt_response([{"role": m.role.value, "content": m.content} for m in window])

    yield seed_messages, run_turn
    await engine.dispose()


PEERS = {
    "LangGraph": open_langgraph,
    "SQLiteSession": open_sqlite_session,
    "SQLiteSession, whole": open_full_history_session,
    "SQLAlchemySession": open_sqlalchemy_session,
    "LlamaIndex by key": partial(open_llamaindex, "key"),
    "LlamaIndex by status": partial(open_llamaindex, "status"),
}


def make_app(name, database):
    @asynccontextmanager
    async def lifespan(app):
        async with PEERS[name](database) as (app.state.seed_messages, app.state.run_turn):
            yield

    async def handle_seed(request):
        body = await request.json()
        await request.app.state.seed_messages(str(body["conversation"]), body["messages"])
        return JSONResponse({"seeded": len(body["messages"])})

    async def handle_turn(request):
        body = await request.json()
        return JSONResponse(
            await request.app.state.run_turn(str(body["conversation"]), body["content"])
        )

    routes = [
        Route("/seed", handle_seed, methods=["POST"]),
        Route("/turn", handle_turn, methods=["POST"]),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


if __name__ == "__main__":
    name, port, database = sys.argv[1:]
    app = make_app(name, database)
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", timeout_keep_alive=900)
