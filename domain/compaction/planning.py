"""Creating a compaction attempt: selecting its sources and the size limits of its summary."""

from collections.abc import Sequence
from typing import NamedTuple

from ...adapters.models import Models
from ...core import limits
from ...core.errors import LimitExceeded, NothingToCompact
from ...core.prompt.accounting import count_required_tokens
from ...core.prompt.assembly import Prompt
from ...core.records import (
    EMBEDDED,
    Attempt,
    Compaction,
    CompactionSize,
    CompactionState,
    CompactionStatus,
    Conversation,
    InputKind,
    Message,
)
from ...core.summaries import sizing
from ...core.values import get_timestamp, to_json
from ...persistence import blocks, compaction_inputs, compactions, conversations, messages
from ...persistence.sql import MAX_INTEGER, Transaction
from .. import context, lifecycle, prompts
from ..optimistic import Precomputed, reuse_or_compute
from . import preview
from .recent import select_recent

# Recall has the lowest priority in the budget, so it does not limit a summary's size.
_WITHOUT_RECALL = prompts.SettingOverrides(recall_tokens=0)


class CompactionRequest(NamedTuple):
    size: str = CompactionSize.MEDIUM
    max_tokens: int | None = None
    instructions: str | None = None
    model: str | None = None
    keep_recent: int = 0
    auto_confirm: bool = False
    automatic: bool = False


class AttemptOverrides(NamedTuple):
    """The settings of a new attempt. None keeps the value of the previous attempt."""

    size: str | None = None
    max_tokens: int | None = None
    instructions: str | None = None
    model: str | None = None
    keep_recent: int | None = None


def build_baseline(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    precomputed: Precomputed[Prompt] | None = None,
) -> Precomputed[Prompt]:
    """Return the baseline: the prompt before compaction, from which the size limits derive."""
    return reuse_or_compute(
        precomputed,
        conversation,
        lambda: context.build_context(tx, models, conversation, _WITHOUT_RECALL),
    )


def create_compaction(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    request: CompactionRequest,
    block_numbers: list[int] | None = None,
    baseline: Precomputed[Prompt] | None = None,
) -> Compaction:
    """Store a RUNNING compaction of `block_numbers`, or of the messages if that is None."""
    conversation, number = conversations.allocate_number(tx, conversation)
    conversation, attempt = _build_attempt(tx, models, conversation, number, request)
    state = CompactionState(
        *(conversation.key, number, CompactionStatus.RUNNING, attempt.number, attempt.started_at),
        automatic=request.automatic,
        auto_confirm=request.auto_confirm,
        chosen_blocks=None if block_numbers is None else to_json(block_numbers),
    )
    compaction = Compaction(state, attempt)
    compactions.insert_compaction(tx, compaction)
    baseline = build_baseline(tx, models, conversation, baseline)
    return _plan_attempt(tx, conversation, compaction, baseline.value)


def add_attempt(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    compaction: Compaction,
    overrides: AttemptOverrides,
    baseline: Precomputed[Prompt],
) -> Compaction:
    """Regenerate `compaction` with the settings of its previous attempt and `overrides`."""
    lifecycle.check_transition(compaction, lifecycle.Transition.REGENERATE)
    previous = compaction.attempt
    request = CompactionRequest(
        previous.size,
        # `max_tokens` takes precedence over `size`, so a new `size` clears the previous value.
        None if overrides.size else previous.max_tokens,
        previous.instructions,
        previous.model,
        previous.keep_recent,
    )._replace(**{name: value for name, value in overrides._asdict().items() if value is not None})
    conversation, attempt = _build_attempt(tx, models, conversation, compaction.number, request)
    compactions.insert_attempt(tx, attempt)
    has_preview = compaction.status == CompactionStatus.READY
    if not has_preview:
        compactions.delete_attempt(tx, conversation.key, previous.number)
    compaction = lifecycle.change_status(
        tx,
        Compaction(compaction.state, attempt),
        lifecycle.Transition.REGENERATE,
        attempt=attempt.number,
        fallback_attempt=previous.number if has_preview else None,
    )
    baseline = build_baseline(tx, models, conversation, baseline)
    return _plan_attempt(tx, conversation, compaction, baseline.value)


def _build_attempt(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    compaction_number: int,
    request: CompactionRequest,
) -> tuple[Conversation, Attempt]:
    """Validate `request`, resolve its model, and return an attempt that is not stored yet."""
    limits.check_at_least("maxTokens", request.max_tokens, 1)
    limits.check_at_least("keepRecent", request.keep_recent, 0)
    limits.check_length("instructions", request.instructions, limits.INSTRUCTION_CHARACTERS)
    limits.check_length("model", request.model, limits.NAME_CHARACTERS)
    if compactions.count_running(tx, conversation.group_name) >= limits.QUEUED_JOBS:
        raise LimitExceeded(
            f"The group has reached its limit of {limits.QUEUED_JOBS:,} running compactions. "
            "Retry after one has finished."
        )
    model = request.model
    if model is None:
        is_configured = conversation.model in models.names
        model = (conversation.model if is_configured else models.default) or EMBEDDED
    elif model != EMBEDDED:
        models.require_model(model)
    conversation, number = conversations.allocate_number(tx, conversation)
    return conversation, Attempt(
        *(conversation.key, number, compaction_number, request.size, request.max_tokens, model),
        started_at=get_timestamp(),
        instructions=(request.instructions or "").strip() or None,
        keep_recent=request.keep_recent,
    )


