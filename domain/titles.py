"""Derived titles, which come from the active branch's first user message that has text."""

from collections.abc import Sequence

from ..core.records import UNTITLED, Conversation, Message
from ..core.titles import derive_title
from ..persistence import conversations, messages
from ..persistence.sql import Transaction


def update_derived_title(
    tx: Transaction, conversation: Conversation, changed: Sequence[Message]
) -> Conversation:
    """Derive the title again if `changed` can affect it. For a later turn, this runs no query."""
    source_seq = conversation.title_seq
    if source_seq is None or (source_seq and changed[0].seq > source_seq):
        return conversation
    # A message header has no body, so it is assumed to have text.
    if not any(row.from_user and (source_seq or not row.body or row.content) for row in changed):
        return conversation
    return store_derived_title(tx, conversation)


def store_derived_title(tx: Transaction, conversation: Conversation) -> Conversation:
    seq, title = 0, ""
    while not title and (message := messages.find_user_message_after(tx, conversation.key, seq)):
        seq, title = message.seq, derive_title(message.content)
    if not title:
        seq, title = 0, UNTITLED
    return conversations.update_conversation(
        tx, conversation, title=title, search_title=title.casefold(), title_seq=seq
    )
