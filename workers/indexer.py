"""Indexing messages in the background, after the turn that appended them."""

import asyncio
from itertools import batched

from ..core import ids
from ..core.records import Conversation
from ..core.values import get_timestamp
from ..domain.indexing import (
    LARGE_BATCH_WORK,
    MAX_SCANNED_WORK,
    SMALL_BATCH_WORK,
    read_next_batch,
    store_batch,
)
from ..persistence import conversations, search
from ..persistence.sql import MAX_INTEGER
from .app_context import AppContext
from .shielding import run_shielded

# Even a short conversation is indexed once idle, so that a search of many seldom has to wait.
_IDLE_MICROSECONDS = 60_000_000
_MAX_SWEEP_CONVERSATIONS = 1000
# SQLite commits concurrent batches as a group, and this limit leaves readers for requests.
_MAX_CONCURRENCY = 4


def _start_indexing(app: AppContext, conversation_key: int) -> asyncio.Task[Exception | None]:
    return app.background.start_task(
        f"Indexing {ids.format_conversation_id(conversation_key)}",
        index_backlog,
        app,
        conversation_key,
    )


def schedule_indexing(app: AppContext, conversation: Conversation) -> None:
    if conversation.pending_index_work >= LARGE_BATCH_WORK:
        _start_indexing(app, conversation.key)


async def prepare_search(app: AppContext, conversation: Conversation) -> None:
    """Wait for indexing if `conversation` has too many unindexed messages to scan."""
    if conversation.pending_index_work > MAX_SCANNED_WORK:
        await _index_pending_messages(app, conversation.key)
    elif conversation.pending_index_work >= SMALL_BATCH_WORK:
        _start_indexing(app, conversation.key)


async def prepare_scope_search(
    app: AppContext, scope: search.SearchScope, excluded_key: int | None = None
) -> None:
    """Wait until the existing messages of every conversation in `scope` are indexed."""
    keys = await app.database.read(conversations.list_unindexed_keys, scope.group, scope.owner)
    for batch_keys in batched(
        (key for key in keys if key != excluded_key), _MAX_CONCURRENCY, strict=False
    ):
        await asyncio.gather(*(_index_pending_messages(app, key) for key in batch_keys))


async def index_idle_conversations(app: AppContext) -> None:
    idle_since = get_timestamp() - _IDLE_MICROSECONDS
    keys = await app.database.read(
        conversations.list_idle_unindexed_keys, idle_since, _MAX_SWEEP_CONVERSATIONS
    )
    for batch_keys in batched(keys, _MAX_CONCURRENCY, strict=False):
        await asyncio.wait([_start_indexing(app, key) for key in batch_keys])


async def index_backlog(app: AppContext, conversation_key: int) -> None:
    while await _index_pending_messages(app, conversation_key) >= SMALL_BATCH_WORK:
        pass


async def _index_pending_messages(app: AppContext, conversation_key: int) -> int:
    """Index the messages that are currently pending, or raise the indexing error.

    Return the pending index work for messages that were appended during the call. This function
    does not wait for those messages to be indexed.
    """
    target_seq = MAX_INTEGER
    while conversation := await app.database.read(conversations.get_conversation, conversation_key):
        if not conversation.pending_index_work or conversation.indexed_seq >= target_seq:
            return conversation.pending_index_work
        target_seq = min(target_seq, conversation.last_seq)
        # Concurrent callers share one task.
        task_name = f"Indexing a batch of {conversation.id}"
        task = app.background.start_task(task_name, _index_batch, app, conversation)
        if error := await run_shielded(task):
            raise error
    return 0


async def _index_batch(app: AppContext, conversation: Conversation) -> None:
    in_subprocess = (
        conversation.pending_index_work >= LARGE_BATCH_WORK and app.ensure_subprocess_started()
    )
    read = app.read_in_subprocess if in_subprocess else app.read
    if batch := await read(conversation.group_name, read_next_batch, conversation.key):
        await app.database.write(store_batch, batch)
        await app.database.read(search.merge_pending_entries)
