"""Placing cache breakpoints at the ends of the prefixes that the next prompt will share."""

from collections.abc import Sequence
from itertools import accumulate

from .entries import Category, PromptEntry

# Claude does not cache a shorter prefix.
_MIN_CACHED_TOKENS = 1024


def add_cache_breakpoints(
    entries: Sequence[PromptEntry], *, will_window_slide: bool
) -> list[PromptEntry]:
    """Return copies of `entries` with at most three breakpoints, reserving one more for tools."""

    def find_first_index(*categories: Category) -> int:
        indexes = (index for index, entry in enumerate(entries) if entry.category in categories)
        return next(indexes, len(entries))

    prefix_lengths = {find_first_index(Category.WINDOW, Category.RECALL)}
    # A cache write that is never read costs more than an uncached request.
    if not will_window_slide:
        recall_index = find_first_index(Category.RECALL)
        truncated_indexes = [
            index
            for index, entry in enumerate(entries[:recall_index])
            if entry.is_shortened and entry.role != "assistant"
        ]
        # The next prompt truncates one more result, and the next user message replaces recall.
        prefix_lengths.add(truncated_indexes[-1] if truncated_indexes else recall_index)
        if not truncated_indexes and entries and entries[-1].role == "tool":
            prefix_lengths.add(len(entries))
    copies = [entry.copy() for entry in entries]
    for length, tokens in enumerate(accumulate(entry.tokens for entry in entries), 1):
        is_cacheable = length in prefix_lengths and tokens >= _MIN_CACHED_TOKENS
        copies[length - 1].has_cache_breakpoint = is_cacheable
    return copies
