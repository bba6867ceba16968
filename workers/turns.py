"""The background work that must precede a prompt, and the work that new messages trigger."""

import time

from ..core.records import Conversation
from ..domain.searching import get_recall_scope
from ..persistence import conversations
from . import auto_compaction, indexer, live_blocks
from .app_context import AppContext

# Ranking the passages for this many tokens takes as long as ten plain turns.
_LARGE_RECALL_TOKENS = 4000


def is_large_recall(recall_tokens: int) -> bool:
    """Return whether a prompt with `recall_tokens` must be built in a child process."""
    return recall_tokens >= _LARGE_RECALL_TOKENS


async def has_large_recall(app: AppContext, conversation_key: int) -> bool:
    conversation = await app.database.read(conversations.get_conversation, conversation_key)
    return conversation is not None and is_large_recall(conversation.recall_tokens)


async def prepare_prompt(app: AppContext, conversation: Conversation, recall_tokens: int) -> None:
    """Refresh the live blocks, and index the messages that recall will search."""
    if conversation.live_block_count:
        await live_blocks.refresh_expired_blocks(app, conversation)
    if recall_tokens:
        await indexer.prepare_search(app, conversation)
        if (scope := get_recall_scope(conversation)).key is None:
            await indexer.prepare_scope_search(app, scope, excluded_key=conversation.key)


def schedule_background_work(app: AppContext, conversation: Conversation) -> None:
    """Start indexing and auto-compaction in the background, if they are due."""
    app.last_turn_at = time.monotonic()
    indexer.schedule_indexing(app, conversation)
    auto_compaction.schedule_threshold_check(app, conversation)
