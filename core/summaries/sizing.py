"""Summary size limits, and the timing of automatic compactions."""

from collections.abc import Sequence

from ..errors import ContextOverflow, ErrorCode, NothingToCompact
from ..prompt import accounting
from ..prompt.assembly import Prompt
from ..records import CompactionSize, CompactionState, CompactionStatus

MIN_SOURCE_MESSAGES = 3
MIN_SOURCE_BLOCKS = 2

# The maximum fraction of the source tokens that each size keeps.
_SIZE_FRACTIONS: dict[str, float] = {
    CompactionSize.SMALL: 0.30,
    CompactionSize.MEDIUM: 0.50,
    CompactionSize.LARGE: 0.70,
}
MIN_TOKEN_LIMIT = 64
# An edit sends the whole text back, and has to fit in a request.
_MAX_TOKEN_LIMIT = 1_000_000
# An automatic summary leaves this fraction of the tokens below the threshold for new messages.
_HEADROOM = 0.3
# Long recent messages are temporary, but a summary's losses are permanent. So an automatic
# compaction waits until its summary can have this fraction of the tokens below the threshold.
_MIN_SUMMARY_FRACTION = 0.15
# New messages must fill this fraction of the threshold before a summary is rewritten.
_MIN_ADDED_FRACTION = 0.1
_MIN_RETRY_SECONDS = 30
_MAX_RETRY_SECONDS = 3600


def compute_available_tokens(token_budget: int, required_tokens: int) -> int:
    """Return the tokens available for a summary: half of `token_budget - required_tokens`."""
    available_tokens = (token_budget - required_tokens) // 2
    if available_tokens < 1:
        raise ContextOverflow(
            f"Required content takes {required_tokens:,} tokens of `tokenBudget` "
            f"({token_budget:,}), so no tokens are available for a summary. Raise `tokenBudget`, "
            "unpin messages or disable blocks."
        )
    return available_tokens


def compute_token_limit(
    size: str,
    max_tokens: int | None,
    tokens_before: int,
    available_tokens: int,
    framing_tokens: int,
) -> int:
    """Return the maximum tokens of the summary's text.

    `framing_tokens` is the size of the tags that enclose the text in a prompt.
    """
    target_tokens = max_tokens or max(
        int(_SIZE_FRACTIONS[size] * tokens_before), MIN_TOKEN_LIMIT + framing_tokens
    )
    text_tokens = min(target_tokens, tokens_before - 1) - framing_tokens
    return max(1, min(text_tokens, available_tokens, _MAX_TOKEN_LIMIT))


def is_due(prompt: Prompt) -> bool:
    return accounting.should_compact(prompt) and _compute_min_automatic_tokens(prompt) > 0


def _compute_min_automatic_tokens(prompt: Prompt) -> int:
    return int(
        _MIN_SUMMARY_FRACTION
        * (accounting.compute_threshold_tokens(prompt) - accounting.count_fixed_tokens(prompt))
    )


def compute_max_recent_tokens(
    prompt: Prompt, recent_tokens: int, available_tokens: int, *, automatic: bool
) -> int:
    """Return the maximum token count of the recent messages that a compaction leaves unfolded.

    The result is `recent_tokens` if those tokens and a minimum-size summary fit in
    `available_tokens`. Otherwise the result is at most half of the tokens available below the
    compaction threshold, so that the next turn does not trigger another compaction.
    """
    reserved_tokens = max(_compute_min_automatic_tokens(prompt), MIN_TOKEN_LIMIT)
    if automatic and prompt.drops_window_messages and accounting.compute_breakdown(prompt).summary:
        # The last compaction left too little space for new messages.
        reserved_tokens += int(_MIN_ADDED_FRACTION * accounting.compute_threshold_tokens(prompt))
    if recent_tokens + reserved_tokens <= available_tokens:
        return recent_tokens
    below_threshold = available_tokens - int(
        prompt.token_budget - accounting.compute_threshold_tokens(prompt)
    )
    return max(min(below_threshold // 2, available_tokens - reserved_tokens), 0)


def compute_automatic_limit(
    before: Prompt, after: Prompt, source_tokens: int, available_tokens: int, *, is_urgent: bool
) -> int:
    """Return the token limit for a summary that leaves the prompt well below the threshold.

    `after` is the prompt with an empty summary in place of the source messages.
    """
    min_tokens = _compute_min_automatic_tokens(before)
    added_tokens = source_tokens - accounting.compute_breakdown(before).summary
    min_added_tokens = _MIN_ADDED_FRACTION * accounting.compute_threshold_tokens(before)
    if added_tokens < min_added_tokens and not is_urgent:
        raise NothingToCompact(
            f"Only {added_tokens:,} tokens were added since the last summary; an automatic "
            f"compaction requires {min_added_tokens:,.0f}."
        )
    if not 0 < min_tokens <= available_tokens:
        raise NothingToCompact(
            f"Only {available_tokens if min_tokens > 0 else 0:,} tokens of `tokenBudget` "
            f"({before.token_budget:,}) are available for an automatic summary; "
            f"at least {max(min_tokens, 1):,} are required."
        )
    free_tokens = int(
        (accounting.compute_threshold_tokens(after) - accounting.count_unfolded_tokens(after))
        * (1 - _HEADROOM)
    )
    return min(available_tokens, max(free_tokens, min_tokens))


def compute_next_attempt_time(history: Sequence[CompactionState]) -> int:
    """Return the earliest time of the next attempt in microseconds, with exponential backoff.

    `history` holds the latest automatic compactions, newest first.
    """
    failed_statuses = (CompactionStatus.FAILED, CompactionStatus.CANCELLED)
    failure_count = next(
        (i for i, state in enumerate(history) if state.status not in failed_statuses), len(history)
    )
    # A stale preview does not predict that the next attempt will fail.
    if not failure_count or history[0].error_code == ErrorCode.STALE_PREVIEW:
        return 0
    delay_seconds = min(_MIN_RETRY_SECONDS * 2 ** (failure_count - 1), _MAX_RETRY_SECONDS)
    return (history[0].ended_at or 0) + delay_seconds * 1_000_000
