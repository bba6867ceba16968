"""Starting auto-compaction outside the turn's transaction, and waiting for its summary."""

import asyncio
import math
import time
from contextlib import suppress

from ..core.errors import ContextOverflow, InvalidInput, LimitExceeded, NothingToCompact
from ..core.records import Conversation
from ..domain.compaction import automatic
from ..persistence import compactions, conversations
from .app_context import AppContext
from .shielding import run_shielded

_POLL_SECONDS = 0.05


def schedule_threshold_check(app: AppContext, conversation: Conversation) -> None:
    """Check in the background whether a compaction is due, and start it if so."""
    if conversation.auto_threshold is not None:
        # Tasks are deduplicated by name, so the name has `updated_at`: every change is checked.
        name = f"Auto-compacting {conversation.id} as of {conversation.updated_at}"
        app.background.start_task(name, _start_if_due, app, conversation)


async def _start_if_due(app: AppContext, conversation: Conversation) -> None:
    group, arguments = conversation.group_name, (app.models, conversation.key)
    with suppress(NothingToCompact, ContextOverflow, LimitExceeded, InvalidInput):
        if (baseline := await app.read(group, automatic.build_baseline_if_due, *arguments)) and (
            compaction := await app.database.write(automatic.create_if_due, *arguments, baseline)
        ):
            app.start_compaction(group, compaction)


async def start_and_wait(
    app: AppContext, conversation: Conversation, timeout_seconds: float = math.inf
) -> int | None:
    """Start a compaction if one is due, and wait until no compaction of messages is running.

    Return the number of the running compaction if the wait timed out or the server is stopping.
    """
    deadline = time.monotonic() + timeout_seconds
    # Without shielding, a cancelled caller could leave a compaction stored but not queued.
    await run_shielded(_start_if_due(app, conversation))
    # The database is polled because any replica may run the job.
    while True:
        number = await app.database.read(
            compactions.find_running_message_compaction, conversation.key
        )
        if number is None or app.is_stopping or time.monotonic() >= deadline:
            return number
        await asyncio.sleep(_POLL_SECONDS)


async def wait_for_summary(app: AppContext, conversation: Conversation) -> bool:
    """Wait for the compaction that is due or running, and return whether one was applied."""
    await start_and_wait(app, conversation)
    current = await app.database.read(conversations.get_conversation, conversation.key)
    return current is not None and current.active_tokens < conversation.active_tokens
