"""The purge of deleted conversations, in short transactions that do not delay other writes."""

import time
from collections.abc import Sequence

from ..core.records import Conversation
from ..core.values import get_timestamp
from ..persistence import conversations
from ..persistence.signals import ERASED
from ..persistence.sql import Transaction
from .app_context import AppContext

# If the deleting request has not completed the purge within this time, a periodic task does.
_PURGE_TIMEOUT_MICROSECONDS = 10_000_000
_TRANSACTION_SECONDS = 0.005


def begin_purge(tx: Transaction, conversation: Conversation) -> int:
    """Hide `conversation` until it is purged, and return its key."""
    tx.changed_ids.add(conversation.id)
    return conversations.hide_conversation(
        tx, conversation, get_timestamp() + _PURGE_TIMEOUT_MICROSECONDS
    ).key


async def finish_purge(app: AppContext, conversation_keys: Sequence[int]) -> None:
    # A fixed lock order prevents a deadlock between concurrent purges of the same conversations.
    conversation_keys, purged_count = sorted(conversation_keys), 0
    while purged_count < len(conversation_keys):
        purged_count = await app.database.write(
            _purge_until_deadline, conversation_keys, purged_count
        )


def _purge_until_deadline(
    tx: Transaction, conversation_keys: Sequence[int], purged_count: int
) -> int:
    """Purge from index `purged_count` until the deadline, and return the updated count."""
    tx.changed_ids.add(ERASED)
    deadline = time.monotonic() + _TRANSACTION_SECONDS
    while True:
        purged_count += conversations.purge_batch(tx, conversation_keys[purged_count])
        if purged_count == len(conversation_keys) or time.monotonic() > deadline:
            return purged_count


async def purge_expired(app: AppContext) -> None:
    await finish_purge(
        app, await app.database.read(conversations.list_purgeable_keys, get_timestamp())
    )