def _plan_attempt(
    tx: Transaction, conversation: Conversation, compaction: Compaction, baseline: Prompt
) -> Compaction:
    """Record the sources of the current attempt and the size limits of its summary."""
    previous_summary = next((m for m in baseline.inputs.always_sent if m.summary_of), None)
    is_urgent, tokens_beside_recent = False, MAX_INTEGER
    if compaction.is_block_compaction:
        compaction = _select_source_blocks(tx, compaction)
    else:
        recent = select_recent(tx, compaction, baseline)
        compaction = _select_source_messages(tx, conversation, compaction, recent.messages)
        # If the budget omits messages, or is about to, then even one message is worth folding.
        folds_messages = compaction.attempt.source_count > bool(previous_summary)
        is_urgent = folds_messages and (baseline.drops_window_messages or recent.is_truncated)
        tokens_beside_recent = max(recent.max_summary_tokens, sizing.MIN_TOKEN_LIMIT)
    attempt, token_budget = compaction.attempt, baseline.options.token_budget
    if attempt.model != EMBEDDED:
        # A model may copy text from the pins, so deleting a pin must also erase the summary.
        pin_seqs = [pin.seq for pin in messages.list_pinned(tx, [conversation.key])]
        compaction_inputs.insert_inputs(
            tx, conversation.key, attempt.number, InputKind.PIN, pin_seqs
        )

    # The attempt has no text yet, so this prompt has an empty summary.
    compacted = preview.build_compacted_prompt(tx, conversation, compaction, baseline.options)
    required_tokens = count_required_tokens(compacted)
    tag_tokens = (
        preview.count_summary_tokens("a", compaction.is_block_compaction, attempt.source_count) - 1
    )
    has_too_few_sources = attempt.source_count < sizing.MIN_SOURCE_MESSAGES
    if has_too_few_sources and not (compaction.is_block_compaction or is_urgent):
        # The compaction is still allowed if it shrinks the previous summary.
        target_tokens = min(
            attempt.max_tokens or MAX_INTEGER, (token_budget - required_tokens) // 2 + tag_tokens
        )
        if previous_summary is None or target_tokens >= previous_summary.tokens:
            raise _build_too_few_messages_error(attempt.source_count)

    source_tokens = attempt.tokens_before
    summary_budget = sizing.compute_available_tokens(token_budget, required_tokens)
    if compaction.state.automatic:
        summary_budget = sizing.compute_automatic_limit(
            baseline, compacted, source_tokens, summary_budget, is_urgent=is_urgent
        )
    summary_budget = min(summary_budget, tokens_beside_recent)
    max_summary_tokens = sizing.compute_token_limit(
        attempt.size, attempt.max_tokens, source_tokens, summary_budget, tag_tokens
    )
    compaction = compactions.update_current_attempt(
        tx,
        compaction,
        max_summary_tokens=max_summary_tokens,
        available_tokens=min(token_budget - required_tokens, source_tokens - 1 - tag_tokens),
        prompt_tokens_before=baseline.tokens,
    )
    lifecycle.publish_change(tx, conversation, compaction)
    return compaction


def _build_too_few_messages_error(source_count: int) -> NothingToCompact:
    return NothingToCompact(
        f"A compaction requires {sizing.MIN_SOURCE_MESSAGES} source messages, and there are "
        f"{source_count}, not counting pins, instructions and the latest `keepRecent` messages. "
        "Append messages, or lower `keepRecent`."
    )


def _select_source_messages(
    tx: Transaction, conversation: Conversation, compaction: Compaction, recent: Sequence[Message]
) -> Compaction:
    kept_exchanges = {message.exchange for message in recent if message.exchange}
    last = messages.find_last_dialogue_message(tx, conversation.key)
    if last and last.exchange and messages.has_open_calls(tx, conversation.key, last.exchange):
        kept_exchanges.add(last.exchange)
    end_seq = min(
        recent[-1].seq if recent else MAX_INTEGER,
        preview.find_regenerating_seq(tx, conversation) or MAX_INTEGER,
    )
    attempt = compaction.attempt
    compaction_inputs.record_source_messages(tx, attempt, end_seq, sorted(kept_exchanges))
    totals = compaction_inputs.sum_source_messages(tx, attempt)
    if not totals.message_count:
        raise _build_too_few_messages_error(0)
    return compactions.update_current_attempt(
        tx,
        compaction,
        source_count=totals.message_count,
        tokens_before=totals.tokens,
        position=totals.last_seq + 1,
    )


def _select_source_blocks(tx: Transaction, compaction: Compaction) -> Compaction:
    requested = blocks.list_by_numbers(tx, compaction.conversation_key, compaction.chosen_blocks)
    sources = [b for b in requested if b.compactable and b.enabled and not b.folded_by]
    if len(sources) < sizing.MIN_SOURCE_BLOCKS:
        raise NothingToCompact(
            f"`blockIds` has {len(sources)} enabled, unfolded TEXT or DOCUMENT blocks; at least "
            f"{sizing.MIN_SOURCE_BLOCKS} are required. Live blocks are never compacted."
        )
    compaction_inputs.insert_inputs(
        tx,
        compaction.conversation_key,
        compaction.attempt.number,
        InputKind.BLOCK,
        [block.number for block in sources],
    )
    return compactions.update_current_attempt(
        tx,
        compaction,
        source_count=len(sources),
        tokens_before=sum(block.tokens for block in sources),
        position=sources[-1].position,
        skipped_blocks=to_json([block.number for block in requested if block not in sources]),
    )
