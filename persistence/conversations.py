"""Queries on conversations. Every write locks its conversation's row first, which serializes
writes.
"""

from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Text, bindparam, func, select, tuple_

from ..core import ids
from ..core.errors import Conflict
from ..core.records import Actor, Conversation, seq_to_number
from . import search
from .sql import InList, Statement, Transaction, bind_limit, bind_parameter, build_insert_if_absent
from .tables import UNINDEXED, VISIBLE, compaction_inputs, conversations, messages

ALREADY_IMPORTED = "The conversation has been imported before."

_conversation = conversations.c
# The cost of deleting from the search index is per chunk, and one message can have thousands.
PURGE_BATCH_CHUNKS = 32
_PURGE_BATCH_SIZE = 100
_PURGE_BATCH_BYTES = 4 * 2**20

_BY_KEY = select(conversations).where(_conversation.key == bind_parameter("key"))
_INSERT = build_insert_if_absent(conversations)
_GET = Statement(_BY_KEY)
_LOCK = Statement(_BY_KEY.with_for_update(key_share=True))
_BY_KEYS = Statement(select(conversations).where(InList(_conversation.key, "keys")))
_IMPORTED = Statement(
    select(_conversation.key).where(
        _conversation.group_name == bind_parameter("group"),
        _conversation.fingerprint == bind_parameter("fingerprint"),
    )
)
_BY_EXTERNAL_ID = select(conversations).where(
    _conversation.group_name == bind_parameter("group"),
    _conversation.external_id == bind_parameter("external_id"),
)
_EXTERNAL_OWNED = Statement(_BY_EXTERNAL_ID.where(_conversation.owner == bind_parameter("owner")))
_EXTERNAL_UNOWNED = Statement(_BY_EXTERNAL_ID.where(_conversation.owner.is_(None)))
_PURGEABLE = Statement(
    select(_conversation.key).where(_conversation.purge_after < bind_parameter("time"))
)
_OF_GROUP = Statement(
    select(_conversation.key)
    .where(_conversation.group_name == bind_parameter("group"), VISIBLE)
    .order_by(_conversation.updated_at)
)
_OF_OWNER = Statement(
    select(_conversation.key)
    .where(
        _conversation.group_name == bind_parameter("group"),
        _conversation.owner == bind_parameter("owner"),
        VISIBLE,
    )
    .limit(bind_limit())
)
# With a `VISIBLE` filter, SQLite would choose the index of all visible conversations instead.
_UNINDEXED = select(_conversation.key).where(
    UNINDEXED, _conversation.group_name == bind_parameter("group")
)
_UNINDEXED_OF_GROUP = Statement(_UNINDEXED)
_UNINDEXED_OF_OWNER = Statement(_UNINDEXED.where(_conversation.owner == bind_parameter("owner")))
_IDLE_UNINDEXED = Statement(
    select(_conversation.key)
    .where(UNINDEXED, VISIBLE, _conversation.updated_at < bind_parameter("time"))
    .limit(bind_limit())
)
_STREAMING_REPLIES = Statement(
    select(_conversation.key, _conversation.reply_seq).where(_conversation.reply_seq.is_not(None))
)
_REPLY_COUNT = Statement(
    select(func.count()).where(
        _conversation.group_name == bind_parameter("group"), _conversation.reply_seq.is_not(None)
    )
)
_MAX_LAST_SEQ = Statement(
    select(func.max(_conversation.last_seq)).where(
        _conversation.group_name == bind_parameter("group"), VISIBLE
    )
)
_FIRST_SEQS = Statement(
    select(messages.c.seq)
    .where(messages.c.conversation_key == bind_parameter("key"))
    .order_by(messages.c.seq)
    .limit(bind_limit())
)
_DELETE_UP_TO = Statement(
    messages.delete().where(
        messages.c.conversation_key == bind_parameter("key"),
        messages.c.seq <= bind_parameter("seq"),
    )
)
_ANY_ATTEMPT = Statement(
    select(compaction_inputs.c.attempt)
    .where(compaction_inputs.c.conversation_key == bind_parameter("key"))
    .limit(1)
)


def get_conversation(tx: Transaction, conversation_key: int) -> Conversation | None:
    """Return the conversation, or None if it is absent or hidden. A write also locks its row."""
    row = tx.fetch_row(_LOCK if tx.is_write else _GET, key=conversation_key)
    conversation = row and Conversation._make(row)
    return conversation if conversation and conversation.purge_after is None else None


def get_by_keys(tx: Transaction, conversation_keys: list[int]) -> dict[int, Conversation]:
    return {
        row[0]: Conversation._make(row) for row in tx.fetch_rows(_BY_KEYS, keys=conversation_keys)
    }


def insert_conversation(tx: Transaction, conversation: Conversation) -> Conversation:
    """Insert `conversation` with a new key, or return the existing row with its external id."""
    while True:
        conversation = conversation._replace(key=ids.generate_key())
        if tx.execute_statement(_INSERT, **conversation._asdict()):
            return conversation
        check_not_imported(tx, conversation)
        if existing := find_by_external_id(tx, conversation):
            return existing


def check_not_imported(tx: Transaction, conversation: Conversation) -> None:
    if tx.fetch_row(_IMPORTED, group=conversation.group_name, fingerprint=conversation.fingerprint):
        raise Conflict(ALREADY_IMPORTED)


