"""The token counts of a prompt, its compaction threshold, and its warnings."""

from collections import Counter
from typing import NamedTuple

from .. import limits
from ..records import AutoCompaction
from .assembly import Prompt
from .entries import Category

# The description of each category in a warning, and the remedy if it is too large.
_REMEDIES = {
    Category.SYSTEM_PROMPT: ("the system prompt and instructions", "Shorten them"),
    Category.BLOCKS: ("the blocks", "Disable some blocks"),
    Category.PINS: ("the pins", "Unpin some messages"),
    Category.SUMMARY: ("the summary", "Shorten the summary"),
    Category.WINDOW: ("the latest messages", "Shorten them"),
}
_FIXED_CATEGORIES = (Category.SYSTEM_PROMPT, Category.BLOCKS, Category.PINS)
_REQUEST_LIMITS = f"{limits.PROMPT_BYTES // 10**6} MB or {limits.PROMPT_IMAGES} images per request"


class Breakdown(NamedTuple):
    system_prompt: int
    blocks: int
    pins: int
    summary: int
    window: int
    recall: int


def compute_breakdown(prompt: Prompt) -> Breakdown:
    tokens = Counter(prompt.normalization_tokens)
    for entry in prompt.entries:
        tokens[entry.category] += entry.tokens
    return Breakdown(*(tokens[category] for category in Category))


def estimate_cost(prompt: Prompt) -> float | None:
    price = prompt.options.input_price
    return None if price is None else price * prompt.tokens * prompt.options.family.token_multiplier


def count_unfolded_tokens(prompt: Prompt) -> int:
    """Return the size that `prompt` would have if it contained every unfolded message."""
    folded_or_generated_tokens = sum(
        entry.message.tokens if entry.message else entry.tokens
        for unit in prompt.units
        for entry in unit.entries
        if not entry.message or entry.message.folded_by
    )
    return (
        prompt.inputs.leading_tokens
        + prompt.inputs.conversation.active_tokens
        + folded_or_generated_tokens
        + max(sum(prompt.normalization_tokens.values()), 0)
    )


def count_fixed_tokens(prompt: Prompt) -> int:
    """Return the tokens that a compaction of messages cannot remove."""
    breakdown = compute_breakdown(prompt)
    return breakdown.system_prompt + breakdown.blocks + breakdown.pins


def count_required_tokens(prompt: Prompt) -> int:
    """Return the minimum size to which `prompt` can be reduced."""
    unit_tokens = sum(unit.min_tokens for unit in prompt.units if unit.is_required)
    return prompt.inputs.leading_tokens + unit_tokens


def compute_threshold_tokens(prompt: Prompt) -> float:
    settings = prompt.inputs.conversation.auto_compaction or AutoCompaction()
    # Rounded because 0.07 * 100 is greater than 7 in floating point.
    return round(settings.threshold * prompt.token_budget, 6)


def should_compact(prompt: Prompt) -> bool:
    return count_unfolded_tokens(prompt) >= compute_threshold_tokens(prompt)


def can_compaction_help(prompt: Prompt) -> bool:
    return count_fixed_tokens(prompt) < compute_threshold_tokens(prompt)


def list_warnings(prompt: Prompt) -> list[str]:
    selection = prompt.selection
    warnings = [
        f'The block "{block.title}" shows its last good text. {block.error}'
        for block in prompt.inputs.blocks
        if block.error
    ]
    if count := sum(entry.is_shortened and entry.role == "tool" for entry in prompt.entries):
        warnings.append(f"{count} long tool result(s) were truncated to fit the budget.")
    if selection.is_media_removed:
        warnings.append(
            f"The oldest images and files were omitted to fit the limit of {_REQUEST_LIMITS}."
        )
    if selection.is_recall_reduced:
        warnings.append(
            f"Recall was limited to fewer than `recallTokens` ({prompt.options.recall_tokens:,}) "
            "to fit the budget."
        )
    if prompt.drops_window_messages:
        warnings.append("The oldest messages of the window were omitted to fit the budget.")
    if not prompt.fits:
        warnings.insert(0, describe_overflow(prompt))
    elif not can_compaction_help(prompt):
        warnings.append(
            "The system prompt, blocks and pins alone reach the compaction threshold of "
            f"{compute_threshold_tokens(prompt):,.0f} tokens, so compacting messages cannot help. "
            + _describe_largest_category(prompt, *_FIXED_CATEGORIES)
        )
    return warnings


def describe_overflow(prompt: Prompt) -> str:
    """Return the error message for a `prompt` that does not fit."""
    if prompt.selection.exceeds_request_limits:
        return (
            f"The required messages and blocks exceed the providers' limit of {_REQUEST_LIMITS}. "
            "Unpin messages, disable blocks, or send smaller files."
        )
    budget, reserved = prompt.token_budget, prompt.options.reserved_tokens
    detail = f" ({budget + reserved:,} less {reserved:,} reserved)" if reserved else ""
    return (
        f"The prompt requires {prompt.tokens:,} tokens, which exceeds the budget of "
        f"{budget:,}{detail}. {_describe_largest_category(prompt, *_REMEDIES)}"
    )


def _describe_largest_category(prompt: Prompt, *categories: Category) -> str:
    tokens = compute_breakdown(prompt)._asdict()
    largest = max(categories, key=tokens.__getitem__)
    description, remedy = _REMEDIES[largest]
    return (
        f"The largest part is {description} ({tokens[largest]:,} tokens). "
        f"{remedy}, or raise `tokenBudget`."
    )
