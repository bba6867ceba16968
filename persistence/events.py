"""A short, numbered log of each watched conversation's changes, which subscribers read."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from ..core import limits
from ..core.records import ChangeKind, Conversation
from ..core.values import get_timestamp, to_json
from .sql import Statement, Transaction, bind_limit, bind_parameter
from .tables import events

# A subscriber that lags by more events than this must read the current state instead.
MAX_RETAINED_EVENTS = 1000

_event = events.c
_OF_CONVERSATION = _event.conversation_key == bind_parameter("key")
_LAST_NUMBER = Statement(select(func.max(_event.number)).where(_OF_CONVERSATION))
_EVENTS_AFTER = Statement(
    select(_event.detail)
    .where(_OF_CONVERSATION, _event.number > bind_parameter("after"))
    .order_by(_event.number)
    .limit(bind_limit())
)


class Event(NamedTuple):
    """A change, which refers to records by number and id and contains no message text."""

    number: int
    kind: str
    seqs: Sequence[int] = ()
    block: int = 0
    compaction: int = 0
    removed_ids: Sequence[str] = ()


def publish_event(
    tx: Transaction,
    conversation: Conversation,
    kind: ChangeKind,
    *,
    seqs: Sequence[int] = (),
    block: int = 0,
    compaction: int = 0,
    removed_ids: Sequence[str] = (),
) -> None:
    """Log a change in the transaction that makes it, if the conversation has a subscriber."""
    if conversation.watched_until < get_timestamp():
        return
    number = get_last_number(tx, conversation.key)
    for start in range(0, len(seqs) or 1, limits.PAGE_ITEMS):
        number += 1
        page_seqs = seqs[start : start + limits.PAGE_ITEMS]
        event = Event(number, kind, page_seqs, block, compaction, removed_ids)
        tx.insert_rows(events, [(conversation.key, number, to_json(event._asdict()))])
        if number > MAX_RETAINED_EVENTS:
            tx.delete_rows(
                events, conversation_key=conversation.key, number=number - MAX_RETAINED_EVENTS
            )
    tx.changed_ids.add(conversation.id)


def get_last_number(tx: Transaction, conversation_key: int) -> int:
    return tx.fetch_value(_LAST_NUMBER, key=conversation_key) or 0


def list_events_after(
    tx: Transaction, conversation_key: int, number: int, limit: int
) -> list[Event]:
    details = tx.fetch_column(_EVENTS_AFTER, key=conversation_key, after=number, limit=limit)
    return [Event(**json.loads(detail)) for detail in details]