def find_by_external_id(tx: Transaction, conversation: Conversation) -> Conversation | None:
    """Return the stored conversation with the group, owner and external id of `conversation`."""
    statement = _EXTERNAL_UNOWNED if conversation.owner is None else _EXTERNAL_OWNED
    row = tx.fetch_row(
        statement,
        group=conversation.group_name,
        owner=conversation.owner,
        external_id=conversation.external_id,
    )
    return row and Conversation._make(row)


def update_conversation(
    tx: Transaction, conversation: Conversation, **changes: Any
) -> Conversation:
    tx.update_row(conversations, [conversation.key], changes)
    return conversation._replace(**changes)


def allocate_number(tx: Transaction, conversation: Conversation) -> tuple[Conversation, int]:
    number = conversation.last_number + 1
    return update_conversation(tx, conversation, last_number=number), number


def list_group_keys(tx: Transaction, group: str) -> list[int]:
    return tx.fetch_column(_OF_GROUP, group=group)


def list_owner_keys(tx: Transaction, group: str, owner: str, limit: int) -> list[int]:
    return tx.fetch_column(_OF_OWNER, group=group, owner=owner, limit=limit)


def list_unindexed_keys(tx: Transaction, group: str, owner: str | None) -> list[int]:
    """Return the keys of the conversations that have unindexed messages."""
    statement = _UNINDEXED_OF_GROUP if owner is None else _UNINDEXED_OF_OWNER
    return tx.fetch_column(statement, group=group, owner=owner)


def list_idle_unindexed_keys(tx: Transaction, since: int, limit: int) -> list[int]:
    return tx.fetch_column(_IDLE_UNINDEXED, time=since, limit=limit)


def list_streaming_replies(tx: Transaction) -> list[tuple[int, int]]:
    return tx.fetch_rows(_STREAMING_REPLIES)


def count_replies(tx: Transaction, group: str) -> int:
    return tx.fetch_value(_REPLY_COUNT, group=group)


def count_longest_history(tx: Transaction, group: str) -> int:
    """Return the highest message count of any conversation in `group`, counting all branches."""
    return seq_to_number(tx.fetch_value(_MAX_LAST_SEQ, group=group) or 0)


@cache
def _build_page_queries(
    by_owner: bool, by_title: bool, by_external_id: bool
) -> tuple[Statement, Statement]:
    filters: list[ColumnElement[bool]] = [
        _conversation.group_name == bind_parameter("group"),
        VISIBLE,
    ]
    if by_owner:
        filters.append(_conversation.owner == bind_parameter("owner"))
    if by_external_id:
        filters.append(_conversation.external_id == bind_parameter("external_id"))
    if by_title:
        filters.append(
            _conversation.search_title.like(bindparam("pattern", type_=Text), escape="!")
        )
    page = (
        select(conversations)
        .where(
            *filters,
            tuple_(_conversation.updated_at, _conversation.key)
            < tuple_(bind_parameter("time"), bind_parameter("key")),
        )
        .order_by(_conversation.updated_at.desc(), _conversation.key.desc())
        .limit(bind_limit())
    )
    return Statement(page), Statement(select(func.count()).where(*filters))


def fetch_page(
    tx: Transaction,
    actor: Actor,
    title: str | None,
    external_id: str | None,
    before: list[int],
    limit: int,
) -> tuple[list[Conversation], int]:
    """Return a page of the most recently updated conversations, and the total number of matches.

    `before` is a keyset pagination cursor: `[updated_at, key]`.
    """
    page_query, count_query = _build_page_queries(
        actor.subject is not None, bool(title), external_id is not None
    )
    escaped_title = (
        (title or "").casefold().replace("!", "!!").replace("%", "!%").replace("_", "!_")
    )
    filter_values = {
        "group": actor.group,
        "owner": actor.subject,
        "external_id": external_id,
        "pattern": f"%{escaped_title}%",
    }
    page_rows = tx.fetch_rows(
        page_query, **filter_values, time=before[0], key=before[1], limit=limit
    )
    return list(map(Conversation._make, page_rows)), tx.fetch_value(count_query, **filter_values)


def hide_conversation(
    tx: Transaction, conversation: Conversation, purge_after: int
) -> Conversation:
    return update_conversation(
        tx,
        conversation,
        purge_after=purge_after,
        fingerprint=None,
        external_id=None,
        reply_seq=None,
    )


def list_purgeable_keys(tx: Transaction, timestamp: int) -> list[int]:
    return tx.fetch_column(_PURGEABLE, time=timestamp)


def purge_batch(tx: Transaction, conversation_key: int) -> bool:
    """Delete one batch of a hidden conversation's rows, and return whether no rows remain."""
    if (row := tx.fetch_row(_LOCK, key=conversation_key)) is None:
        return True
    if (attempt := tx.fetch_value(_ANY_ATTEMPT, key=conversation_key)) is not None:
        tx.delete_rows(compaction_inputs, conversation_key=conversation_key, attempt=attempt)
        return False
    if search.delete_first_chunks(tx, conversation_key, PURGE_BATCH_CHUNKS):
        return False
    max_row_length = Conversation._make(row).max_row_length
    batch_size = min(_PURGE_BATCH_SIZE, _PURGE_BATCH_BYTES // (max_row_length + 1) + 1)
    if seqs := tx.fetch_column(_FIRST_SEQS, key=conversation_key, limit=batch_size):
        tx.execute_statement(_DELETE_UP_TO, key=conversation_key, seq=seqs[-1])
    if len(seqs) == batch_size:
        return False
    tx.delete_rows(conversations, key=conversation_key)
    return True
