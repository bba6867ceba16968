"""Refreshing live blocks before a prompt is built, with a timeout for slow sources."""

import asyncio
from contextlib import nullcontext

from ..adapters.sources import Page
from ..core import limits
from ..core.errors import InvalidInput, LimitExceeded, SourceFailed
from ..core.prompt import framing
from ..core.records import Block, BlockKind, ChangeKind, Conversation
from ..core.values import get_timestamp
from ..persistence import blocks, conversations, events, groups
from ..persistence.sql import Transaction
from .app_context import AppContext

_TIMEOUT_SECONDS = 2
# Per prompt, which leaves connections, parsers and memory for other groups.
_MAX_CONCURRENT_READS = 20
_TIMEOUT_ERROR = (
    f"The request for the block's `source` timed out after {_TIMEOUT_SECONDS} seconds. Refresh the "
    "block later."
)


async def read_source(app: AppContext, group: str, kind: str, link: str) -> Page:
    encrypted = None
    if kind != BlockKind.URL:
        encrypted = await app.database.read(groups.get_credential, group, kind)
    page = await app.sources.fetch_page(
        kind, link, encrypted and app.vault.decrypt_secret(encrypted)
    )
    return Page(page.title[: limits.TITLE_CHARACTERS], page.text)


async def refresh_expired_blocks(app: AppContext, conversation: Conversation) -> None:
    """Refresh the expired blocks. A read that times out continues in the background."""
    now = get_timestamp()
    read_before = now - int(app.source_cache_seconds * 1_000_000)
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)
    blocks_by_task = {
        start_refresh(app, conversation.group_name, block, semaphore): block
        for block in await app.database.read(
            blocks.list_due_for_refresh, conversation.key, read_before
        )
        # Later prompts do not wait for a read that has already timed out.
        if not (block.error == _TIMEOUT_ERROR and f"Reading {block.id}" in app.background)
    }
    if blocks_by_task:
        _, pending = await asyncio.wait(blocks_by_task, timeout=_TIMEOUT_SECONDS)
        if pending:
            await app.database.write(
                _record_refresh_timeouts, [blocks_by_task[task] for task in pending]
            )


def start_refresh(
    app: AppContext, group: str, block: Block, semaphore: asyncio.Semaphore | None = None
) -> asyncio.Task[Exception | None]:
    """Return the task that refreshes `block`, and start it if none is running."""

    async def refresh_with_limit() -> None:
        async with semaphore or nullcontext():
            await _refresh_block(app, group, block)

    return app.background.start_task(f"Reading {block.id}", refresh_with_limit)


async def _refresh_block(app: AppContext, group: str, block: Block) -> None:
    try:
        text = (await read_source(app, group, block.kind, block.source or "")).text
    except (SourceFailed, InvalidInput, LimitExceeded) as error:
        await app.database.write(_store_result, block, None, 0, str(error))
        return
    if text == block.content:
        tokens = block.tokens
    else:
        tokens = await asyncio.to_thread(framing.count_block_tokens, block.title, text)
    await app.database.write(_store_result, block, text, tokens, None)


def _find_current(tx: Transaction, block: Block) -> tuple[Conversation, Block] | None:
    conversation = conversations.get_conversation(tx, block.conversation_key)
    stored_block = conversation and blocks.get_block(tx, block.conversation_key, block.number)
    return (conversation, stored_block) if conversation and stored_block else None


def _record_refresh_timeouts(tx: Transaction, snapshots: list[Block]) -> None:
    for snapshot in snapshots:
        # If `read_at` has changed, the source has responded since the timeout.
        if (current := _find_current(tx, snapshot)) and current[1].read_at == snapshot.read_at:
            blocks.update_block(tx, current[1], error=_TIMEOUT_ERROR)
            events.publish_event(tx, current[0], ChangeKind.BLOCKS_CHANGED, block=snapshot.number)


def _store_result(
    tx: Transaction, snapshot: Block, text: str | None, tokens: int, error: str | None
) -> None:
    if (current := _find_current(tx, snapshot)) is None:
        return
    conversation, block = current
    blocks.update_block(tx, block, read_at=get_timestamp(), error=error)
    changed = text is not None and text != block.content
    if text is not None and changed:
        if block.title != snapshot.title:
            tokens = framing.count_block_tokens(block.title, text)
        blocks.update_block(tx, block, content=text, tokens=tokens)
        conversations.update_conversation(tx, conversation, rewritten_seq=conversation.last_seq)
    if changed or error != block.error:
        events.publish_event(tx, conversation, ChangeKind.BLOCKS_CHANGED, block=block.number)
