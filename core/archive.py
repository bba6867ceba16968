"""The schema and validation of Threadfold's lossless export of one conversation."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    Field,
    ValidationError,
    model_validator,
)

from . import limits
from .errors import Failure, InvalidInput
from .formats.items import MessageFormat
from .records import (
    SEQ_STEP,
    UNTITLED,
    BlockKind,
    CompactionSize,
    CompactionStatus,
    InputKind,
    MessageStatus,
    RecallScope,
    WindowMode,
    WindowSize,
)
from .values import sanitize_json


def _convert_to_utc(timestamp: datetime) -> datetime:
    try:
        return timestamp.astimezone(UTC)
    except OverflowError:
        raise ValueError(
            f"the time {timestamp.isoformat()} is outside the years 1 to 9999 when converted to UTC"
        ) from None


VERSION = 3
_MAX_SEQ = (limits.CONVERSATION_MESSAGES + 1) * SEQ_STEP - 1
Time = Annotated[AwareDatetime, AfterValidator(_convert_to_utc)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Number = Annotated[int, Field(gt=0, lt=2**31)]
Seq = Annotated[int, Field(ge=SEQ_STEP, le=_MAX_SEQ)]
# A message's seq or a block's number, or 0 for none.
SeqOrNumber = Annotated[int, Field(ge=0, le=_MAX_SEQ)]


class AutoCompaction(BaseModel):
    threshold: float
    size: CompactionSize
    keep_recent: Count


class Settings(BaseModel):
    title: str | None = None
    owner: str | None = None
    external_id: str | None = None
    system_prompt: str | None = None
    model: str | None = None
    window_size: WindowSize | None = None
    window_mode: WindowMode | None = None
    token_budget: Count | None = None
    reserved_tokens: Count | None = None
    recall_tokens: Count | None = None
    recall_scope: RecallScope | None = None
    auto_compaction: AutoCompaction | None = None
    metadata: Any = None


class Usage(BaseModel):
    input_tokens: Count
    output_tokens: Count
    cost: Annotated[float, Field(allow_inf_nan=False)] | None = None


class Message(BaseModel):
    seq: Seq
    # The message in `format`, including its `created_at` and `metadata`.
    message: dict[str, Any]
    format: MessageFormat = MessageFormat.CHAT
    continues: bool = False
    status: Literal[MessageStatus.COMMITTED, MessageStatus.FAILED] = MessageStatus.COMMITTED
    pinned: bool = False
    summary_of: Count = 0
    folded_by: Count = 0
    branch: Count = 0
    # Set only on inactive branches. On the active branch, the import links results to calls again.
    exchange: SeqOrNumber = 0
    usage: Usage | None = None
    error: Failure | None = None
    finish_reason: str | None = None
    # For a failed reply, the seq of the reply that a retry will replace.
    replaces: Seq | None = None
    # The model and tools of the call that wrote a reply. Versions 1 and 2 lack these fields.
    model: str | None = None
    tools_digest: str | None = None


class Branch(BaseModel):
    number: Number
    after_seq: SeqOrNumber
    created_at: Time


class Block(BaseModel):
    number: Number
    position: Count
    kind: BlockKind
    title: str
    content: str
    source: str | None = None
    enabled: bool = True
    edited: bool = False
    summary_of: Count = 0
    folded_by: Count = 0
    created_at: Time


class Detail(BaseModel):
    text: str
    seq: SeqOrNumber | None
    speaker: str | None = None
    quote: str | None = None


class Fidelity(BaseModel):
    total: Count
    kept: Count
    missing: list[Detail]
    unsupported: list[Detail]
    omitted: list[Detail] = []
    omitted_count: Count = 0


class Compaction(BaseModel):
    number: Number
    run: Number
    status: CompactionStatus
    size: CompactionSize
    model: str
    max_tokens: Number | None = None
    instructions: str | None = None
    keep_recent: Count = 0
    automatic: bool = False
    auto_confirm: bool = False
    chosen_blocks: list[Number] | None = None
    skipped_blocks: list[Number] = []
    # The compaction's inputs. An applied compaction lists only pins, because `folded_by` identifies
    # its other inputs.
    readings: dict[InputKind, list[SeqOrNumber]] = {}
    # Version 1 has this field instead of `readings`.
    sources: list[Annotated[int, Field(gt=-(2**31), le=_MAX_SEQ)]] = []
    source_count: Count
    tokens_before: Count
    prompt_tokens_before: Count
    prompt_tokens_after: Count | None = None
    stale: bool = False
    edited: bool = False
    warnings: list[str] = []
    summary: str | None = None
    # The offsets of the parts of `summary` that a person wrote. Versions 1 and 2 lack them.
    manual_spans: list[tuple[Count, Count]] | None = None
    # The report cannot be recomputed, because the source messages may have changed.
    fidelity: Fidelity | None = None
    usage: Usage | None = None
    error: Failure | None = None
    processing_ms: Count | None = None
    created_at: Time
    applied_at: Time | None = None
    ended_at: Time | None = None


class Archive(BaseModel):
    format: Literal["threadfold"]
    version: Literal[1, 2, 3]
    settings: Settings
    created_at: Time
    updated_at: Time
    # These counters prevent the reuse of a deleted record's seq or number.
    last_seq: Annotated[SeqOrNumber, Field(multiple_of=SEQ_STEP)] = 0
    last_number: Count = 0
    rewritten_seq: SeqOrNumber = 0
    auto_held: bool = False
    # Whether a caller set the title. Version 1 lacks this field.
    titled: bool | None = None
    # The settings that a caller chose. For versions 1 and 2, they are inferred from the values.
    explicit_settings: list[Literal["auto_compaction", "window_size"]] | None = None
    messages: list[Message] = []
    branches: list[Branch] = []
    blocks: list[Block] = []
    compactions: list[Compaction] = []

    @property
    def numbers(self) -> list[int]:
        compaction_numbers = [
            number for record in self.compactions for number in (record.number, record.run)
        ]
        return compaction_numbers + [record.number for record in (*self.branches, *self.blocks)]

    @model_validator(mode="after")
    def _upgrade_version_1(self) -> Self:
        """Convert a version 1 export to the current version.

        Version 1 negates block and attempt numbers, and stores pins as seq - 1.
        """
        if self.titled is None:
            self.titled = self.settings.title != UNTITLED
        attempt_numbers = {compaction.run for compaction in self.compactions}
        for compaction in self.compactions:
            for item in compaction.sources:
                if item < 0:
                    kind, number = (
                        InputKind.ATTEMPT if -item in attempt_numbers else InputKind.BLOCK,
                        -item,
                    )
                elif (item + 1) % SEQ_STEP == 0:
                    kind, number = InputKind.PIN, item + 1
                else:
                    kind, number = InputKind.MESSAGE, item
                compaction.readings.setdefault(kind, []).append(number)
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        seqs = [message.seq for message in self.messages]
        _check_condition(
            seqs == sorted(set(seqs)), "`messages` are out of order, or two have the same `seq`"
        )
        _check_condition(
            len(set(self.numbers)) == len(self.numbers),
            "two blocks, branches or compactions have the same `number`",
        )
        for compaction in self.compactions:
            offsets = [offset for span in compaction.manual_spans or () for offset in span]
            offsets.append(len(compaction.summary or ""))
            _check_condition(
                offsets == sorted(offsets), "`manual_spans` are out of order or out of range"
            )
        statuses = {compaction.status for compaction in self.compactions}
        _check_condition(
            CompactionStatus.RUNNING not in statuses, "a compaction has the `status` RUNNING"
        )
        for records, are_blocks in ((self.messages, False), (self.blocks, True)):
            applied = sorted(
                candidate.number
                for candidate in self.compactions
                if candidate.status == CompactionStatus.APPLIED
                and are_blocks == (candidate.chosen_blocks is not None)
            )
            summaries = sorted(record.summary_of for record in records if record.summary_of)
            folded_by_numbers = sorted({record.folded_by for record in records if record.folded_by})
            _check_condition(
                applied == summaries == folded_by_numbers,
                "the `summary_of` and `folded_by` values disagree with its applied compactions",
            )
        for message in self.messages:
            _check_condition(
                bool(message.seq % SEQ_STEP) == bool(message.summary_of),
                f"`seq` {message.seq} must be a multiple of {SEQ_STEP} unless it is a summary's",
            )
        # Each message summary folds the previous summary, so only the last is active.
        chain = [message for message in self.messages if message.summary_of]
        successors = [summary.summary_of for summary in chain[1:]] + [0][: len(chain)]
        _check_condition(
            [summary.folded_by for summary in chain] == successors,
            "each summary's `folded_by` must be the compaction of the next summary",
        )
        for block in self.blocks:
            is_static = block.kind in (BlockKind.TEXT, BlockKind.DOCUMENT)
            _check_condition(
                is_static == (block.source is None),
                "`source` must be set for a live block, and null for any other `kind`",
            )
            _check_condition(
                is_static or not (block.folded_by or block.summary_of),
                f"live block {block.number} has `folded_by` or `summary_of`",
            )
        return self

    @model_validator(mode="after")
    def _check_branches(self) -> Self:
        inactive = [message for message in self.messages if message.branch]
        first_seqs = {message.branch: message.seq for message in reversed(inactive)}
        _check_condition(
            first_seqs.keys() == {record.number for record in self.branches},
            "`branches` does not match the `branch` values of `messages`",
        )
        _check_condition(
            not any(record.folded_by or record.summary_of for record in inactive),
            "a message on an inactive branch has `folded_by` or `summary_of`",
        )
        branches_by_seq = {0: 0} | {
            record.seq: record.branch for record in self.messages if not record.summary_of
        }
        for branch in self.branches:
            has_parent = (
                branch.after_seq in branches_by_seq and branch.after_seq < first_seqs[branch.number]
            )
            _check_condition(
                has_parent,
                f"`after_seq` of branch {branch.number} is not the seq of an earlier message",
            )
        return self

    @model_validator(mode="after")
    def _check_block_count(self) -> Self:
        # An undo restores its source blocks regardless of the limit, but those are never live
        # blocks.
        undo_count = sum(
            compaction.status == CompactionStatus.UNDONE and compaction.chosen_blocks is not None
            for compaction in self.compactions
        )
        unfolded = [block for block in self.blocks if not block.folded_by]
        live = [block for block in unfolded if block.source is not None]
        is_within_limit = (
            len(unfolded) <= limits.BLOCKS * (1 + undo_count) and len(live) <= limits.BLOCKS
        )
        _check_condition(is_within_limit, f"it has more than {limits.BLOCKS} blocks")
        return self


def _check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def parse_archive(document: Any) -> Archive:
    try:
        return Archive.model_validate(sanitize_json(document, depth=80))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        cause = first_error["msg"].removeprefix("Value error, ")
        raise InvalidInput(
            f"The Threadfold export is invalid: {location and f'`{location}`: '}{cause}."
        ) from None
