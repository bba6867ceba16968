"""The compaction mutations, and the pages of compactions and of their source messages."""

from collections.abc import Sequence
from operator import attrgetter

from ..core import ids, limits, pagination, versions
from ..core.errors import InvalidInput, LimitExceeded
from ..core.prompt.assembly import Prompt
from ..core.records import EMBEDDED, Block, Compaction, Conversation, Message
from ..domain import access
from ..domain.compaction import actions, folding, planning, preview
from ..domain.optimistic import Precomputed
from ..persistence import blocks, compaction_inputs, compactions, messages
from ..persistence.sql import MAX_INTEGER, Transaction
from ..workers import auto_compaction, edit_check, turns
from .caller import Caller

_MAX_WAIT_SECONDS = 60


def _check_model_permission(caller: Caller, conversation: Conversation, model: str | None) -> None:
    if model not in (None, EMBEDDED, conversation.model or caller.models.default):
        access.require_api_key(caller.actor, "set `model` to another model than the conversation's")


async def start_compaction(
    caller: Caller,
    conversation_id: str,
    request: planning.CompactionRequest,
    block_ids: Sequence[str] | None = None,
) -> Compaction:
    if block_ids and len(block_ids) > limits.BLOCKS:
        raise LimitExceeded(f"`blockIds` has {len(block_ids):,} ids; the limit is {limits.BLOCKS}.")

    def build_baseline(tx: Transaction) -> Precomputed[Prompt]:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)
        return planning.build_baseline(tx, caller.models, conversation)

    def store_compaction(tx: Transaction, baseline: Precomputed[Prompt]) -> Compaction:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)
        _check_model_permission(caller, conversation, request.model)
        block_numbers = None
        if block_ids is not None:
            block_numbers = _resolve_block_numbers(tx, caller, conversation, block_ids)
        return planning.create_compaction(
            tx, caller.models, conversation, request, block_numbers, baseline
        )

    compaction = await caller.write(store_compaction, await caller.read(build_baseline))
    return caller.app.start_compaction(caller.actor.group, compaction)


def _resolve_block_numbers(
    tx: Transaction, caller: Caller, conversation: Conversation, block_ids: Sequence[str]
) -> list[int]:
    requested = [access.require_block(tx, caller.actor, id)[1] for id in dict.fromkeys(block_ids)]
    for block in requested:
        if block.conversation_key != conversation.key:
            raise InvalidInput(
                f"`blockIds` contains {block.id}, which is not in conversation {conversation.id}."
            )
    return [block.number for block in requested]


async def start_compaction_if_due(
    caller: Caller, conversation_id: str, wait_seconds: float = 0
) -> Compaction | None:
    """Start a compaction if one is due. Return any that is still running after `wait_seconds`."""
    if not 0 <= wait_seconds <= _MAX_WAIT_SECONDS:
        raise InvalidInput(f"`waitSeconds` is {wait_seconds:g}; expected 0 to {_MAX_WAIT_SECONDS}.")
    conversation = await caller.read(access.require_conversation, caller.actor, conversation_id)
    number = await auto_compaction.start_and_wait(caller.app, conversation, wait_seconds)
    if number is None:
        return None
    return await caller.read(compactions.get_compaction, conversation.key, number)


async def regenerate_compaction(
    caller: Caller, id: str, overrides: planning.AttemptOverrides
) -> Compaction:
    def build_baseline(tx: Transaction) -> Precomputed[Prompt]:
        conversation, _ = access.require_compaction(tx, caller.actor, id)
        return planning.build_baseline(tx, caller.models, conversation)

    def store_attempt(tx: Transaction, baseline: Precomputed[Prompt]) -> Compaction:
        conversation, compaction = access.require_compaction(tx, caller.actor, id)
        if overrides.model != compaction.attempt.model:
            _check_model_permission(caller, conversation, overrides.model)
        return planning.add_attempt(
            tx, caller.models, conversation, compaction, overrides, baseline
        )

    compaction = await caller.write(store_attempt, await caller.read(build_baseline))
    return caller.app.start_compaction(caller.actor.group, compaction)


