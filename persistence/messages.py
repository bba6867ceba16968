"""Queries on messages, open tool calls and idempotency keys."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from sqlalchemy import ColumnElement, case, func, select

from ..core import limits
from ..core.formats.chat import INSTRUCTION_ROLES
from ..core.prompt.entries import ShortMessage
from ..core.records import Conversation, Message, MessageStatus
from .sql import (
    MAX_INTEGER,
    InList,
    Statement,
    Transaction,
    bind_limit,
    bind_parameter,
    build_insert_if_absent,
    inline_constant,
)
from .tables import (
    ALWAYS_SENT,
    FAILED_REPLY,
    FROM_USER,
    IN_EXCHANGE,
    idempotency_keys,
    messages,
    open_calls,
)

_message = messages.c
_OF_CONVERSATION = _message.conversation_key == bind_parameter("key")
_BETWEEN = (_message.seq > bind_parameter("after")) & (_message.seq < bind_parameter("before"))
_SCAN_BATCH_SIZE = 2000
_SCAN_BATCH_BYTES = 32 * 2**20

COMMITTED = _message.status == inline_constant(MessageStatus.COMMITTED)
ON_ACTIVE_BRANCH = _message.branch == inline_constant(0)
UNFOLDED = ON_ACTIVE_BRANCH & (_message.folded_by == inline_constant(0))
NOT_SUMMARY = _message.summary_of == inline_constant(0)
_IN_DIALOGUE = NOT_SUMMARY & _message.role.not_in(map(inline_constant, INSTRUCTION_ROLES))


# A prompt query returns the short form of a body, and only whether the message has metadata.
_PROMPT_COLUMNS = [
    {
        "body": func.coalesce(_message.short_body, _message.body),
        "metadata": case((_message.metadata.is_not(None), inline_constant("null"))),
    }.get(column.name, column)
    for column in _message
]


def _build_oldest_first_query(*filters: ColumnElement[bool]) -> Statement:
    return Statement(
        select(messages)
        .where(_OF_CONVERSATION, *filters)
        .order_by(_message.seq)
        .limit(bind_limit())
    )


def _build_newest_first_query(*filters: ColumnElement[bool], columns: Any = _message) -> Statement:
    return Statement(
        select(*columns)
        .where(_OF_CONVERSATION, *filters)
        .order_by(_message.seq.desc())
        .limit(bind_limit())
    )


_BY_SEQS = Statement(
    select(messages).where(_OF_CONVERSATION, InList(_message.seq, "seqs")).order_by(_message.seq)
)
_BODIES = Statement(
    select(_message.seq, _message.body).where(_OF_CONVERSATION, InList(_message.seq, "seqs"))
)
_RANGE = _build_oldest_first_query(_BETWEEN)
_SEQS = {
    (newest, folded): Statement(
        select(_message.seq)
        .where(_OF_CONVERSATION, _BETWEEN, ON_ACTIVE_BRANCH if folded else UNFOLDED)
        .order_by(_message.seq.desc() if newest else _message.seq)
        .limit(bind_limit())
    )
    for newest in (False, True)
    for folded in (False, True)
}
_ACTIVE = _build_newest_first_query(
    UNFOLDED, COMMITTED, _message.seq < bind_parameter("before"), columns=_PROMPT_COLUMNS
)
_ALWAYS_SENT = Statement(
    select(*_PROMPT_COLUMNS)
    .where(_OF_CONVERSATION, ALWAYS_SENT, ON_ACTIVE_BRANCH)
    .order_by(_message.seq)
)
_PINS = Statement(
    select(messages)
    .where(
        InList(_message.conversation_key, "keys"), ALWAYS_SENT, ON_ACTIVE_BRANCH, _message.pinned
    )
    .order_by(_message.conversation_key, _message.seq)
)
_FROM_USER = _build_newest_first_query(
    FROM_USER,
    ~_message.continues,
    ON_ACTIVE_BRANCH,
    NOT_SUMMARY,
    _message.seq < bind_parameter("before"),
    columns=_PROMPT_COLUMNS,
)
_NEXT_FROM_USER = _build_oldest_first_query(
    FROM_USER, ON_ACTIVE_BRANCH, NOT_SUMMARY, _message.seq > bind_parameter("after")
)
_LAST_DIALOGUE_MESSAGE = _build_newest_first_query(
    COMMITTED, ON_ACTIVE_BRANCH, _IN_DIALOGUE, _message.seq < bind_parameter("before")
)
_FAILED = _build_oldest_first_query(
    FAILED_REPLY, ON_ACTIVE_BRANCH, _message.seq > bind_parameter("after")
)
_FAILED_COUNT = Statement(
    select(func.count()).where(_OF_CONVERSATION, FAILED_REPLY, ON_ACTIVE_BRANCH)
)
# With ORDER BY, SQLite would choose an index that yields the order instead of the exchange index.
_EXCHANGES = Statement(
    select(messages).where(_OF_CONVERSATION, IN_EXCHANGE, InList(_message.exchange, "heads"))
)

_open_call = open_calls.c
_LATEST_OPEN_CALL = Statement(
    select(func.max(_open_call.seq)).where(
        _open_call.conversation_key == bind_parameter("key"),
        _open_call.digest == bind_parameter("digest"),
    )
)
_ANY_OPEN_CALL = Statement(
    select(_open_call.seq)
    .where(
        _open_call.conversation_key == bind_parameter("key"),
        _open_call.seq == bind_parameter("seq"),
    )
    .limit(1)
)
_INSERT_OPEN_CALL = build_insert_if_absent(open_calls)
_DELETE_OPEN_CALLS = Statement(
    open_calls.delete().where(
        _open_call.conversation_key == bind_parameter("key"), InList(_open_call.seq, "seqs")
    )
)
_IDEMPOTENCY_RECORD = Statement(
    select(
        idempotency_keys.c.digest, idempotency_keys.c.first_seq, idempotency_keys.c.last_seq
    ).where(
        idempotency_keys.c.conversation_key == bind_parameter("key"),
        idempotency_keys.c.idempotency_key == bind_parameter("name"),
    )
)


def select_messages(tx: Transaction, statement: Statement, **values: Any) -> list[Message]:
    return [tuple.__new__(Message, row) for row in tx.fetch_rows(statement, **values)]


def _select_short_messages(
    tx: Transaction, statement: Statement, **values: Any
) -> list[ShortMessage]:
    return [tuple.__new__(ShortMessage, row) for row in tx.fetch_rows(statement, **values)]


def _select_first_message(tx: Transaction, statement: Statement, **values: Any) -> Message | None:
    return next(iter(select_messages(tx, statement, limit=1, **values)), None)


def get_message(tx: Transaction, conversation_key: int, seq: int) -> Message | None:
    return _select_first_message(tx, _BY_SEQS, key=conversation_key, seqs=[seq])


def list_by_seqs(tx: Transaction, conversation_key: int, seqs: list[int]) -> list[Message]:
    return select_messages(tx, _BY_SEQS, key=conversation_key, seqs=seqs)


def is_partial(row: Message) -> bool:
    """Return whether a prompt query omitted the full body or the metadata of `row`."""
    return row.short_body is not None or row.metadata is not None


def read_bodies(tx: Transaction, conversation_key: int, seqs: list[int]) -> dict[int, str]:
    return dict(tx.fetch_rows(_BODIES, key=conversation_key, seqs=seqs))


def compute_batch_size(conversation: Conversation) -> int:
    """Return the number of messages to read per query, which is lower for large messages."""
    return min(_SCAN_BATCH_BYTES // (conversation.max_row_length + 1) + 1, _SCAN_BATCH_SIZE)


def stream_by_seqs(
    tx: Transaction, conversation: Conversation, seqs: list[int]
) -> Iterator[Message]:
    batch_size = compute_batch_size(conversation)
    for start in range(0, len(seqs), batch_size):
        yield from list_by_seqs(tx, conversation.key, seqs[start : start + batch_size])


def fetch_page(tx: Transaction, conversation: Conversation, seqs: list[int]) -> list[Message]:
    """Return the messages in the order of `seqs`, or raise `LimitExceeded` past the size limit."""
    messages_by_seq, total_length = {}, 0
    for message in stream_by_seqs(tx, conversation, seqs):
        messages_by_seq[message.seq], total_length = message, total_length + message.row_length
        limits.check_page_bytes(total_length)
    return [messages_by_seq[seq] for seq in seqs]


def list_between(
    tx: Transaction, conversation_key: int, after: int, before: int, limit: int
) -> list[Message]:
    return select_messages(
        tx, _RANGE, key=conversation_key, after=after, before=before, limit=limit
    )


def list_seqs_between(
    tx: Transaction,
    conversation_key: int,
    after: int,
    before: int,
    limit: int,
    *,
    newest: bool = False,
    folded: bool = True,
) -> list[int]:
    """Return the first `limit` seqs of a range, or the last if `newest`, in ascending order."""
    seqs = tx.fetch_column(
        _SEQS[newest, folded], key=conversation_key, after=after, before=before, limit=limit
    )
    return seqs[::-1] if newest else seqs


def scan_messages(tx: Transaction, conversation: Conversation) -> Iterator[Message]:
    after = 0
    while batch := list_between(
        tx, conversation.key, after, MAX_INTEGER, compute_batch_size(conversation)
    ):
        yield from batch
        after = batch[-1].seq


def list_latest_active(
    tx: Transaction, conversation_key: int, limit: int, before: int = MAX_INTEGER
) -> list[ShortMessage]:
    """Return committed, unfolded messages, newest first."""
    return _select_short_messages(tx, _ACTIVE, key=conversation_key, before=before, limit=limit)


def list_always_sent(tx: Transaction, conversation_key: int) -> list[ShortMessage]:
    return _select_short_messages(tx, _ALWAYS_SENT, key=conversation_key)


def list_pinned(tx: Transaction, conversation_keys: list[int]) -> list[Message]:
    return select_messages(tx, _PINS, keys=conversation_keys)


def find_user_message_before(
    tx: Transaction, conversation_key: int, before: int
) -> ShortMessage | None:
    rows = _select_short_messages(tx, _FROM_USER, key=conversation_key, before=before, limit=1)
    return next(iter(rows), None)


def find_user_message_after(tx: Transaction, conversation_key: int, after: int) -> Message | None:
    return _select_first_message(tx, _NEXT_FROM_USER, key=conversation_key, after=after)


def find_last_dialogue_message(
    tx: Transaction, conversation_key: int, before: int = MAX_INTEGER
) -> Message | None:
    """Return the latest committed dialogue message, whether or not it is folded."""
    return _select_first_message(tx, _LAST_DIALOGUE_MESSAGE, key=conversation_key, before=before)


def list_failed_after(tx: Transaction, conversation_key: int, after: int) -> list[Message]:
    return select_messages(tx, _FAILED, key=conversation_key, after=after, limit=MAX_INTEGER)


def count_unfolded(tx: Transaction, conversation: Conversation) -> int:
    failed = tx.fetch_value(_FAILED_COUNT, key=conversation.key)
    return conversation.active_count + failed + (conversation.reply_seq is not None)


def list_exchange_members(
    tx: Transaction,
    conversation_key: int,
    exchange_seqs: list[int],
    *,
    include_inactive: bool = False,
) -> list[Message]:
    """Return the messages of the exchanges that start at `exchange_seqs`, in order."""
    members = select_messages(tx, _EXCHANGES, key=conversation_key, heads=exchange_seqs)
    return sorted(message for message in members if include_inactive or not message.branch)


def expand_to_exchange(
    tx: Transaction, message: Message, *, include_inactive: bool = False
) -> list[Message]:
    if not message.exchange:
        return [message]
    return list_exchange_members(
        tx, message.conversation_key, [message.exchange], include_inactive=include_inactive
    )


def insert_messages(tx: Transaction, rows: Sequence[Message]) -> None:
    tx.insert_rows(messages, rows)


def update_message(tx: Transaction, message: Message, **changes: Any) -> Message:
    tx.update_row(messages, [message.conversation_key, message.seq], changes)
    return message._replace(**changes)


def delete_message(tx: Transaction, message: Message) -> None:
    tx.delete_rows(messages, conversation_key=message.conversation_key, seq=message.seq)
    if message.exchange == message.seq:
        tx.delete_rows(open_calls, conversation_key=message.conversation_key, seq=message.seq)


def _hash_call_id(call_id: str) -> str:
    # Some providers pack signatures into call ids, which are then too long for an index.
    return sha256(call_id.encode()).hexdigest()[:32]


def open_call(tx: Transaction, conversation_key: int, call_id: str, seq: int) -> None:
    # Two items of one step may share an id.
    tx.execute_statement(
        _INSERT_OPEN_CALL, conversation_key=conversation_key, digest=_hash_call_id(call_id), seq=seq
    )


def close_call(tx: Transaction, conversation_key: int, call_id: str) -> int | None:
    """Mark the latest unanswered call with this id as answered, and return its seq."""
    digest = _hash_call_id(call_id)
    if (seq := tx.fetch_value(_LATEST_OPEN_CALL, key=conversation_key, digest=digest)) is not None:
        tx.delete_rows(open_calls, conversation_key=conversation_key, digest=digest, seq=seq)
    return seq


def delete_open_calls(tx: Transaction, conversation_key: int, exchanges: list[int]) -> None:
    tx.execute_statement(_DELETE_OPEN_CALLS, key=conversation_key, seqs=exchanges)


def has_open_calls(tx: Transaction, conversation_key: int, exchange: int) -> bool:
    return tx.fetch_row(_ANY_OPEN_CALL, key=conversation_key, seq=exchange) is not None


def get_idempotency_record(
    tx: Transaction, conversation_key: int, idempotency_key: str
) -> tuple[str, int, int] | None:
    """Return the request digest, first seq and last seq that are stored for `idempotency_key`."""
    return tx.fetch_row(_IDEMPOTENCY_RECORD, key=conversation_key, name=idempotency_key)


def insert_idempotency_record(
    tx: Transaction, idempotency_key: str, digest: str, added_messages: Sequence[Message]
) -> None:
    tx.insert_rows(
        idempotency_keys,
        [
            (
                added_messages[0].conversation_key,
                idempotency_key,
                digest,
                added_messages[0].seq,
                added_messages[-1].seq,
            )
        ],
    )
