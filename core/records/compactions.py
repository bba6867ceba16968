"""Compactions, their attempts, and the kinds of input that an attempt reads."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from .. import ids
from ..errors import ErrorCode, Failure
from ..usage import Usage

EMBEDDED = "embedded"


class CompactionSize(StrEnum):
    SMALL = "SMALL"
    MEDIUM = "MEDIUM"
    LARGE = "LARGE"


class CompactionStatus(StrEnum):
    RUNNING = "RUNNING"
    READY = "READY"
    APPLIED = "APPLIED"
    UNDONE = "UNDONE"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"


class CompactionStage(StrEnum):
    QUEUED = "QUEUED"
    READING = "READING"
    SUMMARIZING = "SUMMARIZING"
    CHECKING = "CHECKING"
    FINISHED = "FINISHED"


class InputKind(StrEnum):
    """The kinds of input of a compaction attempt. Each input is identified by a number."""

    # A source message, whose number is its seq.
    MESSAGE = "MESSAGE"
    BLOCK = "BLOCK"
    # A pinned message that the attempt read as background, and does not replace.
    PIN = "PIN"
    # The attempt that wrote a source summary, if that summary has since been undone.
    ATTEMPT = "RUN"  # The value in stored rows and exports.


class Attempt(NamedTuple):
    """One attempt to generate a compaction's summary. Each regeneration creates a new attempt."""

    conversation_key: int
    number: int
    compaction: int
    size: str
    max_tokens: int | None
    model: str
    started_at: int
    max_summary_tokens: int = 0
    min_summary_tokens: int = 0  # A stored column that nothing reads.
    source_count: int = 0
    tokens_before: int = 0
    tokens_after: int | None = None
    prompt_tokens_before: int = 0
    prompt_tokens_after: int | None = None
    # The position of the summary: a message's seq, or a block's position.
    position: int = 0
    # Whether an input changed after the attempt started.
    stale: bool = False
    # Whether an input was deleted, which also deletes all text that was derived from it.
    erased: bool = False
    stage: str = CompactionStage.QUEUED
    fraction: float = 0.0
    processing_ms: int | None = None
    usage: str | None = None
    skipped_blocks: str = "[]"
    instructions: str | None = None
    # The summary, or its draft while the attempt is running.
    text: str | None = None
    fidelity: str | None = None
    warnings: str = "[]"
    keep_recent: int = 0
    # Whether a user has edited `text`.
    edited: bool = False
    # JSON: the [start, end] offsets of the spans of `text` that a user wrote, here or in an earlier
    # summary. None if the attempt predates this column.
    manual_spans: str | None = None
    # The tokens available in the budget. Only manual text can exceed `max_summary_tokens`.
    available_tokens: int = 0


class CompactionState(NamedTuple):
    conversation_key: int
    number: int
    status: str
    attempt: int
    created_at: int
    # The attempt to restore if a regeneration fails.
    fallback_attempt: int | None = None
    automatic: bool = False
    auto_confirm: bool = False
    # JSON: the chosen blocks' numbers. None when messages are compacted.
    chosen_blocks: str | None = None
    # The summary's seq, or its block's number, once applied.
    result: int | None = None
    applied_at: int | None = None
    ended_at: int | None = None
    error_code: str | None = None
    error_message: str | None = None
    # Set while the compaction is suspended: see `domain/compaction/suspension.py`.
    restore_after: int | None = None


@dataclass(frozen=True, slots=True)
class Compaction:
    state: CompactionState
    attempt: Attempt

    @property
    def conversation_key(self) -> int:
        return self.state.conversation_key

    @property
    def number(self) -> int:
        return self.state.number

    @property
    def id(self) -> str:
        return ids.format_child_id(ids.Kind.COMPACTION, self.conversation_key, self.number)

    @property
    def status(self) -> str:
        return self.state.status

    @property
    def is_block_compaction(self) -> bool:
        return self.state.chosen_blocks is not None

    @property
    def chosen_blocks(self) -> list[int]:
        return json.loads(self.state.chosen_blocks or "[]")

    @property
    def skipped_blocks(self) -> list[int]:
        return json.loads(self.attempt.skipped_blocks)

    @property
    def summary(self) -> str | None:
        return None if self.attempt.tokens_after is None else self.attempt.text

    @property
    def manual_spans(self) -> list[tuple[int, int]] | None:
        encoded = self.attempt.manual_spans
        return None if encoded is None else [(start, end) for start, end in json.loads(encoded)]

    @property
    def error(self) -> Failure | None:
        code, message = self.state.error_code, self.state.error_message
        return Failure(ErrorCode(code), message) if code and message else None

    @property
    def usage(self) -> Usage | None:
        return Usage(**json.loads(self.attempt.usage)) if self.attempt.usage else None
