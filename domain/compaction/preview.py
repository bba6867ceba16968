"""A compaction's summary before it is applied: its inputs, checks and effect on the prompt."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from ...adapters.models import Models
from ...core import limits
from ...core.formats import chat
from ...core.prompt import accounting, framing
from ...core.prompt.assembly import Prompt, PromptOptions
from ...core.records import (
    EMBEDDED,
    Actor,
    Attempt,
    Block,
    BlockKind,
    Compaction,
    CompactionStatus,
    Conversation,
    InputKind,
    Message,
)
from ...core.summaries import manual_edits
from ...core.summaries.fidelity import report as fidelity
from ...core.summaries.request import Background, Source, SourceToolCall, Span, SummaryRequest
from ...core.titles import derive_block_title
from ...core.values import get_byte_size, get_timestamp, to_datetime, to_json
from ...persistence import blocks, compaction_inputs, compactions, conversations, messages
from ...persistence.sql import Transaction
from .. import access, prompts
from ..optimistic import Precomputed, reuse_or_compute

_MAX_SMALL_ATTEMPT_TOKENS = 40_000
_BLOCK_TITLE = "Compacted summary of {} blocks"
_OVERFLOW_WARNING = (
    "With this summary the prompt is over its budget, and cannot be built. Shorten it."
)


class CheckedSummary(NamedTuple):
    """A summary and its measurements. Each field is stored in the `Attempt` field of that name."""

    text: str
    tokens_after: int
    fidelity: str
    manual_spans: str
    warnings: str
    usage: str | None

    def apply_to(self, compaction: Compaction) -> Compaction:
        """Return a copy of `compaction` that has this summary, without storing it."""
        return Compaction(compaction.state, compaction.attempt._replace(**self._asdict()))


class PromptEffect(NamedTuple):
    """The size of the next prompt without and with a summary."""

    tokens_before: int
    tokens_after: int
    # With the summary, the unfolded tokens still reach the auto-compaction threshold.
    reaches_threshold: bool


def is_small(attempt: Attempt) -> bool:
    """Return whether summarising and checking `attempt` is faster than starting a subprocess."""
    return attempt.tokens_before <= _MAX_SMALL_ATTEMPT_TOKENS


def list_source_blocks(tx: Transaction, compaction: Compaction) -> list[Block]:
    if not compaction.is_block_compaction:
        return []
    return blocks.list_by_numbers(
        tx,
        compaction.conversation_key,
        compaction_inputs.list_input_numbers(tx, compaction.attempt, InputKind.BLOCK),
    )


def find_regenerating_seq(tx: Transaction, conversation: Conversation) -> int | None:
    """Return the seq of the reply that is being regenerated, which must not be folded."""
    seq = conversation.reply_seq
    reply = messages.get_message(tx, conversation.key, seq) if seq else None
    return reply.reply.replaces if reply else None


def _convert_to_source(message: Message) -> Source:
    body = message.chat_message
    kind = "summary" if message.summary_of else message.role
    return Source(
        message.seq,
        kind,  # pyright: ignore[reportArgumentType]
        "summary" if message.summary_of else chat.get_speaker(body),
        chat.extract_full_text(body),
        # A timestamp of zero means that the imported file had none.
        to_datetime(message.created_at) if message.created_at else None,
        tuple(map(SourceToolCall._make, chat.extract_tool_calls(body))),
        body.get("tool_call_id") if message.role == "tool" else None,
        starts_turn=message.starts_turn,
    )


def _read_sources(tx: Transaction, compaction: Compaction) -> Iterator[tuple[Source, int]]:
    """Yield each source, with the number of the compaction that wrote it, or 0."""
    if compaction.is_block_compaction:
        for block in list_source_blocks(tx, compaction):
            yield Source(block.number, "document", block.title, block.content), block.summary_of
    else:
        for message in compaction_inputs.scan_source_messages(tx, compaction.attempt):
            yield _convert_to_source(message), message.summary_of


def find_manual_spans(tx: Transaction, compaction: Compaction, text: str) -> list[Span]:
    """Return the manually written spans of `text`, which is the summary or an edit of it."""
    summary, spans = compaction.summary or "", compaction.manual_spans
    if spans is None and compaction.attempt.edited:
        sources = [source for source, _ in _read_sources(tx, compaction)]
        is_extractive = compaction.attempt.model == EMBEDDED
        spans = manual_edits.infer_spans(summary, sources, is_extractive=is_extractive)
    if text == summary:
        return spans or []
    return manual_edits.update_spans(summary, spans or [], text)


def build_summary_request(
    tx: Transaction, conversation: Conversation, compaction: Compaction
) -> SummaryRequest:
    """Read the sources of the current attempt, and the background that a summariser receives."""
    sources: list[Source] = []
    for source, summary_of in list(_read_sources(tx, compaction)):
        if summary_of and (earlier := compactions.get_compaction(tx, conversation.key, summary_of)):
            source = replace(source, manual_spans=find_manual_spans(tx, earlier, source.text))
        sources.append(source)
    # Derived titles are excluded, because deleting their source text would not erase the summary.
    enabled_blocks = blocks.list_enabled(tx, conversation.key)
    pins = messages.list_pinned(tx, [conversation.key])
    background = Background(
        conversation.title if conversation.title_seq is None else "",
        conversation.system_prompt or "",
        [chat.extract_full_text(pin.chat_message) for pin in pins],
        [b.title for b in enabled_blocks if b.title != derive_block_title(b.content)],
    )
    attempt = compaction.attempt
    return SummaryRequest(
        sources,
        attempt.max_summary_tokens,
        attempt.instructions,
        background,
        attempt.available_tokens,
    )


def count_summary_tokens(text: str, is_block_summary: bool, source_count: int) -> int:
    """Count the tokens of `text` with its enclosing tags, which is how sources are counted."""
    if is_block_summary:
        return framing.count_block_tokens(_BLOCK_TITLE.format(source_count), text)
    return framing.count_summary_tokens(text)


def build_summary_message(compaction: Compaction) -> Message:
    text = compaction.summary or ""
    body, tokens = to_json({"role": "user", "content": text}), framing.count_summary_tokens(text)
    return Message(
        *(compaction.conversation_key, compaction.attempt.position, "user", tokens),
        created_at=get_timestamp(),
        body=body,
        size=get_byte_size(body),
        always_sent=True,
        summary_of=compaction.number,
    )


def build_summary_block(compaction: Compaction, number: int) -> Block:
    text = compaction.summary or ""
    title = _BLOCK_TITLE.format(compaction.attempt.source_count)
    return Block(
        *(compaction.conversation_key, number, compaction.attempt.position, BlockKind.TEXT),
        tokens=framing.count_block_tokens(title, text),
        created_at=get_timestamp(),
        title=title,
        content=text,
        summary_of=compaction.number,
    )


def build_compacted_prompt(
    tx: Transaction, conversation: Conversation, compaction: Compaction, options: PromptOptions
) -> Prompt:
    """Return the prompt that would result from confirming `compaction` now."""
    attempt = compaction.attempt
    if compaction.is_block_compaction:
        folded = set(compaction_inputs.list_input_numbers(tx, attempt, InputKind.BLOCK))
        kept = [b for b in blocks.list_enabled(tx, conversation.key) if b.number not in folded]
        overrides = prompts.PromptOverrides(blocks=[*kept, build_summary_block(compaction, 0)])
    else:
        kept = compaction_inputs.list_non_source_messages(tx, attempt)
        active = sorted([*kept, build_summary_message(compaction)], key=lambda row: row.seq)
        overrides = prompts.PromptOverrides(active=active)
    return prompts.build_prompt(tx, conversation, options, overrides)


def measure_effect(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    compaction: Compaction,
    precomputed: Precomputed[PromptEffect] | None = None,
) -> Precomputed[PromptEffect]:
    """Return the effect of confirming `compaction`, reusing `precomputed` if it is still valid."""

    def compare_prompts() -> PromptEffect:
        options = prompts.resolve_options(models, conversation)
        compacted = build_compacted_prompt(tx, conversation, compaction, options)
        current = prompts.build_prompt(tx, conversation, options)
        return PromptEffect(current.tokens, compacted.tokens, accounting.should_compact(compacted))

    return reuse_or_compute(
        precomputed, conversation, compare_prompts, compaction.attempt.number, compaction.summary
    )


def precompute_effect(
    tx: Transaction, models: Models, actor: Actor, compaction_id: str
) -> Precomputed[PromptEffect] | None:
    conversation, compaction = access.require_compaction(tx, actor, compaction_id)
    if not is_confirmable(compaction):
        return None
    return measure_effect(tx, models, conversation, compaction)


def is_confirmable(compaction: Compaction) -> bool:
    return compaction.status == CompactionStatus.READY and not compaction.attempt.stale


def get_prompt_sizes(
    tx: Transaction, models: Models, compaction: Compaction
) -> tuple[int, int | None]:
    """Return the prompt's tokens without and with the summary.

    The sizes are measured for a confirmable preview. Otherwise the recorded values are returned.
    """
    attempt = compaction.attempt
    conversation = conversations.get_conversation(tx, compaction.conversation_key)
    current = conversation and compactions.get_compaction(tx, conversation.key, compaction.number)
    if conversation and current and current.attempt.number == attempt.number:
        if is_confirmable(current):
            effect = measure_effect(tx, models, conversation, current).value
            return effect.tokens_before, effect.tokens_after
        attempt = current.attempt
    return attempt.prompt_tokens_before, attempt.prompt_tokens_after


def check_summary(
    compaction: Compaction, request: SummaryRequest, text: str, manual_spans: Sequence[Span]
) -> CheckedSummary:
    """Count the tokens of `text` and check its fidelity. Keep the attempt's warnings and usage."""
    attempt = compaction.attempt
    return CheckedSummary(
        text,
        count_summary_tokens(text, compaction.is_block_compaction, attempt.source_count),
        to_json(asdict(fidelity.check_fidelity(request, text))),
        to_json(manual_spans),
        attempt.warnings,
        attempt.usage,
    )


def update_overflow_warning(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    compaction: Compaction,
    summary: CheckedSummary,
) -> CheckedSummary:
    """Add or remove the overflow warning of an edited `summary`, whose size is not limited."""
    warnings = [text for text in json.loads(summary.warnings) if text != _OVERFLOW_WARNING]
    options = prompts.resolve_options(models, conversation)
    if not build_compacted_prompt(tx, conversation, summary.apply_to(compaction), options).fits:
        warnings.append(_OVERFLOW_WARNING)
    return summary._replace(warnings=to_json(warnings))


def check_edited_text(parameter: str, text: str, previous_text: str) -> None:
    limits.check_not_blank(parameter, text)
    limits.check_edit_length(parameter, text, previous_text)
