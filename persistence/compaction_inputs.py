"""Queries on the inputs of compaction attempts, including folding and unfolding source messages."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, cast, exists, func, select

from ..core.records import Attempt, CompactionStatus, InputKind, Message
from . import conversations
from .messages import COMMITTED, NOT_SUMMARY, UNFOLDED, select_messages, stream_by_seqs
from .sql import (
    MAX_INTEGER,
    InList,
    Statement,
    Transaction,
    bind_limit,
    bind_parameter,
    inline_constant,
)
from .tables import compaction_attempts, compaction_inputs, compactions, messages

_message, _input, _attempt = messages.c, compaction_inputs.c, compaction_attempts.c
_OF_CONVERSATION = _message.conversation_key == bind_parameter("key")
_OF_ATTEMPT = (_input.conversation_key == bind_parameter("key")) & (
    _input.attempt == bind_parameter("attempt")
)
_MESSAGE_KIND = inline_constant(InputKind.MESSAGE)
_IS_SOURCE_MESSAGE = _OF_ATTEMPT & (_input.kind == _MESSAGE_KIND)

_INSERT_SOURCE_MESSAGES = Statement(
    compaction_inputs.insert()
    .inline()
    .from_select(
        list(_input),
        select(
            _message.conversation_key,
            bindparam("attempt", type_=BigInteger),
            _MESSAGE_KIND,
            _message.seq,
        ).where(
            _OF_CONVERSATION,
            UNFOLDED,
            COMMITTED,
            ~NOT_SUMMARY
            | (
                ~_message.always_sent
                & (_message.seq < bind_parameter("before"))
                & ~InList(_message.exchange, "kept")
            ),
        ),
    )
)
_NUMBERS = Statement(
    select(_input.number)
    .where(_OF_ATTEMPT, _input.kind == bind_parameter("kind"))
    .order_by(_input.number)
)
_IS_SOURCE_OF_ATTEMPT = _OF_CONVERSATION & _message.seq.in_(
    select(_input.number).where(_IS_SOURCE_MESSAGE)
)
_TOTALS = Statement(
    select(func.count(), cast(func.sum(_message.tokens), BigInteger), func.max(_message.seq)).where(
        _IS_SOURCE_OF_ATTEMPT
    )
)
_SEQS = Statement(
    select(_message.seq)
    .join(
        compaction_inputs,
        (_input.conversation_key == _message.conversation_key) & (_input.number == _message.seq),
    )
    .where(_IS_SOURCE_MESSAGE, _input.number > bind_parameter("after"))
    .order_by(_input.number)
    .limit(bind_limit())
)
_NON_SOURCE_MESSAGES = Statement(
    select(messages)
    .where(
        _OF_CONVERSATION,
        UNFOLDED,
        COMMITTED,
        ~exists().where(_IS_SOURCE_MESSAGE, _input.number == _message.seq),
    )
    .order_by(_message.seq)
)
_FOLD = Statement(
    messages.update().where(_IS_SOURCE_OF_ATTEMPT).values(folded_by=bind_parameter("number"))
)

_ATTEMPTS = (
    select(_attempt.number, _attempt.compaction)
    .join(
        compactions,
        (compactions.c.conversation_key == _attempt.conversation_key)
        & (compactions.c.number == _attempt.compaction),
    )
    .where(_attempt.conversation_key == bind_parameter("key"))
)
_APPLIED = compactions.c.status == inline_constant(CompactionStatus.APPLIED)
# The attempts that can still be confirmed, or whose text can still be read. An applied attempt is
# never stale or erased, because its source messages are folded and cannot change.
_UNAPPLIED = _ATTEMPTS.where(~_APPLIED)
_IS_INPUT_OF_ATTEMPT = (
    (_input.conversation_key == _attempt.conversation_key)
    & (_input.attempt == _attempt.number)
    & (_input.kind == bind_parameter("kind"))
)
_HAS_ANY_INPUT = exists().where(_IS_INPUT_OF_ATTEMPT, InList(_input.number, "numbers"))
_UNAPPLIED_DEPENDENTS = Statement(_UNAPPLIED.where(_HAS_ANY_INPUT))
_APPLIED_DEPENDENTS = Statement(_ATTEMPTS.where(_APPLIED, _HAS_ANY_INPUT))
_UNAPPLIED_MESSAGE_ATTEMPTS = Statement(
    _UNAPPLIED.where(compactions.c.chosen_blocks.is_(None), ~_attempt.stale)
)
_SUMMARY = Statement(select(messages).where(_IS_SOURCE_OF_ATTEMPT, ~NOT_SUMMARY))


class Totals(NamedTuple):
    message_count: int
    tokens: int
    last_seq: int


def record_source_messages(
    tx: Transaction, attempt: Attempt, before: int, kept_exchanges: list[int]
) -> None:
    """Record the source messages of `attempt`.

    The sources are the current summary, and the active messages before the seq `before` that are
    neither always sent nor in `kept_exchanges`.
    """
    tx.execute_statement(
        _INSERT_SOURCE_MESSAGES,
        key=attempt.conversation_key,
        attempt=attempt.number,
        before=before,
        kept=kept_exchanges,
    )


def sum_source_messages(tx: Transaction, attempt: Attempt) -> Totals:
    """Return the totals of the source messages of `attempt` that still exist."""
    return Totals._make(
        value or 0
        for value in tx.fetch_row(_TOTALS, key=attempt.conversation_key, attempt=attempt.number)
    )


def insert_inputs(
    tx: Transaction, conversation_key: int, attempt: int, kind: InputKind, numbers: Iterable[int]
) -> None:
    tx.insert_rows(
        compaction_inputs, [(conversation_key, attempt, kind, number) for number in numbers]
    )


def delete_input(
    tx: Transaction, conversation_key: int, attempt: int, kind: InputKind, number: int
) -> None:
    tx.delete_rows(
        compaction_inputs,
        conversation_key=conversation_key,
        attempt=attempt,
        kind=kind,
        number=number,
    )


def replace_earlier_summary(tx: Transaction, attempt: Attempt, summary_seq: int) -> None:
    """Replace the dependency of `attempt` on an earlier attempt with the summary `summary_seq`."""
    conversation_key = attempt.conversation_key
    tx.delete_rows(
        compaction_inputs,
        conversation_key=conversation_key,
        attempt=attempt.number,
        kind=InputKind.ATTEMPT,
    )
    delete_input(tx, conversation_key, attempt.number, InputKind.MESSAGE, summary_seq)
    insert_inputs(tx, conversation_key, attempt.number, InputKind.MESSAGE, [summary_seq])


def list_input_numbers(tx: Transaction, attempt: Attempt, kind: InputKind) -> list[int]:
    return tx.fetch_column(
        _NUMBERS, key=attempt.conversation_key, attempt=attempt.number, kind=kind
    )


def list_source_seqs(
    tx: Transaction, attempt: Attempt, after: int = 0, limit: int = MAX_INTEGER
) -> list[int]:
    return tx.fetch_column(
        _SEQS, key=attempt.conversation_key, attempt=attempt.number, after=after, limit=limit
    )


def scan_source_messages(tx: Transaction, attempt: Attempt) -> Iterator[Message]:
    if conversation := conversations.get_conversation(tx, attempt.conversation_key):
        yield from stream_by_seqs(tx, conversation, list_source_seqs(tx, attempt))


def list_non_source_messages(tx: Transaction, attempt: Attempt) -> list[Message]:
    """Return the active messages that `attempt` would not fold."""
    return select_messages(
        tx, _NON_SOURCE_MESSAGES, key=attempt.conversation_key, attempt=attempt.number
    )


def set_folded(tx: Transaction, attempt: Attempt, number: int) -> None:
    """Mark the source messages of `attempt` as folded by compaction `number`, or unfolded if 0."""
    tx.execute_statement(_FOLD, key=attempt.conversation_key, attempt=attempt.number, number=number)


def list_unapplied_dependents(
    tx: Transaction, conversation_key: int, kind: InputKind, numbers: list[int]
) -> list[tuple[int, int]]:
    """Return (attempt, compaction) for each unapplied attempt with an input in `numbers`."""
    return tx.fetch_rows(_UNAPPLIED_DEPENDENTS, key=conversation_key, kind=kind, numbers=numbers)


def list_applied_dependents(
    tx: Transaction, conversation_key: int, kind: InputKind, numbers: list[int]
) -> list[int]:
    """Return the numbers of the applied compactions that have an input in `numbers`."""
    return [
        number
        for _, number in tx.fetch_rows(
            _APPLIED_DEPENDENTS, key=conversation_key, kind=kind, numbers=numbers
        )
    ]


def list_unapplied_message_attempts(tx: Transaction, conversation_key: int) -> list[int]:
    return tx.fetch_column(_UNAPPLIED_MESSAGE_ATTEMPTS, key=conversation_key)


def find_source_summary(tx: Transaction, attempt: Attempt) -> Message | None:
    return next(
        iter(select_messages(tx, _SUMMARY, key=attempt.conversation_key, attempt=attempt.number)),
        None,
    )
