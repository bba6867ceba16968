"""Fitting units to the limits, by truncating tool results and dropping old media and messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .. import limits
from ..records import Message
from ..values import get_byte_size
from .entries import PromptEntry, Unit
from .recall import RecallResult
from .window import is_answer

# Reserved for recall, and for the fields that the request format and the application add.
_RESERVED_BYTES = 200_000
# An old tool result keeps more than its short form only if the gain is this fraction of the budget.
_MIN_PARTIAL_RESULT_FRACTION = 0.25
# Above this size, a truncated result shrinks in steps, so that it is stable for several turns.
_STEPPED_TRUNCATION_TOKENS = 2000


@dataclass(slots=True)
class Selection:
    """The units and the recalled text that a prompt will contain."""

    units: list[Unit]
    # The oldest messages of the window were dropped.
    is_window_truncated: bool
    is_media_removed: bool = False
    # The required units alone exceed `PROMPT_BYTES` or `PROMPT_IMAGES`.
    exceeds_request_limits: bool = False
    recall: RecallResult | None = None
    # The budget left fewer than `recallTokens` for recall.
    is_recall_reduced: bool = False
    # The entries of `units`, in order.
    entries: list[PromptEntry] = field(init=False)
    # The entries whose message has images or a short form. Most prompts have none.
    large_entries: list[PromptEntry] = field(init=False)

    def __post_init__(self) -> None:
        self.entries = entries = []
        for unit in self.units:
            entries += unit.entries
        self.large_entries = [
            entry for entry in entries if entry.has_short_form or entry.image_count
        ]

    @property
    def unit_tokens(self) -> int:
        return sum([entry.tokens for entry in self.entries])

    @property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries if entry.message]

    @property
    def message_numbers(self) -> set[int]:
        return {message.number for message in self.messages if not message.summary_of}


def count_min_tokens(rows: Sequence[Message]) -> int:
    """Return a lower bound on the tokens of `rows` in a prompt that keeps their images."""
    reducible = [
        row for row in rows if row.short_body and (row.clippable or row.has_signed_thinking)
    ]
    saved_tokens = sum([max(row.tokens - row.short_tokens, 0) for row in reducible])
    return sum([row.tokens for row in rows]) - saved_tokens


def fit_request_limits(selection: Selection, leading_entries: list[PromptEntry]) -> Selection:
    """Apply the byte and image limits. Old media is removed first, and then old messages."""
    units = selection.units
    leading_bytes = sum([get_byte_size(entry.body) for entry in leading_entries])
    available_bytes = limits.PROMPT_BYTES - _RESERVED_BYTES - leading_bytes
    image_count = sum([entry.image_count for entry in selection.large_entries])
    byte_size = sum([entry.byte_size for entry in selection.entries])
    if image_count <= limits.PROMPT_IMAGES and byte_size <= available_bytes:
        return selection

    kept = _drop_oldest_units(units, list(map(_compute_min_bytes, units)), available_bytes)
    entries = [(entry, _can_shorten(unit, entry)) for unit in kept for entry in unit.entries]
    available_bytes -= sum(map(_compute_min_bytes, kept))
    image_count = sum(entry.image_count for entry, can_shorten in entries if not can_shorten)
    exceeds_limits = available_bytes < 0 or image_count > limits.PROMPT_IMAGES
    is_media_removed = False
    for entry, can_shorten in reversed(entries):
        if can_shorten and (row := entry.message):
            available_bytes -= row.size - get_byte_size(row.short_body or "")
            image_count += row.images
            if available_bytes < 0 or image_count > limits.PROMPT_IMAGES:
                entry.use_short_form()
                is_media_removed = is_media_removed or bool(row.images) or row.role == "user"
    is_truncated = selection.is_window_truncated or len(kept) < len(units)
    return Selection(kept, is_truncated, is_media_removed, exceeds_limits)


def _can_shorten(unit: Unit, entry: PromptEntry) -> bool:
    row = entry.message
    return bool(
        row and (row.clippable or (row.short_body and row.from_user and not unit.is_required))
    )


def _compute_min_bytes(unit: Unit) -> int:
    return sum(
        get_byte_size(row.short_body or "") if _can_shorten(unit, entry) else row.size
        for entry in unit.entries
        if (row := entry.message)
    )


def compute_min_unit_tokens(
    units: list[Unit], available_tokens: int, token_budget: int
) -> list[int]:
    """Return the minimum token count of each unit when included in the prompt.

    An unanswered latest exchange keeps up to half of `token_budget`.
    """
    sizes = [unit.min_tokens if unit.head.exchange else unit.entries[0].tokens for unit in units]
    if (latest := _find_unanswered_exchange(units)) is not None:
        required_tokens = sum(
            sizes[index] for index, unit in enumerate(units) if unit.is_required and index != latest
        )
        max_tokens = min(token_budget // 2, available_tokens - required_tokens)
        sizes[latest] = max(sizes[latest], min(units[latest].tokens, max_tokens))
    return sizes


def fit_token_budget(selection: Selection, available_tokens: int, token_budget: int) -> Selection:
    """Return the units that fit `available_tokens`, with the target size of each tool result.

    `selection` is not modified, so it can be fitted again to another size.
    """
    if selection.unit_tokens <= available_tokens:
        return selection
    units = selection.units
    latest, sizes = (
        _find_unanswered_exchange(units),
        compute_min_unit_tokens(units, available_tokens, token_budget),
    )
    kept = [
        unit.copy() if unit.head.exchange else unit
        for unit in _drop_oldest_units(units, sizes, available_tokens)
    ]
    is_truncated = selection.is_window_truncated or len(kept) < len(units)
    selection = replace(selection, units=kept, is_window_truncated=is_truncated)
    latest_seq = 0 if latest is None else units[latest].head.seq
    old_results: list[PromptEntry] = []
    latest_results: list[PromptEntry] = []
    for unit in kept:
        for entry in unit.entries:
            if entry.min_tokens < entry.tokens:
                (latest_results if unit.head.seq == latest_seq else old_results).append(entry)
    excess_tokens = _truncate_oldest_results(
        old_results,
        selection.unit_tokens - available_tokens,
        int(token_budget * _MIN_PARTIAL_RESULT_FRACTION),
    )
    _truncate_results_evenly(latest_results, excess_tokens)
    return selection


def _find_unanswered_exchange(units: list[Unit]) -> int | None:
    """Return the index of the latest exchange, unless an assistant's answer ends or follows it."""
    for index in reversed(range(len(units))):
        if units[index].head.role == "assistant":
            return None if is_answer(units[index].messages[-1]) else index
    return None


