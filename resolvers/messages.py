"""Appending, editing, deleting, pinning and paging messages."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from ..core import limits, pagination, versions
from ..core.chat_request import History
from ..core.drafts import derive_content, parse_drafts
from ..core.errors import Conflict, InvalidInput, LimitExceeded, PinLimit
from ..core.formats.items import CHAT, FORMATS, validate_items
from ..core.prompt import framing
from ..core.prompt.assembly import Prompt
from ..core.records import Actor, Compaction, Conversation, Message, MessageStatus
from ..core.search.chunks import IndexEntry, build_index_entries
from ..core.values import is_small
from ..domain import access, branching, context, deleting, history, idempotency, prompts, syncing
from ..domain.compaction import actions, preview
from ..domain.optimistic import Precomputed, reuse_or_compute
from ..persistence import compactions, messages
from ..persistence.sql import MAX_INTEGER, Transaction
from ..workers import edit_check, turns
from .caller import Caller, offload_if_large


class AppendResult(NamedTuple):
    messages: list[Message]
    conversation: Conversation
    # The next prompt, if it was requested and is cheap to build in the same transaction.
    prompt: Prompt | None = None


async def append_messages(
    caller: Caller,
    conversation_id: str,
    items: list[Any],
    idempotency_key: str | None = None,
    *,
    format: str = CHAT,
    with_prompt: bool = False,
) -> AppendResult:
    if len(items) > limits.APPENDED_MESSAGES:
        raise LimitExceeded(
            f"`messages` has {len(items):,} items, and the limit is {limits.APPENDED_MESSAGES:,}. "
            "Split it into several appends."
        )
    is_inline = is_small(items)
    drafts = (
        parse_drafts(items, format)
        if is_inline
        else await asyncio.to_thread(parse_drafts, items, format)
    )
    compute_digest = partial(idempotency.compute_request_digest, format=format)
    digest = None if idempotency_key is None else await offload_if_large(compute_digest, items)
    app = caller.app

    def store_drafts(tx: Transaction) -> AppendResult:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)
        access.check_roles(caller.actor, (draft.role for draft in drafts))
        added = idempotency.find_previous_result(tx, conversation, idempotency_key, digest)
        if added is None:
            conversation, added = history.append_drafts(tx, conversation, drafts)
            idempotency.record_result(tx, idempotency_key, digest, added)
        prompt = context.prefetch_context(tx, caller.models, conversation) if with_prompt else None
        return AppendResult(added, conversation, prompt)

    appended = await (app.database.write_inline if is_inline else caller.write)(store_drafts)
    turns.schedule_background_work(app, appended.conversation)
    return appended


async def sync_messages(
    caller: Caller,
    conversation_id: str,
    items: list[Any],
    *,
    format: str = CHAT,
    after: str | None = None,
    with_prompt: bool = False,
) -> AppendResult:
    def plan_sync(
        tx: Transaction, precomputed: Precomputed[syncing.SyncPlan] | None = None
    ) -> tuple[Conversation, Precomputed[syncing.SyncPlan]]:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)
        if precomputed:
            client_history = precomputed.value.history
        elif after is None:
            client_history = History.from_messages(validate_items(items, format))
        else:
            start = access.require_anchor_message(tx, caller.actor, conversation, after)
            client_history = History(None, validate_items(items, format), start.seq)
        return conversation, reuse_or_compute(
            precomputed, conversation, lambda: syncing.plan_sync(tx, conversation, client_history)
        )

    def apply_sync(tx: Transaction, precomputed: Precomputed[syncing.SyncPlan]) -> AppendResult:
        conversation, (plan, _) = plan_sync(tx, precomputed)
        conversation, added = syncing.apply_sync(
            tx, caller.models, caller.actor, conversation, plan
        )
        prompt = context.prefetch_context(tx, caller.models, conversation) if with_prompt else None
        return AppendResult(added, conversation, prompt)

    appended = await caller.write(apply_sync, (await caller.read(plan_sync))[1])
    turns.schedule_background_work(caller.app, appended.conversation)
    return appended


def _require_mutable_message(
    tx: Transaction, actor: Actor, id: str
) -> tuple[Conversation, Message]:
    conversation, message = access.require_message(tx, actor, id)
    access.check_roles(actor, [message.role])
    access.check_on_active_branch(message)
    return conversation, message


def _check_committed(message: Message) -> None:
    if message.status != MessageStatus.COMMITTED:
        raise Conflict(
            f"The reply {message.id} has status {message.status}, not COMMITTED. "
            "Wait for it to finish, or regenerate it."
        )


async def edit_message(
    caller: Caller, id: str, content: str, version: str | None = None, as_branch: bool = False
) -> Message:
    def require_editable_message(tx: Transaction) -> tuple[Conversation, Message]:
        conversation, message = _require_mutable_message(tx, caller.actor, id)
        # With `as_branch`, the edit is a rewind, which undoes the compactions that cover `message`.
        if message.folded_by and not as_branch:
            raise Conflict(
                f"The message {message.id} is folded into a summary. Undo its compaction first."
            )
        return conversation, message

    # Token counting and validation can be slow, so they precede the write. They depend only on
    # immutable fields of the message.
    def prepare_edit(
        tx: Transaction,
    ) -> tuple[Message, list[IndexEntry], Conversation, Compaction | None]:
        conversation, message = require_editable_message(tx)
        _check_committed(message)
        item = FORMATS[message.format].replace_text(message.item, content)
        edited = message._replace(**derive_content(item, message.format)._asdict())
        if message.summary_of:
            preview.check_edited_text("content", content, message.content)
            edited = edited._replace(tokens=framing.count_summary_tokens(content))
            compaction = compactions.get_compaction(tx, conversation.key, edited.summary_of)
            return edited, [], conversation, compaction
        return edited, build_index_entries([edited]), conversation, None

    edited, entries, snapshot, compaction = await caller.read(prepare_edit)
    summary = compaction and await edit_check.check_edit(caller.app, snapshot, compaction, content)

    def store_edit(tx: Transaction) -> Message:
        conversation, message = require_editable_message(tx)
        versions.check_version(message, version)
        if as_branch:
            return branching.edit_as_branch(tx, caller.actor, conversation, edited)
        if message.body != edited.body:
            conversation = history.replace_text(tx, conversation, message, edited, entries)
            if compaction and summary:
                actions.store_edit(tx, conversation, compaction, summary)
        return edited._replace(pinned=message.pinned, always_sent=message.always_sent)

    return await caller.write(store_edit)


async def delete_message(caller: Caller, id: str, force: bool = False) -> list[str]:
    def delete_exchange(tx: Transaction) -> tuple[Conversation, list[Message]]:
        conversation, message = _require_mutable_message(tx, caller.actor, id)
        if message.summary_of:
            raise Conflict(
                f"The summary {message.id} cannot be deleted. Undo its compaction instead."
            )
        members = messages.expand_to_exchange(tx, message, include_inactive=True)
        return deleting.delete_with_dependents(tx, conversation, members, force=force), members

    conversation, members = await caller.write(delete_exchange)
    turns.schedule_background_work(caller.app, conversation)
    return [message.id for message in members]


async def set_pinned(caller: Caller, id: str, pinned: bool) -> Message:
    def update_pin(tx: Transaction) -> Message:
        conversation, message = access.require_message(tx, caller.actor, id)
        access.check_on_active_branch(message)
        if bool(message.pinned) == pinned:
            return message
        _check_committed(message)
        if message.summary_of:
            raise Conflict(f"The summary {message.id} cannot be pinned, because it is always sent.")
        if pinned and conversation.pin_count >= limits.PINS:
            raise PinLimit(
                f"The conversation has reached the limit of {limits.PINS} pins. Unpin one first."
            )
        members = messages.expand_to_exchange(tx, message)
        in_window = prompts.is_in_window(tx, conversation, members[0])
        changed = history.toggle_pin(tx, conversation, members, in_window=in_window)
        return changed[members.index(message)]

    return await caller.write(update_pin)


class MessagePageArguments(NamedTuple):
    """The pagination arguments of a conversation's `messages` field."""

    first: int | None
    after: str | None
    last: int | None
    before: str | None
    around: str | None
    include_folded: bool


