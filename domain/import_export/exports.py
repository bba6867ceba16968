"""Exporting a conversation as a lossless JSON archive or as Markdown."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, is_dataclass
from enum import StrEnum
from typing import Any

from ...core import archive, limits, markdown_export
from ...core.errors import LimitExceeded
from ...core.formats.items import CHAT
from ...core.records import (
    Actor,
    Block,
    Compaction,
    CompactionStatus,
    Conversation,
    InputKind,
    Message,
)
from ...core.transcript import ARCHIVE_FORMAT
from ...core.values import to_datetime, to_json
from ...persistence import blocks, branches, compaction_inputs, compactions, messages
from ...persistence.sql import MAX_INTEGER, Transaction
from .. import access

_SETTINGS = """title owner external_id system_prompt model window_size window_mode
token_budget reserved_tokens recall_tokens recall_scope auto_compaction"""


class ExportFormat(StrEnum):
    JSON = "JSON"
    MARKDOWN = "MARKDOWN"


def export_conversation(
    tx: Transaction,
    actor: Actor,
    id: str,
    export_format: str,
    max_bytes: float = limits.RESPONSE_BYTES,
) -> str:
    conversation = access.require_conversation(tx, actor, id)
    # Messages are streamed, so only the output text of a long conversation stays in memory.
    rows = _limit_size(max_bytes, messages.scan_messages(tx, conversation))
    finished = (message for message in rows if message.seq != conversation.reply_seq)
    if export_format == ExportFormat.MARKDOWN:
        return markdown_export.render_conversation(
            conversation,
            blocks.list_unfolded(tx, [conversation.key]),
            (message for message in finished if not message.branch),
        )
    header = to_json(_serialize_header(tx, conversation))
    return f'{header[:-1]},"messages":[{",".join(map(_serialize_message, finished))}]}}'


def _limit_size(max_bytes: float, rows: Iterable[Message]) -> Iterator[Message]:
    """Yield `rows`, and raise `LimitExceeded` as soon as their total size exceeds `max_bytes`."""
    size = 0
    for message in rows:
        size += len(message.body) + len(message.metadata or "")
        if size > max_bytes:
            raise LimitExceeded(
                "The conversation is too large for one response: its messages exceed the limit of "
                f"{max_bytes:,} bytes. Use `threadfold export`."
            )
        yield message


def _format_time(microseconds: int | None) -> str | None:
    return None if microseconds is None else to_datetime(microseconds).isoformat()


def _select_fields(record: Any, names: str) -> dict[str, Any]:
    values = ((name, getattr(record, name)) for name in names.split())
    return {name: asdict(value) if is_dataclass(value) else value for name, value in values}  # pyright: ignore[reportArgumentType]


def _select_flags(record: Any, names: str) -> dict[str, bool]:
    return {name: bool(getattr(record, name)) for name in names.split()}


def _serialize_header(tx: Transaction, conversation: Conversation) -> dict[str, Any]:
    exportable = (
        _get_exportable_compaction(tx, stored)
        for stored in reversed(compactions.list_newest(tx, conversation.key, MAX_INTEGER))
    )
    return {
        "format": ARCHIVE_FORMAT,
        "version": archive.VERSION,
        "settings": _select_fields(conversation, _SETTINGS)
        | {"metadata": json.loads(conversation.metadata or "null")},
        "created_at": _format_time(conversation.created_at),
        "updated_at": _format_time(conversation.updated_at),
        **_select_fields(conversation, "last_seq last_number rewritten_seq"),
        "auto_held": bool(conversation.auto_compaction_paused),
        "titled": conversation.title_seq is None,
        "explicit_settings": conversation.explicit_settings.split(),
        "branches": [
            _select_fields(branch, "number after_seq")
            | {"created_at": _format_time(branch.created_at)}
            for branch in reversed(branches.list_newest(tx, conversation.key))
        ],
        "blocks": list(map(_serialize_block, blocks.list_all(tx, conversation.key))),
        "compactions": [
            _serialize_compaction(tx, compaction) for compaction in exportable if compaction
        ],
    }


def _get_exportable_compaction(tx: Transaction, compaction: Compaction) -> Compaction | None:
    """Return `compaction`. For a running compaction, return its previous preview or None."""
    if compaction.status != CompactionStatus.RUNNING:
        return compaction
    if (fallback := compaction.state.fallback_attempt) is None:
        return None
    state = compaction.state._replace(status=CompactionStatus.READY, attempt=fallback)
    return Compaction(state, compactions.get_attempt(tx, compaction.conversation_key, fallback))


def _serialize_message(message: Message) -> str:
    """Return the JSON of `message`, splicing in the stored body to avoid the cost of parsing."""
    entry: dict[str, Any] = {"seq": message.seq}
    if message.pinned or message.summary_of or message.folded_by:
        entry |= _select_flags(message, "pinned") | _select_fields(message, "summary_of folded_by")
    if message.branch:
        entry |= _select_fields(message, "branch exchange")
    if message.format != CHAT:
        entry |= _select_fields(message, "format") | _select_flags(message, "continues")
    if message.encoded_reply:
        entry |= _select_fields(message, "status usage error finish_reason")
        entry |= _select_fields(message.reply, "replaces model tools_digest")
    metadata = f',"metadata":{message.metadata}' if message.metadata else ""
    body = f'{message.body[:-1]},"created_at":"{_format_time(message.created_at)}"{metadata}}}'
    return f'{to_json(entry)[:-1]},"message":{body}}}'


def _serialize_block(block: Block) -> dict[str, Any]:
    return (
        _select_fields(block, "number position kind title content source summary_of folded_by")
        | _select_flags(block, "enabled edited")
        | {"created_at": _format_time(block.created_at)}
    )


def _serialize_compaction(tx: Transaction, compaction: Compaction) -> dict[str, Any]:
    state, attempt = compaction.state, compaction.attempt
    kinds = [InputKind.PIN] if compaction.status == CompactionStatus.APPLIED else InputKind
    return (
        _select_fields(state, "number status")
        | {"run": state.attempt}
        | _select_flags(state, "automatic auto_confirm")
        | _select_fields(attempt, "size model max_tokens instructions source_count tokens_before")
        | _select_fields(
            attempt, "prompt_tokens_before prompt_tokens_after processing_ms keep_recent"
        )
        | _select_flags(attempt, "stale edited")
        | _select_fields(compaction, "summary manual_spans usage error")
        | {
            "chosen_blocks": json.loads(state.chosen_blocks or "null"),
            "skipped_blocks": compaction.skipped_blocks,
            "readings": {
                kind: compaction_inputs.list_input_numbers(tx, attempt, kind) for kind in kinds
            },
            "warnings": json.loads(attempt.warnings),
            "fidelity": json.loads(attempt.fidelity or "null"),
            "created_at": _format_time(state.created_at),
            "applied_at": _format_time(state.applied_at),
            "ended_at": _format_time(state.ended_at),
        }
    )
