"""Restoring an archive as a new conversation.

Token counts, exchanges and other values that prompts depend on are recomputed, not trusted.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core import archive, limits
from ...core.drafts import Draft
from ...core.errors import InvalidInput, PinLimit
from ...core.formats import chat
from ...core.prompt import framing
from ...core.records import (
    Actor,
    Attempt,
    Block,
    Branch,
    Compaction,
    CompactionStage,
    CompactionState,
    CompactionStatus,
    Conversation,
    InputKind,
    Message,
    MessageStatus,
    Reply,
)
from ...core.usage import Usage
from ...core.values import to_json, to_microseconds
from ...persistence import blocks, branches, compaction_inputs, compactions, conversations
from ...persistence.sql import Transaction
from .. import history, linking
from ..block_rules import check_kind_permission, check_source, check_text
from ..compaction import preview


class PreparedArchive(NamedTuple):
    """An archive whose validation and token counts are computed before the write transaction."""

    exported: archive.Archive
    blocks: list[Block]
    summary_tokens: dict[int, int]


def prepare_archive(actor: Actor, exported: archive.Archive) -> PreparedArchive:
    return PreparedArchive(
        exported,
        [_restore_block(actor, block) for block in exported.blocks],
        {
            compaction.number: preview.count_summary_tokens(
                compaction.summary, compaction.chosen_blocks is not None, compaction.source_count
            )
            for compaction in exported.compactions
            if compaction.summary
        },
    )


def add_messages(
    tx: Transaction,
    conversation: Conversation,
    drafts: Sequence[Draft],
    entries: Sequence[archive.Message],
) -> tuple[Conversation, list[Message]]:
    active, inactive, unlinked = dict[int, Draft](), dict[int, Draft](), dict[int, Draft]()
    for draft, entry in zip(drafts, entries, strict=True):
        if entry.branch:
            # An inactive call awaits no result. `_restore_message` sets the exchange from the
            # entry.
            inactive[entry.seq] = draft._replace(
                call_ids=(), answered_call_id=None, continues=False
            )
        elif entry.summary_of or entry.status == MessageStatus.FAILED:
            # A summary or a failed reply can be inside an exchange, and must not close it.
            unlinked[entry.seq] = draft
        else:
            active[entry.seq] = draft._replace(continues=entry.continues)
    linked = sorted(
        row
        for drafts_by_seq in (active, inactive, unlinked)
        for row in linking.build_linked_rows(
            tx, conversation, list(drafts_by_seq.values()), list(drafts_by_seq)
        )
    )
    rows = list(map(_restore_message, linked, entries, strict=True))
    return history.add_messages(tx, conversation, rows), rows


def add_remaining_records(
    tx: Transaction,
    conversation: Conversation,
    prepared_archive: PreparedArchive,
    rows: Sequence[Message],
) -> Conversation:
    """Store the branches, blocks, compactions and counters, after all messages are stored."""
    exported = prepared_archive.exported
    _check_pins([row for row in rows if not row.branch])
    _check_branches(rows, exported.branches)
    for branch in exported.branches:
        created_at = to_microseconds(branch.created_at)
        branches.insert_branch(
            tx, Branch(conversation.key, branch.number, branch.after_seq, created_at)
        )
    restored = [
        block._replace(conversation_key=conversation.key) for block in prepared_archive.blocks
    ]
    for block in restored:
        blocks.insert_block(tx, block)
    conversation = history.record_block_changes(
        tx, conversation, added=[block for block in restored if not block.folded_by]
    )

    folded: dict[int, list[tuple[int, int]]] = defaultdict(list)
    summaries: dict[int, int] = {}
    records = [(row.seq, row) for row in rows] + [(block.number, block) for block in restored]
    for item, record in records:
        folded[record.folded_by].append((item, record.tokens))
        summaries[record.summary_of] = item
    for compaction in exported.compactions:
        number = compaction.number
        result, tokens_after = summaries.get(number), prepared_archive.summary_tokens.get(number)
        _add_compaction(tx, conversation.key, compaction, folded[number], result, tokens_after)
    return conversations.update_conversation(
        tx,
        conversation,
        last_seq=max(conversation.last_seq, exported.last_seq),
        last_number=max([exported.last_number, *exported.numbers]),
        rewritten_seq=exported.rewritten_seq,
        auto_compaction_paused=exported.auto_held,
    )


def _restore_message(row: Message, entry: archive.Message) -> Message:
    is_failed = entry.status == MessageStatus.FAILED
    if entry.branch:
        row = row._replace(branch=entry.branch, exchange=entry.exchange, continues=entry.continues)
    if entry.summary_of:
        row = row._replace(
            tokens=framing.count_summary_tokens(row.content), always_sent=not entry.folded_by
        )
    is_invalid_summary = entry.summary_of and (row.role != "user" or entry.pinned or row.short_body)
    is_invalid_reply = is_failed and (row.role != "assistant" or row.exchange or entry.pinned)
    if (
        is_invalid_summary
        or is_invalid_reply
        or (entry.folded_by and (is_failed or row.role in chat.INSTRUCTION_ROLES))
    ):
        raise InvalidInput(
            f"The message at seq {entry.seq} has an invalid combination of `role`, `status`, "
            "`pinned`, `summary_of` and `folded_by`."
        )
    usage = entry.usage and Usage(**entry.usage.model_dump())
    reply = Reply(
        None,
        entry.replaces,
        usage,
        entry.error,
        entry.finish_reason,
        entry.model,
        entry.tools_digest,
    )
    return row._replace(
        status=entry.status,
        pinned=entry.pinned,
        always_sent=row.always_sent or entry.pinned,
        summary_of=entry.summary_of,
        folded_by=entry.folded_by,
        encoded_reply=reply.encode() if reply != Reply() else None,
    )


def _check_pins(rows: Sequence[Message]) -> None:
    pins = {row.exchange or row.seq for row in rows if row.pinned}
    if len(pins) > limits.PINS:
        raise PinLimit(
            f"The export has {len(pins)} pins, but a conversation may have at most {limits.PINS}."
        )
    folded_calls = {row.seq for row in rows if row.folded_by}
    for row in rows:
        is_partly_folded = row.folded_by and row.exchange and row.exchange not in folded_calls
        if is_partly_folded or (row.exchange in pins and not row.pinned):
            raise InvalidInput(
                f"The tool exchange at seq {row.exchange} is only partly pinned or folded."
            )


def _check_branches(rows: Sequence[Message], exported: Sequence[archive.Branch]) -> None:
    """Check that each inactive call or result is in an exchange that starts at an ancestor."""
    by_seq = {row.seq: row for row in rows}
    parents = {branch.number: by_seq.get(branch.after_seq) for branch in exported}
    for row in rows:
        if row.branch and (
            row.exchange or row.role == "tool" or row.chat_message.get("tool_calls")
        ):
            call, ancestor = by_seq.get(row.exchange), row
            while call and ancestor and ancestor.branch != call.branch:
                ancestor = parents.get(ancestor.branch)
            if not (
                call
                and ancestor
                and call.exchange == call.seq <= ancestor.seq
                and call.role == "assistant"
            ):
                raise InvalidInput(
                    f"The message at seq {row.seq} has an `exchange` that is not the seq of an "
                    "earlier tool call on its branch."
                )


def _restore_block(actor: Actor, exported: archive.Block) -> Block:
    check_kind_permission(actor, exported.kind)
    check_source(exported.source)
    check_text(exported.title, None)
    # A summary of large blocks can be longer than any block that may be added.
    if not exported.summary_of:
        limits.check_length("content", exported.content, limits.BLOCK_CHARACTERS)
    fields = exported.model_dump()
    fields["created_at"] = to_microseconds(exported.created_at)
    return Block(
        conversation_key=0,
        tokens=framing.count_block_tokens(exported.title, exported.content),
        **fields,
    )


def _add_compaction(
    tx: Transaction,
    conversation_key: int,
    exported: archive.Compaction,
    folded: Sequence[tuple[int, int]],
    result: int | None,
    tokens_after: int | None,
) -> None:
    created_at = to_microseconds(exported.created_at)
    is_applied = exported.status == CompactionStatus.APPLIED
    state = CompactionState(
        conversation_key=conversation_key,
        created_at=created_at,
        chosen_blocks=None if exported.chosen_blocks is None else to_json(exported.chosen_blocks),
        result=result,
        applied_at=exported.applied_at and to_microseconds(exported.applied_at),
        ended_at=exported.ended_at and to_microseconds(exported.ended_at),
        error_code=exported.error and exported.error.code,
        error_message=exported.error and exported.error.message,
        attempt=exported.run,
        **_select_fields(exported, "number status automatic auto_confirm"),
    )
    attempt = Attempt(
        *(
            conversation_key,
            exported.run,
            exported.number,
            exported.size,
            exported.max_tokens,
            exported.model,
            created_at,
        ),
        source_count=len(folded) if is_applied else exported.source_count,
        tokens_before=sum(tokens for _, tokens in folded) if is_applied else exported.tokens_before,
        stage=CompactionStage.FINISHED,
        fraction=float(exported.summary is not None),
        usage=exported.usage and exported.usage.model_dump_json(),
        skipped_blocks=to_json(exported.skipped_blocks),
        **_select_fields(exported, "stale edited keep_recent"),
        warnings=to_json(exported.warnings),
        text=exported.summary,
        manual_spans=None if exported.manual_spans is None else to_json(exported.manual_spans),
        tokens_after=tokens_after,
        fidelity=exported.fidelity and exported.fidelity.model_dump_json(),
        **_select_fields(
            exported, "prompt_tokens_before prompt_tokens_after processing_ms instructions"
        ),
    )
    compaction = Compaction(state, attempt)
    compactions.insert_compaction(tx, compaction)
    source_kind = InputKind.BLOCK if compaction.is_block_compaction else InputKind.MESSAGE
    inputs = exported.readings | (
        {source_kind: [number for number, _ in folded]} if is_applied else {}
    )
    for kind, numbers in inputs.items():
        compaction_inputs.insert_inputs(tx, conversation_key, attempt.number, kind, set(numbers))
    if exported.status == CompactionStatus.READY:
        compactions.update_current_attempt(
            tx, compaction, **_compute_preview_columns(tx, compaction)
        )


def _select_fields(exported: archive.Compaction, names: str) -> dict[str, Any]:
    return exported.model_dump(include=set(names.split()))


def _compute_preview_columns(tx: Transaction, compaction: Compaction) -> dict[str, Any]:
    """Return the attempt columns needed to confirm, or `stale` if the sources do not match."""
    if compaction.summary is None:
        return {"stale": True, "erased": True}
    if compaction.attempt.stale:
        return {"stale": True}
    if compaction.is_block_compaction:
        sources = preview.list_source_blocks(tx, compaction)
        position = sources[-1].position if sources else 0
        is_valid = all(block.compactable for block in sources)
    else:
        sources = list(compaction_inputs.scan_source_messages(tx, compaction.attempt))
        position = sources[-1].seq + 1 if sources else 0
        remaining = compaction_inputs.list_non_source_messages(tx, compaction.attempt)
        remaining_calls = {message.seq for message in remaining if message.exchange}
        is_valid = not any(message.summary_of for message in remaining) and all(
            message.status == MessageStatus.COMMITTED
            and message.role not in chat.INSTRUCTION_ROLES
            and message.exchange not in remaining_calls
            for message in sources
        )
    if not (sources and is_valid) or any(record.folded_by for record in sources):
        return {"stale": True}
    tokens = sum(record.tokens for record in sources)
    return {"position": position, "source_count": len(sources), "tokens_before": tokens}
