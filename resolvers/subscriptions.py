"""Subscription resolvers, which read the database on each signal and so need no event buffer."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..core.errors import LimitExceeded, NotFound, Unavailable
from ..core.records import (
    Block,
    ChangeKind,
    Compaction,
    CompactionStatus,
    Conversation,
    Message,
    MessageStatus,
)
from ..core.values import get_timestamp
from ..domain import access
from ..persistence import blocks, compactions, conversations, events, messages
from ..persistence.sql import Transaction
from .caller import Caller

_ACCESS_CHECK_SECONDS = 1
# Polling covers changes that send no signal, such as the deletion of a compaction's conversation.
_PROGRESS_POLL_SECONDS = 1
_CHANGE_POLL_SECONDS = 30
_WATCH_MICROSECONDS = 600_000_000
_EVENT_BATCH_SIZE = 4


class ProgressEvent(NamedTuple):
    compaction: Compaction
    stage: str
    fraction: float
    draft: str


class ReplyChunkEvent(NamedTuple):
    text: str
    message: Message


@dataclass(frozen=True, slots=True)
class ChangeEvent:
    kind: str
    conversation: Conversation | None
    messages: Sequence[Message] = ()
    block: Block | None = None
    compaction: Compaction | None = None
    removed_ids: Sequence[str] = ()


async def _watch_record(caller: Caller, id: str, poll_seconds: float) -> AsyncGenerator[None]:
    """Yield immediately, and whenever record `id` may have changed, while `caller` has access."""
    app, group = caller.app, caller.actor.group
    if app.subscriptions[group] >= app.subscriptions_per_group:
        raise LimitExceeded(
            f"The group has reached its limit of {app.subscriptions_per_group:,} open "
            "subscriptions. Close one first."
        )
    app.subscriptions[group] += 1
    try:
        with app.database.signals.watch_id(id) as changed:
            next_poll_at = 0.0
            while not app.is_stopping:
                with suppress(Unavailable):
                    await caller.check_access()
                if changed.is_set() or time.monotonic() >= next_poll_at:
                    changed.clear()
                    next_poll_at = time.monotonic() + poll_seconds
                    yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ACCESS_CHECK_SECONDS):
                        await changed.wait()
            raise Unavailable("The server is stopping. Subscribe again.")
    finally:
        app.subscriptions[group] -= 1


async def stream_compaction_progress(caller: Caller, id: str) -> AsyncGenerator[ProgressEvent]:
    last_sent = None
    async with aclosing(_watch_record(caller, id, _PROGRESS_POLL_SECONDS)) as wakeups:
        async for _ in wakeups:
            try:
                _, compaction = await caller.read(access.require_compaction, caller.actor, id)
            except Unavailable:
                continue
            attempt = compaction.attempt
            if compaction != last_sent:
                yield ProgressEvent(compaction, attempt.stage, attempt.fraction, attempt.text or "")
                last_sent = compaction
            if compaction.status != CompactionStatus.RUNNING:
                return


async def stream_reply(caller: Caller, id: str) -> AsyncGenerator[ReplyChunkEvent]:
    sent_length = None
    async with aclosing(_watch_record(caller, id, _PROGRESS_POLL_SECONDS)) as wakeups:
        async for _ in wakeups:
            try:
                _, message = await caller.read(access.require_message, caller.actor, id)
            except Unavailable:
                continue
            text, has_ended = message.content, message.status != MessageStatus.STREAMING
            if sent_length is None or len(text) > sent_length or has_ended:
                yield ReplyChunkEvent(text[sent_length:], message)
                sent_length = len(text)
            if has_ended:
                return
            if write_error := caller.app.reply_write_errors.get(message.id):
                raise Unavailable(write_error)


async def stream_conversation_changes(caller: Caller, id: str) -> AsyncGenerator[ChangeEvent]:
    last_seen: int | None = None
    async with aclosing(_watch_record(caller, id, _CHANGE_POLL_SECONDS)) as wakeups:
        async for _ in wakeups:
            try:
                while True:
                    changes, number = await _read_next_changes(caller, id, last_seen)
                    for change in changes:
                        yield change
                    last_seen = number
                    if len(changes) < _EVENT_BATCH_SIZE:
                        break
                    await caller.check_access()
            except Unavailable:
                if last_seen is None:
                    raise
            except NotFound:
                if last_seen is None:
                    raise
                yield ChangeEvent(ChangeKind.CONVERSATION_DELETED, None, removed_ids=[id])
                return


async def _read_next_changes(
    caller: Caller, id: str, last_seen: int | None
) -> tuple[list[ChangeEvent], int]:
    """Return the changes after event `last_seen`, and the number of the last event included."""

    def renew_watch(tx: Transaction) -> tuple[Conversation, int, bool]:
        conversation = access.require_conversation(tx, caller.actor, id)
        has_expired = conversation.watched_until < get_timestamp()
        conversations.update_conversation(
            tx, conversation, watched_until=get_timestamp() + _WATCH_MICROSECONDS
        )
        return conversation, events.get_last_number(tx, conversation.key), has_expired

    def read_changes(
        tx: Transaction, last_seen: int
    ) -> tuple[Conversation, list[ChangeEvent] | None]:
        conversation = access.require_conversation(tx, caller.actor, id)
        new_events = events.list_events_after(tx, conversation.key, last_seen, _EVENT_BATCH_SIZE)
        if new_events and new_events[0].number != last_seen + 1:
            return conversation, None
        return conversation, [_build_change(tx, conversation, event) for event in new_events]

    changes = None
    if last_seen is not None:
        conversation, changes = await caller.read(read_changes, last_seen)
        if (
            changes is not None
            and conversation.watched_until > get_timestamp() + _WATCH_MICROSECONDS // 2
        ):
            return changes, last_seen + len(changes)
    conversation, last_number, has_expired = await caller.write(renew_watch)
    if last_seen is None or changes is None or has_expired:
        return [ChangeEvent(ChangeKind.CONVERSATION_UPDATED, conversation)], last_number
    return changes, last_seen + len(changes)


def _build_change(tx: Transaction, conversation: Conversation, event: events.Event) -> ChangeEvent:
    return ChangeEvent(
        event.kind,
        conversation,
        messages.list_by_seqs(tx, conversation.key, list(event.seqs)) if event.seqs else (),
        blocks.get_block(tx, conversation.key, event.block) if event.block else None,
        compactions.get_compaction(tx, conversation.key, event.compaction)
        if event.compaction
        else None,
        event.removed_ids,
    )