def _encode_cursor(message: Message) -> str:
    return pagination.encode_cursor(f"messages:{message.conversation_key:x}", message.seq)


def _decode_cursor(cursor: str | None, conversation_key: int, default: int) -> int:
    if cursor is None:
        return default
    return pagination.decode_cursor(cursor, f"messages:{conversation_key:x}")[0]


async def get_message_page(
    caller: Caller, conversation_id: str, arguments: MessagePageArguments
) -> pagination.Page[Message]:
    first, after, last, before, around, include_folded = arguments
    if first is not None and last is not None:
        raise InvalidInput(f"Both `first` ({first}) and `last` ({last}) are set. Pass only one.")
    if around is not None and (after is not None or before is not None):
        raise InvalidInput("`around` cannot be combined with `after` or `before`. Pass only one.")
    size = limits.resolve_page_size(*(("first", first) if last is None else ("last", last)))
    newest = last is not None or (first is None and after is None and before is not None)

    def read_page(tx: Transaction) -> pagination.Page[Message]:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)

        def list_seqs(
            after_seq: int, before_seq: int, count: int, newest: bool = False
        ) -> list[int]:
            return messages.list_seqs_between(
                tx,
                conversation.key,
                after_seq,
                before_seq,
                count,
                newest=newest,
                folded=include_folded,
            )

        after_seq = _decode_cursor(after, conversation.key, 0)
        before_seq = _decode_cursor(before, conversation.key, MAX_INTEGER)
        if around is None:
            seqs = list_seqs(after_seq, before_seq, size, newest)
        else:
            _, anchor = access.require_message(tx, caller.actor, around)
            if anchor.conversation_key != conversation.key:
                raise InvalidInput(
                    f"`around` is {anchor.id}, which is not in {conversation.id}. "
                    "Pass a message of this conversation."
                )
            earlier, later = (
                list_seqs(0, anchor.seq, size, True),
                list_seqs(anchor.seq - 1, MAX_INTEGER, size),
            )
            earlier_count = min(len(earlier), max(size // 2, size - len(later)))
            seqs = (earlier[len(earlier) - earlier_count :] + later)[:size]
        boundary_seq = before_seq if newest else after_seq + 1
        start, end = (seqs[0], seqs[-1]) if seqs else (boundary_seq, boundary_seq - 1)
        total = (
            conversation.message_count
            if include_folded
            else messages.count_unfolded(tx, conversation)
        )
        has_previous, has_next = bool(list_seqs(0, start, 1)), bool(list_seqs(end, MAX_INTEGER, 1))
        return pagination.Page(
            messages.fetch_page(tx, conversation, seqs),
            _encode_cursor,
            has_previous,
            has_next,
            total,
        )

    return await caller.read(read_page)
