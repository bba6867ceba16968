"""Converting ranked passages into the recall entry of a prompt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..formats import chat
from ..search.chunks import MessageAddress
from ..search.passages import Passage
from ..search.quoting import quote_passages
from . import framing
from .entries import Category, PromptEntry


class RecallResult(NamedTuple):
    entry: PromptEntry
    # The messages that `entry` quotes.
    addresses: list[MessageAddress]


def build_recall_entry(
    passages: Sequence[Passage], titles: Mapping[int, str], max_tokens: int
) -> RecallResult | None:
    """Quote the best `passages` within `max_tokens`. `titles` maps conversation keys to titles."""
    is_owner_scope = bool(titles)
    text_tokens = max_tokens - chat.count_message_tokens(framing.frame_recall("", is_owner_scope))
    while quotation := quote_passages(passages, titles, text_tokens):
        message = framing.frame_recall(quotation.text, is_owner_scope)
        if (tokens := chat.count_message_tokens(message)) <= max_tokens:
            entry = PromptEntry.from_chat_message(message, Category.RECALL, tokens)
            return RecallResult(entry, quotation.messages)
        # The passage sizes were estimates, and escaping adds tokens.
        text_tokens -= tokens - max_tokens
    return None