def _truncate_oldest_results(results: list[PromptEntry], excess_tokens: int, min_gain: int) -> int:
    """Truncate `results` in order, and return the remainder of `excess_tokens`.

    The short form is preferred because it is identical in every prompt. A result keeps more only
    if it gains at least `min_gain` tokens.
    """
    for entry in results:
        if excess_tokens <= 0:
            break
        full_tokens = entry.tokens
        entry.use_short_form()
        if (max_tokens := full_tokens - excess_tokens) - entry.tokens >= min_gain:
            step = min_gain // 2 + 1 if max_tokens > _STEPPED_TRUNCATION_TOKENS else 1
            entry.tokens = max(max_tokens - max_tokens % step, entry.tokens)
        excess_tokens -= full_tokens - entry.tokens
    return excess_tokens


def _truncate_results_evenly(results: list[PromptEntry], excess_tokens: int) -> None:
    """Remove `excess_tokens` from `results`, allocating the rest by max-min fairness."""
    results = sorted(results, key=lambda entry: entry.tokens - entry.min_tokens)
    unallocated = max(sum(entry.tokens - entry.min_tokens for entry in results) - excess_tokens, 0)
    for index, entry in enumerate(results):
        allocation = unallocated // (len(results) - index)
        if entry.min_tokens + allocation < entry.tokens:
            entry.use_short_form()
            entry.tokens += allocation
        unallocated -= entry.tokens - entry.min_tokens


def _drop_oldest_units(units: list[Unit], sizes: list[int], max_size: int) -> list[Unit]:
    """Return the latest `units` whose `sizes` fit `max_size`, with the task of their first turn.

    Required units are kept even if they do not fit.
    """
    if (excess := sum(sizes) - max_size) <= 0:
        return units
    savings = [0 if unit.is_required else size for unit, size in zip(units, sizes, strict=True)]
    task_index: int | None = None
    start = len(units)
    for index, unit in enumerate(units):
        head = unit.head
        if unit.in_window and head.in_dialogue:
            if head.starts_turn:
                task_index = None
            if excess + (0 if task_index is None else savings[task_index]) <= 0:
                start = index
                break
        if head.starts_turn:
            task_index = index
        excess -= savings[index]
    else:
        task_index = None
    retained = [
        replace(unit, in_window=False)
        for index, unit in enumerate(units[:start])
        if unit.is_required or index == task_index
    ]
    return retained + units[start:]
