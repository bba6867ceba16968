"""Building a prompt from only the required rows, without reading the whole conversation."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..adapters.models import Models
from ..core import limits
from ..core.client_history import ClientHistory, apply_client_history
from ..core.prompt import budget
from ..core.prompt.assembly import Prompt, PromptOptions, assemble_prompt, list_required_full_bodies
from ..core.prompt.entries import ShortMessage
from ..core.prompt.families import get_model_family
from ..core.prompt.fitting import PromptFitter
from ..core.prompt.window import PromptInputs, compute_window_length, is_answer
from ..core.records import Block, Conversation, Message, WindowSize
from ..persistence import blocks, messages, window_cache
from ..persistence.sql import MAX_INTEGER, Transaction
from . import searching

SMALL_ROW_CHARACTERS = 50_000
_BATCH_SIZE = 200
_LARGE_ROW_BATCH_SIZE = 25


class SettingOverrides(NamedTuple):
    window_size: str | None = None
    token_budget: int | None = None
    reserved_tokens: int | None = None
    recall_tokens: int | None = None
    recall_query: str | None = None


class PromptOverrides(NamedTuple):
    """Unsaved changes to a conversation, which the prompt must reflect."""

    # Replaces the list of committed, unfolded messages. Oldest first.
    active: Sequence[Message] | None = None
    blocks: Sequence[Block] | None = None
    # The last answer and its reasoning, which are excluded because the answer is regenerated.
    removed: Sequence[Message] = ()
    # Unsaved messages that follow all stored messages.
    added: Sequence[Message] = ()
    # A chat client's messages, which replace the stored copies of the replies that it received.
    client_history: ClientHistory | None = None

    def adjust_totals(self, conversation: Conversation) -> Conversation:
        if self.added or self.removed:
            added_tokens = sum(message.tokens for message in self.added)
            removed_tokens = sum(message.tokens for message in self.removed)
            return conversation._replace(
                active_count=conversation.active_count + len(self.added) - len(self.removed),
                active_tokens=conversation.active_tokens + added_tokens - removed_tokens,
            )
        if self.active is not None:
            conversation = conversation._replace(
                active_count=len(self.active),
                active_tokens=sum(message.tokens for message in self.active),
            )
        elif self.blocks is None:
            return conversation
        return conversation._replace(rewritten_seq=conversation.last_seq)


def resolve_options(
    models: Models, conversation: Conversation, overrides: SettingOverrides = SettingOverrides()
) -> PromptOptions:
    token_budget = (
        overrides.token_budget
        or conversation.token_budget
        or models.get_token_budget(conversation.model)
    )
    reserved_tokens, recall_tokens = overrides.reserved_tokens, overrides.recall_tokens
    reserved_tokens = conversation.reserved_tokens if reserved_tokens is None else reserved_tokens
    return PromptOptions(
        overrides.window_size or conversation.window_size,
        limits.compute_usable_budget(token_budget, reserved_tokens),
        conversation.recall_tokens if recall_tokens is None else recall_tokens,
        overrides.recall_query,
        models.get_input_price(conversation.model),
        get_model_family(conversation.model or models.default),
        reserved_tokens,
    )


def is_in_window(tx: Transaction, conversation: Conversation, message: Message) -> bool:
    """Return whether the window of `conversation` contains `message`, ignoring the budget."""
    if message.folded_by:
        return False
    if conversation.window_size == WindowSize.FULL:
        return True
    length = compute_window_length(
        conversation.window_size, conversation.window_mode, conversation.active_count
    )
    return message.seq >= messages.list_latest_active(tx, conversation.key, length)[-1].seq


def build_prompt(
    tx: Transaction,
    conversation: Conversation,
    options: PromptOptions,
    overrides: PromptOverrides = PromptOverrides(),
) -> Prompt:
    """Read the inputs, select the units that fit, load their bodies, and assemble the prompt."""
    inputs = _read_inputs(tx, conversation, options, overrides)
    unsaved_bodies = {message.seq: message.body for message in overrides.added}
    read_full_bodies = partial(_read_full_bodies, tx, conversation.key, unsaved_bodies)
    if history := overrides.client_history:
        inputs, client_bodies = apply_client_history(inputs, history, read_full_bodies)
        unsaved_bodies.update(client_bodies)
    fitter = PromptFitter(inputs, options)
    while True:
        if options.recall_tokens:
            selection = _select_with_recall(tx, conversation, options, overrides, fitter)
        else:
            selection = fitter.select_units()
        seqs = list_required_full_bodies(selection)
        full_bodies = read_full_bodies(seqs) if seqs else {}
        prompt = assemble_prompt(
            fitter.inputs, options, fitter.leading_entries, selection, full_bodies
        )
        if not fitter.reserve_normalization_tokens(prompt):
            return prompt


def _read_full_bodies(
    tx: Transaction, conversation_key: int, unsaved_bodies: Mapping[int, str], seqs: list[int]
) -> dict[int, str]:
    stored_bodies = messages.read_bodies(tx, conversation_key, seqs)
    return stored_bodies | {seq: unsaved_bodies[seq] for seq in seqs if seq in unsaved_bodies}


def _select_with_recall(
    tx: Transaction,
    conversation: Conversation,
    options: PromptOptions,
    overrides: PromptOverrides,
    fitter: PromptFitter,
) -> budget.Selection:
    """Recall passages of the messages that are not sent, and select the units that still fit."""
    if (max_tokens := fitter.compute_recall_budget()) <= 0:
        return fitter.select_with_recall(None, max_tokens)
    task = fitter.inputs.latest_task or messages.find_user_message_before(
        tx, conversation.key, MAX_INTEGER
    )
    query = options.recall_query or (task.content if task else "")
    replaced_numbers = {message.number for message in overrides.removed}

    # A window that fits is reduced only if the search finds a passage outside it.
    if (selection := fitter.select_units()).is_window_truncated:
        selection = fitter.select_units(max_tokens)
    sent_numbers = selection.message_numbers
    recall = searching.recall_passages(
        tx, conversation, query, sent_numbers | replaced_numbers, max_tokens
    )
    selection = fitter.select_with_recall(recall, max_tokens)
    if recall and not sent_numbers <= selection.message_numbers:
        # The recalled text displaced messages of the window, so the search must include them.
        excluded_numbers = fitter.select_units(max_tokens).message_numbers | replaced_numbers
        recall = searching.recall_passages(tx, conversation, query, excluded_numbers, max_tokens)
        selection = fitter.select_with_recall(recall, max_tokens)
    return selection


def _read_inputs(
    tx: Transaction, stored: Conversation, options: PromptOptions, overrides: PromptOverrides
) -> PromptInputs:
    conversation, active = overrides.adjust_totals(stored), overrides.active
    removed_seqs = {message.seq for message in overrides.removed}
    end_seq = min(removed_seqs, default=MAX_INTEGER)
    length = compute_window_length(
        options.window_size, conversation.window_mode, conversation.active_count
    )
    cached = window_cache.load_window(tx, stored)
    reader = _DependencyReader(tx, stored.key, active)
    always_sent = [row for row in cached.always_sent if row.seq not in removed_seqs]
    if active is None:
        stored_length = max(0, length - len(overrides.added))
        window, is_truncated = _read_window(
            tx, stored, cached.rows, stored_length, end_seq, options.token_budget
        )
        # The short window that auto-compaction reads must not evict the usual window.
        if end_seq == MAX_INTEGER and len(window) > len(cached.rows) // 2:
            cached = window_cache.cache_rows(tx, stored.key, cached, window)
        if overrides.added:
            window = [*window, *map(ShortMessage.from_message, overrides.added)]
    else:
        window = list(map(ShortMessage.from_message, active[len(active) - length :]))
        is_truncated = False
        always_sent = [reader.apply_folding(row) for row in always_sent if not row.summary_of]
        always_sent += [ShortMessage.from_message(row) for row in active if row.summary_of]
    if (enabled_blocks := overrides.blocks) is None:
        enabled_blocks = blocks.list_enabled(tx, stored.key) if conversation.block_count else ()
    latest_task = reader.find_latest_task(window, end_seq)
    # The first seq of each exchange that is only partly in the window.
    if exchange_seqs := {row.exchange for row in window if row.exchange}:
        exchange_seqs.difference_update([row.seq for row in window])
    return PromptInputs(
        conversation,
        enabled_blocks,
        window,
        always_sent,
        ([latest_task] if latest_task else [])
        + reader.list_partial_turn_tasks(window, exchange_seqs, cached),
        reader.list_exchange_members(exchange_seqs) if exchange_seqs else (),
        latest_task,
        is_truncated,
    )


def _read_window(
    tx: Transaction,
    conversation: Conversation,
    cached_rows: list[ShortMessage],
    length: int,
    end_seq: int,
    token_budget: int,
) -> tuple[list[ShortMessage], bool]:
    """Return the window, oldest first, and whether reading stopped at `token_budget`."""
    # Large rows are read in small batches, because a few of them may exhaust the budget.
    has_large_rows = conversation.max_row_length > SMALL_ROW_CHARACTERS
    batch_size = _LARGE_ROW_BATCH_SIZE if has_large_rows else _BATCH_SIZE
    cached_rows = cached_rows if end_seq == MAX_INTEGER else []
    all_fit = conversation.active_tokens <= token_budget
    # Batches are needed only to stop at `token_budget`.
    window = cached_rows[max(len(cached_rows) - length, 0) :] if all_fit else []
    is_truncated = False
    while (row_count := min(length - len(window), batch_size)) > 0 and not is_truncated:
        if (cache_end := len(cached_rows) - len(window)) >= row_count:
            batch = cached_rows[cache_end - row_count : cache_end]
        else:
            before_seq = window[0].seq if window else end_seq
            batch = messages.list_latest_active(tx, conversation.key, row_count, before_seq)[::-1]
        window = batch + window
        if len(window) == length or len(batch) < row_count:
            break
        token_budget -= 0 if all_fit else budget.count_min_tokens(batch)
        is_truncated = token_budget < 0 and any(message.in_dialogue for message in window)
    return window, is_truncated


class _DependencyReader:
    """Reads the messages that precede a window and must be sent with it."""

    def __init__(
        self, tx: Transaction, conversation_key: int, active: Sequence[Message] | None
    ) -> None:
        self._tx, self._conversation_key = tx, conversation_key
        self._active_seqs = None if active is None else {message.seq for message in active}

    def apply_folding(self, message: ShortMessage) -> ShortMessage:
        """Return `message`, marked as folded if `PromptOverrides.active` excludes it."""
        if self._active_seqs is None or message.folded_by or message.seq in self._active_seqs:
            return message
        return message._replace(folded_by=-1)

    def find_latest_task(self, window: Sequence[ShortMessage], end_seq: int) -> ShortMessage | None:
        """Return the latest user message, unless it is both folded and answered."""
        # If a summary is found first, it may have folded a later user message.
        task = next((row for row in reversed(window) if row.starts_turn or row.summary_of), None)
        if task is None or task.summary_of:
            task = self._find_user_message(end_seq)
        if task and task.folded_by and not task.pinned:
            last = messages.find_last_dialogue_message(self._tx, self._conversation_key, end_seq)
            return None if last and is_answer(last) else task
        return task

    def list_partial_turn_tasks(
        self, window: Sequence[Message], exchange_seqs: set[int], cached: window_cache.CachedWindow
    ) -> list[ShortMessage]:
        """Return the user message of each turn that is only partly in `window`."""
        if not (first := next((row for row in window if row.in_dialogue), None)):
            return []
        # A late result adds its call, which belongs to an earlier turn.
        start_seqs = {seq for seq in exchange_seqs if seq < first.seq}
        if not first.starts_turn:
            start_seqs.add(first.seq)
        tasks, task_seq = [], MAX_INTEGER
        for start_seq in sorted(start_seqs, reverse=True):
            if start_seq < task_seq:
                if cached.task and start_seq == cached.rows[0].seq:
                    task = self.apply_folding(cached.task)
                else:
                    task = self._find_user_message(start_seq)
                task_seq = task.seq if task else 0
                tasks += [task] if task and not task.folded_by else []
        return tasks

    def list_exchange_members(self, head_seqs: set[int]) -> list[ShortMessage]:
        members = messages.list_exchange_members(
            self._tx, self._conversation_key, sorted(head_seqs)
        )
        return [self.apply_folding(ShortMessage.from_message(member)) for member in members]

    def _find_user_message(self, before_seq: int) -> ShortMessage | None:
        message = messages.find_user_message_before(self._tx, self._conversation_key, before_seq)
        return message and self.apply_folding(message)
