"""The recent messages that a compaction leaves unfolded: `keepRecent`, within the budget."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ...core.prompt import budget, framing
from ...core.prompt.assembly import Prompt
from ...core.prompt.entries import Unit
from ...core.prompt.window import is_answer
from ...core.records import Compaction, Message
from ...core.summaries import sizing
from ...core.tokens import count_tokens
from ...persistence import compactions, messages
from ...persistence.sql import Transaction


class RecentMessages(NamedTuple):
    # Newest first.
    messages: Sequence[Message]
    # The maximum size of a summary's text at which all of `messages` still fit the prompt.
    max_summary_tokens: int
    # Fewer than `keepRecent` messages fit.
    is_truncated: bool


def select_recent(tx: Transaction, compaction: Compaction, prompt: Prompt) -> RecentMessages:
    """Return the latest `keepRecent` messages that fit the budget together with a summary.

    An unfolded message that did not fit would be neither sent nor summarised.
    """
    conversation_key, keep_count = compaction.conversation_key, compaction.attempt.keep_recent
    latest_messages = (
        messages.list_latest_active(tx, conversation_key, keep_count + 1) if keep_count else []
    )
    recent = [message for message in latest_messages if not message.summary_of][:keep_count]
    required = _find_required_seqs(prompt.units, recent)
    cumulative_tokens = [
        0,
        *accumulate(_count_added_tokens(tx, conversation_key, recent, required)),
    ]
    available_tokens = _count_available_tokens(prompt, required)
    max_tokens = sizing.compute_max_recent_tokens(
        prompt,
        cumulative_tokens[-1],
        available_tokens - _count_manual_tokens(tx, conversation_key, prompt),
        automatic=compaction.state.automatic,
    )
    kept_count = sum(total <= max_tokens for total in cumulative_tokens[1:])
    max_summary_tokens = available_tokens - cumulative_tokens[kept_count]
    return RecentMessages(recent[:kept_count], max_summary_tokens, kept_count < len(recent))


def _find_required_seqs(units: Sequence[Unit], recent: Sequence[Message]) -> set[int]:
    """Return the first seq of each non-summary unit that the compacted prompt will require."""
    # A user's latest message is sent even when folded, until it is answered.
    is_answered = not recent or is_answer(recent[0])
    seqs = {
        unit.head.seq
        for unit in units
        if unit.is_required
        and not unit.head.summary_of
        and (unit.head.always_sent or not is_answered)
    }
    return seqs | {message.exchange or message.seq for message in recent[:1]}


def _count_available_tokens(prompt: Prompt, required_seqs: set[int]) -> int:
    """Return the tokens available for the summary's text and the optional recent messages."""
    unit_budget = prompt.token_budget - prompt.inputs.leading_tokens
    sizes = budget.compute_min_unit_tokens(list(prompt.units), unit_budget, prompt.token_budget)
    spare_tokens = unit_budget - sum(
        size
        for size, unit in zip(sizes, prompt.units, strict=True)
        if unit.head.seq in required_seqs
    )
    recall_tokens = min(prompt.inputs.conversation.recall_tokens or 0, spare_tokens // 2)
    return spare_tokens - max(recall_tokens, 0) - framing.count_summary_tokens("a")


def _count_added_tokens(
    tx: Transaction, conversation_key: int, recent: Sequence[Message], required_seqs: set[int]
) -> list[int]:
    """Return each message's added tokens. An exchange is counted at its newest member."""
    heads = sorted({message.exchange for message in recent if message.exchange})
    unit_tokens = {message.seq: message.tokens for message in recent if not message.exchange}
    for member in messages.list_exchange_members(tx, conversation_key, heads) if heads else ():
        tokens = budget.count_min_tokens([member])
        unit_tokens[member.exchange] = unit_tokens.get(member.exchange, 0) + tokens
    unit_tokens |= dict.fromkeys(required_seqs, 0)
    return [unit_tokens.pop(message.exchange or message.seq, 0) for message in recent]


def _count_manual_tokens(tx: Transaction, conversation_key: int, prompt: Prompt) -> int:
    number = next(
        (message.summary_of for message in prompt.inputs.always_sent if message.summary_of), 0
    )
    if not number or not (earlier := compactions.get_compaction(tx, conversation_key, number)):
        return 0
    text = earlier.summary or ""
    return sum(count_tokens(text[start:end]) for start, end in earlier.manual_spans or ())
