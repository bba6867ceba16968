"""Queries on branches and their messages. Branch number 0 is the active branch."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from ..core.records import Branch, Conversation, Message
from .messages import COMMITTED, NOT_SUMMARY, ON_ACTIVE_BRANCH, compute_batch_size, select_messages
from .sql import (
    MAX_INTEGER,
    InList,
    Statement,
    Transaction,
    bind_limit,
    bind_parameter,
    inline_constant,
)
from .tables import ON_INACTIVE_BRANCH, branches, messages

# Callers often stop a scan early.
_SCAN_BATCH_SIZE = 250

_branch, _message = branches.c, messages.c
_OF_CONVERSATION = select(branches).where(_branch.conversation_key == bind_parameter("key"))
_BY_NUMBERS = Statement(_OF_CONVERSATION.where(InList(_branch.number, "numbers")))
_FORKS_AFTER = Statement(_OF_CONVERSATION.where(InList(_branch.after_seq, "seqs")))
_NEWEST = Statement(
    _OF_CONVERSATION.where(_branch.number < bind_parameter("before"))
    .order_by(_branch.number.desc())
    .limit(bind_limit())
)
_COUNT = Statement(select(func.count()).where(_branch.conversation_key == bind_parameter("key")))
_HEADER_COLUMNS = [
    inline_constant("").label(column.name) if column.name in ("body", "metadata") else column
    for column in _message
]


def list_by_numbers(tx: Transaction, conversation_key: int, numbers: list[int]) -> list[Branch]:
    return list(
        map(Branch._make, tx.fetch_rows(_BY_NUMBERS, key=conversation_key, numbers=numbers))
    )


def get_branch(tx: Transaction, conversation_key: int, number: int) -> Branch | None:
    return next(iter(list_by_numbers(tx, conversation_key, [number])), None)


def list_forks_after(tx: Transaction, conversation_key: int, seqs: list[int]) -> list[Branch]:
    """Return the branches whose fork point is in `seqs`, newest first."""
    return sorted(
        map(Branch._make, tx.fetch_rows(_FORKS_AFTER, key=conversation_key, seqs=seqs)),
        reverse=True,
    )


def list_newest(
    tx: Transaction, conversation_key: int, limit: int = MAX_INTEGER, before: int = MAX_INTEGER
) -> list[Branch]:
    return list(
        map(Branch._make, tx.fetch_rows(_NEWEST, key=conversation_key, before=before, limit=limit))
    )


def count_branches(tx: Transaction, conversation_key: int) -> int:
    return tx.fetch_value(_COUNT, key=conversation_key)


def insert_branch(tx: Transaction, branch: Branch) -> None:
    tx.insert_rows(branches, [branch])


def set_fork_point(tx: Transaction, branch: Branch, seq: int) -> None:
    tx.update_row(branches, [branch.conversation_key, branch.number], {"after_seq": seq})


def delete_branch(tx: Transaction, branch: Branch) -> None:
    tx.delete_rows(branches, conversation_key=branch.conversation_key, number=branch.number)


def _build_range_filter(is_active: bool) -> ColumnElement[bool]:
    if is_active:
        in_range = (
            ON_ACTIVE_BRANCH
            & (_message.seq > bind_parameter("after"))
            & (_message.seq <= bind_parameter("until"))
        )
    else:
        # Only the index `messages_inactive` serves this range. With an equality on `branch`, a
        # planner may use the primary key instead, and read the messages of every later branch.
        position = tuple_(_message.branch, _message.seq)
        start, end = (
            tuple_(bind_parameter("branch_number"), bind_parameter(name))
            for name in ("after", "until")
        )
        in_range = ON_INACTIVE_BRANCH & (position > start) & (position <= end)
    return (_message.conversation_key == bind_parameter("key")) & in_range & NOT_SUMMARY


def _build_range_query(
    columns: Iterable[Any], is_active: bool, newest: bool = False
) -> Select[*tuple[Any, ...]]:
    order = [_message.seq] if is_active else [_message.branch, _message.seq]
    order = [column.desc() for column in order] if newest else order
    return (
        select(*columns).where(_build_range_filter(is_active)).order_by(*order).limit(bind_limit())
    )


@cache
def _build_headers_query(is_active: bool, newest: bool) -> Statement:
    return Statement(_build_range_query(_HEADER_COLUMNS, is_active, newest))


@cache
def _build_committed_query(is_active: bool) -> Statement:
    return Statement(_build_range_query(_message, is_active).where(COMMITTED))


@cache
def _build_move_statement(is_active: bool) -> Statement:
    return Statement(
        messages.update()
        .where(_build_range_filter(is_active))
        .values(branch=bind_parameter("target"))
    )


_MESSAGE_COUNT = Statement(select(func.count()).where(_build_range_filter(is_active=False)))

_child = messages.alias("child")
_PARENT_SEQ = (
    select(_message.seq)
    .where(
        _message.conversation_key == bind_parameter("key"),
        ON_ACTIVE_BRANCH,
        NOT_SUMMARY,
        _message.seq < _child.c.seq,
    )
    .order_by(_message.seq.desc())
    .limit(inline_constant(1))
    .scalar_subquery()
)
# `>=` is correct because no branch is empty. With `=`, PostgreSQL may scan all messages by seq.
_FIRST_SEQ = (
    select(_message.seq)
    .where(
        _message.conversation_key == bind_parameter("key"),
        ON_INACTIVE_BRANCH,
        _message.branch >= _branch.number,
    )
    .order_by(_message.branch, _message.seq)
    .limit(inline_constant(1))
    .scalar_subquery()
)
# These are two statements because a join may look up each message's parent once per branch.
_PARENTS = Statement(
    select(func.coalesce(_PARENT_SEQ, inline_constant(0)), _child.c.seq).where(
        _child.c.conversation_key == bind_parameter("key"), InList(_child.c.seq, "seqs")
    )
)
_FORKS_WITH_FIRST_SEQ = Statement(
    _OF_CONVERSATION.add_columns(_FIRST_SEQ).where(InList(_branch.after_seq, "seqs"))
)


def list_message_headers(
    tx: Transaction,
    conversation_key: int,
    branch: int,
    after: int = 0,
    until: int = MAX_INTEGER,
    limit: int = MAX_INTEGER,
    *,
    newest: bool = False,
) -> list[Message]:
    """Return a range of messages without their bodies and metadata, omitting summaries."""
    statement = _build_headers_query(not branch, newest)
    return select_messages(
        tx,
        statement,
        key=conversation_key,
        branch_number=branch,
        after=after,
        until=until,
        limit=limit,
    )


def scan_messages(
    tx: Transaction, conversation: Conversation, branch: int, after: int = 0
) -> Iterator[Message]:
    """Yield the committed messages of `branch` after the seq `after`, omitting summaries."""
    range_values = {"key": conversation.key, "branch_number": branch, "until": MAX_INTEGER}
    batch_size = min(compute_batch_size(conversation), _SCAN_BATCH_SIZE)
    while batch := select_messages(
        tx, _build_committed_query(not branch), **range_values, after=after, limit=batch_size
    ):
        yield from batch
        after = batch[-1].seq


def get_last_seq(
    tx: Transaction, conversation_key: int, branch: int, until: int = MAX_INTEGER
) -> int:
    """Return the seq of the last message of `branch` at or before `until`, or 0."""
    return sum(
        last.seq
        for last in list_message_headers(tx, conversation_key, branch, 0, until, 1, newest=True)
    )


def count_messages(tx: Transaction, branch: Branch) -> int:
    return tx.fetch_value(
        _MESSAGE_COUNT,
        key=branch.conversation_key,
        branch_number=branch.number,
        after=0,
        until=MAX_INTEGER,
    )


def list_alternatives(
    tx: Transaction, conversation_key: int, seqs: list[int]
) -> list[tuple[int, int, Branch]]:
    """Return the branches that fork from the active branch directly before a message in `seqs`.

    Each item is (the message's seq, the seq of the branch's first message, the branch), sorted.
    """
    child_by_parent = dict[int, int](tx.fetch_rows(_PARENTS, key=conversation_key, seqs=seqs))
    rows = tx.fetch_rows(_FORKS_WITH_FIRST_SEQ, key=conversation_key, seqs=list(child_by_parent))
    forks = [(first_seq, Branch._make(branch)) for *branch, first_seq in rows]
    return sorted(
        (child_by_parent[branch.after_seq], first_seq, branch) for first_seq, branch in forks
    )


def move_messages(
    tx: Transaction, conversation_key: int, branch: int, after: int, until: int, target: int
) -> None:
    tx.execute_statement(
        _build_move_statement(not branch),
        key=conversation_key,
        branch_number=branch,
        after=after,
        until=until,
        target=target,
    )