async def confirm_compaction(caller: Caller, id: str, version: str | None = None) -> Compaction:
    def apply_summary(
        tx: Transaction, effect: Precomputed[preview.PromptEffect] | None
    ) -> Compaction:
        conversation, compaction = access.require_compaction(tx, caller.actor, id)
        versions.check_version(compaction, version)
        return actions.confirm_preview(tx, caller.models, conversation, compaction, effect)

    conversation, _ = await caller.read(access.require_compaction, caller.actor, id)
    is_large = turns.is_large_recall(conversation.recall_tokens)
    effect = await caller.read(
        preview.precompute_effect, caller.models, caller.actor, id, in_subprocess=is_large
    )
    return await caller.write(apply_summary, effect)


async def edit_summary(
    caller: Caller, id: str, text: str, version: str | None = None
) -> Compaction:
    def require_editable(tx: Transaction) -> tuple[Conversation, Compaction]:
        conversation, compaction = access.require_compaction(tx, caller.actor, id)
        actions.check_editable(compaction, version)
        return conversation, compaction

    conversation, compaction = await caller.read(require_editable)
    preview.check_edited_text("summary", text, compaction.summary or "")
    summary = await edit_check.check_edit(caller.app, conversation, compaction, text)
    summary = await caller.read(
        preview.update_overflow_warning,
        caller.models,
        conversation,
        compaction,
        summary,
        in_subprocess=turns.is_large_recall(conversation.recall_tokens),
    )
    checked_attempt = compaction.attempt.number
    return await caller.write(
        lambda tx: actions.edit_preview(tx, *require_editable(tx), summary, checked_attempt)
    )


async def undo_compaction(caller: Caller, id: str) -> Compaction:
    return await caller.write(
        lambda tx: folding.undo_compaction(tx, *access.require_compaction(tx, caller.actor, id))[1]
    )


async def stop_compaction(caller: Caller, id: str) -> Compaction:
    return await caller.write(
        lambda tx: actions.stop_attempt(tx, *access.require_compaction(tx, caller.actor, id))
    )


async def cancel_compaction(caller: Caller, id: str) -> Compaction:
    return await caller.write(
        lambda tx: actions.cancel_compaction(tx, *access.require_compaction(tx, caller.actor, id))
    )


def list_skipped_blocks(tx: Transaction, compaction: Compaction) -> list[Block]:
    return blocks.list_by_numbers(tx, compaction.conversation_key, compaction.skipped_blocks)


async def list_compactions(
    caller: Caller, conversation_key: int, first: int | None, after: str | None
) -> pagination.Page[Compaction]:
    scope = f"compactions:{conversation_key:x}"
    request = pagination.ForwardPageRequest(scope, first, after, MAX_INTEGER)

    def read_page(tx: Transaction) -> pagination.Page[Compaction]:
        rows = compactions.list_newest(tx, conversation_key, request.size + 1, request.start)
        total_count = compactions.count_compactions(tx, conversation_key)
        return request.build_page(rows, len(rows), total_count, attrgetter("number"))

    return await caller.read(read_page)


async def list_source_messages(
    caller: Caller, compaction: Compaction, first: int | None, after: str | None
) -> pagination.Page[Message]:
    request = pagination.ForwardPageRequest(f"sources:{compaction.id}", first, after, 0)
    attempt = compaction.attempt
    conversation_id = ids.format_conversation_id(attempt.conversation_key)

    def read_page(tx: Transaction) -> pagination.Page[Message]:
        conversation = access.require_conversation(tx, caller.actor, conversation_id)
        seqs = compaction_inputs.list_source_seqs(tx, attempt, request.start, request.size + 1)
        total_count = 0 if compaction.is_block_compaction else attempt.source_count
        if total_count and attempt.stale:
            # Source messages of a stale attempt may have been deleted.
            total_count = compaction_inputs.sum_source_messages(tx, attempt).message_count
        nodes = messages.fetch_page(tx, conversation, seqs[: request.size])
        return request.build_page(nodes, len(seqs), total_count, attrgetter("seq"))

    return await caller.read(read_page)
