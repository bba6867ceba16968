"""Assigning seqs to new messages, and linking each tool result to its call."""

import json
from collections import defaultdict
from collections.abc import Sequence

from ..core import limits
from ..core.drafts import Draft
from ..core.errors import InvalidInput, LimitExceeded
from ..core.formats import chat, responses
from ..core.formats.items import RESPONSES
from ..core.prompt.entries import PromptEntry, list_unanswered_call_ids
from ..core.records import Conversation, Message, number_to_seq, seq_to_number
from ..core.values import get_timestamp
from ..persistence import messages
from ..persistence.sql import Transaction


def compute_next_seqs(conversation: Conversation, count: int) -> list[int]:
    last = seq_to_number(conversation.last_seq)
    if last + count > limits.CONVERSATION_MESSAGES:
        raise LimitExceeded(
            f"The conversation would have {last + count:,} messages; the limit is "
            f"{limits.CONVERSATION_MESSAGES:,}. Create another conversation."
        )
    return list(map(number_to_seq, range(last + 1, last + count + 1)))


def build_linked_rows(
    tx: Transaction, conversation: Conversation, drafts: Sequence[Draft], seqs: Sequence[int]
) -> list[Message]:
    """Return `drafts` as rows linked to their exchanges, storing open calls if `tx` is a write."""
    conversation_key, timestamp = conversation.key, get_timestamp()
    open_calls: dict[str, list[Message]] = defaultdict(list)
    rows: list[Message] = []
    last_dialogue_row: Message | None = None
    for seq, draft in zip(seqs, drafts, strict=True):
        exchange, linked, continues = seq if draft.call_ids else 0, None, bool(draft.continues)
        if draft.answered_call_id is not None:
            calls = open_calls[draft.answered_call_id]
            linked = calls.pop() if calls else _close_stored_call(tx, conversation_key, draft)
        elif draft.format == RESPONSES and draft.role == "assistant":
            item = json.loads(draft.body)
            exchange = 0 if responses.get_item_type(item) == "message" else seq
            previous = last_dialogue_row or messages.find_last_dialogue_message(
                tx, conversation_key
            )
            continues = draft.continues is not False and _continues_exchange(previous, item)
            linked = previous if continues else None
        pinned = bool(linked and linked.pinned)
        row = Message(
            *(conversation_key, seq, draft.role),
            created_at=timestamp if draft.created_at is None else draft.created_at,
            exchange=linked.exchange if linked else exchange,
            pinned=pinned,
            always_sent=pinned or draft.role in chat.INSTRUCTION_ROLES,
            metadata=draft.metadata,
            format=draft.format,
            continues=continues,
            **draft.content._asdict(),
        )
        rows.append(row)
        last_dialogue_row = last_dialogue_row if draft.role in chat.INSTRUCTION_ROLES else row
        for call_id in draft.call_ids:
            open_calls[call_id].append(row)
    for call_id, calls in open_calls.items() if tx.is_write else ():
        for call in calls:
            messages.open_call(tx, conversation_key, call_id, call.exchange)
    return rows


def _continues_exchange(previous: Message | None, item: responses.Item) -> bool:
    if not (previous and previous.exchange and previous.format == RESPONSES):
        return False
    return previous.role == "assistant" and responses.is_same_step(previous.item, item)


def _close_stored_call(tx: Transaction, conversation_key: int, result: Draft) -> Message:
    call_id = result.answered_call_id or ""
    seq = messages.close_call(tx, conversation_key, call_id)
    if seq is None or (call := messages.get_message(tx, conversation_key, seq)) is None:
        raise InvalidInput(
            f'Message {result.position} answers "{call_id[:100]}", but no tool call with that id '
            "awaits a result. Append the assistant's call first, and each result once."
        )
    return call


def reopen_calls(tx: Transaction, members: Sequence[Message]) -> None:
    """Mark each tool call without a result in the exchange `members` as open."""
    for call_id in list_unanswered_call_ids(map(PromptEntry.from_row, members)):
        messages.open_call(tx, members[0].conversation_key, call_id, members[0].exchange)
