"""Importing conversations from files. Each is stored atomically, or skipped with a reason."""

import asyncio
import io
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..adapters import transcripts
from ..adapters.models import Models
from ..core import limits
from ..core.errors import Failure, LimitExceeded, ThreadfoldError, Unavailable
from ..core.records import Actor, Conversation, Message
from ..core.values import get_timestamp, is_small
from ..domain.import_export import preparing, storing
from ..domain.import_export.extending import Extension, extend_conversation
from ..domain.import_export.matching import ImportHistory
from ..domain.import_export.preparing import ImportItem
from ..domain.import_export.storing import (
    MAX_CHARACTERS_PER_WRITE,
    MAX_MESSAGES_PER_WRITE,
    PreparedConversation,
    make_skip_failure,
)
from ..workers import indexer, purge
from . import blocks
from .caller import Caller

_UPLOAD_LIMITS = {
    "JSON values": 4_000_000,
    "messages": 200_000,
    "conversations": 10_000,
}
# Parsing a smaller file takes less time than starting a child process.
_MAX_IN_PROCESS_BYTES = 500_000
_PREFETCH_BATCHES = 2
# The command does not share the server's write queue, so it uses larger, cheaper batches.
_COMMAND_BATCH_MULTIPLIER = 8
# A shorter conversation is indexed in a few milliseconds by its first search or append.
_MIN_EAGER_INDEX_MESSAGES = 1000
# Storing a conversation's own row is about as much work as this many messages.
_CONVERSATION_ROW_COST = 10
# The pause between writes lets a server in another process acquire SQLite's write lock.
_PAUSE_SECONDS = 0.002

_Batch = Sequence[PreparedConversation | Failure]
ImportOutcome = Conversation | Extension | Failure


class ImportResult(NamedTuple):
    conversations: list[Conversation]
    skipped: list[Failure]


async def import_file(caller: Caller, file: blocks.UploadedFile) -> ImportResult:
    # The whole file is parsed first, so that a file over a limit changes nothing.
    outcomes = [
        outcome
        for batch in await _parse_upload(caller, file)
        for outcome in await _store_and_index(caller, batch)
    ]
    # A file can hold two versions of one conversation.
    changed = {
        conversation.key: conversation
        for conversation in map(_get_conversation, outcomes)
        if conversation
    }
    return ImportResult(
        list(changed.values()),
        [outcome for outcome in outcomes if isinstance(outcome, Failure)],
    )


def _get_conversation(outcome: ImportOutcome) -> Conversation | None:
    if isinstance(outcome, Extension):
        return outcome.conversation
    return None if isinstance(outcome, Failure) else outcome


async def _parse_upload(caller: Caller, file: blocks.UploadedFile) -> list[_Batch]:
    app, arguments = caller.app, (caller.models, caller.actor, file)
    if len(file.base64) <= _MAX_IN_PROCESS_BYTES:
        # A small zip can exceed the size limit when it is decompressed.
        with suppress(LimitExceeded):
            return await asyncio.to_thread(_parse_batches, *arguments, _MAX_IN_PROCESS_BYTES)
    max_bytes = limits.UNPACKED_IMPORT_BYTES
    return await app.long_task_pool.run(caller.actor.group, _parse_batches, *arguments, max_bytes)


def _parse_batches(
    models: Models, actor: Actor, file: blocks.UploadedFile, max_bytes: int
) -> list[_Batch]:
    data, upload_limits = io.BytesIO(file.decode_base64()), _UPLOAD_LIMITS | {"bytes": max_bytes}
    parsed = transcripts.read_transcripts(
        data, file.name, encoding=file.encoding, limits=upload_limits
    )
    imported_at = get_timestamp()
    items = iter(list(map(_check_message_sizes, parsed)))
    return [
        preparing.prepare_batch(models, actor, batch_items, get_timestamp(), imported_at)
        for batch_items in iter(partial(_take_batch, items), [])
    ]


def _check_message_sizes(item: ImportItem) -> ImportItem:
    """Return `item`, or a failure if one of its decompressed messages exceeds the request limit."""
    max_bytes = limits.REQUEST_BYTES
    if isinstance(item, Failure) or item.characters <= max_bytes:
        return item
    if all(is_small(message, max_bytes) for message in item.messages):
        return item
    cause = (
        f"The conversation has a message larger than {max_bytes >> 20} MiB. Import the file with "
        "`threadfold import`."
    )
    return make_skip_failure(item.title, LimitExceeded(cause))


async def import_items(
    caller: Caller,
    items: Iterator[ImportItem],
    *,
    use_processes: bool = False,
    should_index: bool = True,
) -> AsyncIterator[ImportOutcome]:
    """Store `items` in batches, preparing later batches concurrently.

    With `use_processes`, batches are prepared in child processes instead of threads.
    """
    imported_at = get_timestamp()

    async def prepare_items(batch_items: list[ImportItem]) -> _Batch:
        call = (
            preparing.prepare_batch,
            caller.models,
            caller.actor,
            batch_items,
            get_timestamp(),
            imported_at,
        )
        if use_processes:
            # An item that is nested too deeply to pickle is rejected by validation in this process.
            with suppress(RecursionError):
                return await caller.app.long_task_pool.run(caller.actor.group, *call)
        return await asyncio.to_thread(*call)

    pending: deque[asyncio.Task[_Batch]] = deque()
    try:
        while (
            batch_items := await asyncio.to_thread(_take_batch, items, _COMMAND_BATCH_MULTIPLIER)
        ) or pending:
            if batch_items:
                pending.append(asyncio.create_task(prepare_items(batch_items)))
            if not batch_items or len(pending) > _PREFETCH_BATCHES:
                for outcome in await _store_and_index(
                    caller, await pending.popleft(), should_index=should_index
                ):
                    yield outcome
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)


def _take_batch(items: Iterator[ImportItem], write_count: int = 1) -> list[ImportItem]:
    """Consume and return enough of `items` to fill `write_count` writes."""
    batch_items, message_count, character_count = [], 0, 0
    for item in items:
        batch_items.append(item)
        message_count += _CONVERSATION_ROW_COST
        if not isinstance(item, Failure):
            message_count += len(item.messages)
            character_count += item.characters
        if (
            message_count >= write_count * MAX_MESSAGES_PER_WRITE
            or character_count >= write_count * MAX_CHARACTERS_PER_WRITE
        ):
            break
    return batch_items


async def _store_and_index(
    caller: Caller, batch: _Batch, *, should_index: bool = True
) -> list[ImportOutcome]:
    outcomes = await _store_batch(caller, batch)
    for outcome in outcomes if should_index else ():
        conversation = _get_conversation(outcome)
        if conversation and conversation.message_count >= _MIN_EAGER_INDEX_MESSAGES:
            await indexer.index_backlog(caller.app, conversation.key)
    return outcomes


async def _store_batch(caller: Caller, batch: _Batch) -> list[ImportOutcome]:
    """Store `batch` in one transaction, or item by item if one is invalid.

    Only the last item can be too long for one write. Such an item is stored in chunks.
    """
    *leading, last = batch
    chunks = (
        list(storing.split_into_chunks(last.drafts))
        if isinstance(last, PreparedConversation)
        else []
    )
    if leading and len(chunks) > 1:
        return await _store_batch(caller, leading) + await _store_batch(caller, [last])
    try:
        if isinstance(last, PreparedConversation) and len(chunks) > 1:
            outcomes = [await _store_in_chunks(caller, last, chunks)]
        else:
            outcomes = await caller.app.throttle_write(caller.write(storing.store_batch, batch))
    except Unavailable:
        raise
    except ThreadfoldError as error:
        if not leading and isinstance(last, PreparedConversation):
            return [make_skip_failure(last.conversation.title, error)]
        return [outcome for prepared in batch for outcome in await _store_batch(caller, [prepared])]
    return [
        await _extend_conversation_in_chunks(caller, prepared, outcome)
        if isinstance(outcome, ImportHistory)
        else outcome
        for prepared, outcome in zip(batch, outcomes, strict=True)
    ]


async def _extend_conversation_in_chunks(
    caller: Caller, prepared: PreparedConversation | Failure, imported: ImportHistory
) -> ImportOutcome:
    """Extend a conversation in valid increments, so that an interrupted import can resume."""
    assert isinstance(prepared, PreparedConversation)
    added_count = 0
    try:
        while True:
            write = caller.write(extend_conversation, prepared, imported)
            extension, has_more = await caller.app.throttle_write(write)
            added_count += extension.added_count
            if not has_more:
                return Extension(extension.conversation, added_count)
            await asyncio.sleep(_PAUSE_SECONDS)
    except Unavailable:
        raise
    except ThreadfoldError as error:
        return make_skip_failure(prepared.conversation.title, error)


async def _store_in_chunks(
    caller: Caller, prepared: PreparedConversation, chunks: Sequence[slice]
) -> Conversation | ImportHistory:
    rows: list[Message] = []
    hidden = await caller.write(storing.begin_chunked_import, prepared)
    if isinstance(hidden, ImportHistory):
        return hidden
    try:
        for chunk in chunks:
            write = caller.write(storing.store_chunk, prepared, hidden, chunk)
            hidden, added = await caller.app.throttle_write(write)
            rows += added
            await asyncio.sleep(_PAUSE_SECONDS)
        return await caller.write(storing.finish_chunked_import, prepared, hidden, rows)
    except Unavailable:
        raise  # The last write may have been committed despite the error.
    except ThreadfoldError:
        await purge.finish_purge(caller.app, [hidden.key])
        raise
