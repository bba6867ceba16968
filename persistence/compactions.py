"""Queries on compactions, their attempts, and the completed chunks of model summaries."""

import json
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import func, select

from ..core.records import Attempt, Compaction, CompactionState
from ..core.summaries.model.writer import SummaryChunk
from ..core.usage import Usage
from ..core.values import to_json
from .sql import MAX_INTEGER, InList, Statement, Transaction, bind_limit, bind_parameter
from .tables import (
    RUNNING,
    compaction_attempts,
    compaction_inputs,
    compactions,
    conversations,
    summary_chunks,
)

_compaction, _attempt = compactions.c, compaction_attempts.c
_OF_CONVERSATION = _compaction.conversation_key == bind_parameter("key")
_WITH_ATTEMPT = select(compactions, compaction_attempts).join(
    compaction_attempts,
    (_attempt.conversation_key == _compaction.conversation_key)
    & (_attempt.number == _compaction.attempt),
)
_WITH_GROUP = compactions.join(conversations)
_STATE_FIELD_COUNT = len(CompactionState._fields)

_BY_NUMBERS = Statement(
    _WITH_ATTEMPT.where(_OF_CONVERSATION, InList(_compaction.number, "numbers"))
)
_NEWEST = Statement(
    _WITH_ATTEMPT.where(_OF_CONVERSATION, _compaction.number < bind_parameter("before"))
    .order_by(_compaction.number.desc())
    .limit(bind_limit())
)
_SUSPENDED = Statement(
    _WITH_ATTEMPT.where(_OF_CONVERSATION, _compaction.restore_after.is_not(None))
)
_ATTEMPT = Statement(
    select(compaction_attempts).where(
        _attempt.conversation_key == bind_parameter("key"),
        _attempt.number == bind_parameter("number"),
    )
)
_COUNT = Statement(select(func.count()).where(_OF_CONVERSATION))
_AUTOMATIC = Statement(
    select(compactions)
    .where(_OF_CONVERSATION, _compaction.automatic)
    .order_by(_compaction.number.desc())
    .limit(10)
)
_CURRENT_ATTEMPT = Statement(
    select(_compaction.attempt).where(
        _OF_CONVERSATION, _compaction.number == bind_parameter("number"), RUNNING
    )
)
_RUNNING_MESSAGE_COMPACTION = Statement(
    select(_compaction.number)
    .where(_OF_CONVERSATION, RUNNING, _compaction.chosen_blocks.is_(None))
    .limit(1)
)
_RUNNING = Statement(
    select(
        conversations.c.group_name,
        _compaction.conversation_key,
        _compaction.number,
        _compaction.attempt,
    )
    .select_from(_WITH_GROUP)
    .where(RUNNING)
)
_RUNNING_COUNT = Statement(
    select(func.count())
    .select_from(_WITH_GROUP)
    .where(RUNNING, conversations.c.group_name == bind_parameter("group"))
)
_CHUNKS = Statement(
    select(summary_chunks.c.digest, summary_chunks.c.text, summary_chunks.c.usage).where(
        summary_chunks.c.conversation_key == bind_parameter("key"),
        summary_chunks.c.compaction == bind_parameter("number"),
    )
)
_TRANSFER_CHUNKS = Statement(
    summary_chunks.update()
    .where(
        summary_chunks.c.conversation_key == bind_parameter("key"),
        summary_chunks.c.compaction == bind_parameter("old"),
    )
    .values(compaction=bind_parameter("new"))
)


def _select_compactions(tx: Transaction, statement: Statement, **values: Any) -> list[Compaction]:
    return [
        Compaction(
            CompactionState._make(row[:_STATE_FIELD_COUNT]), Attempt._make(row[_STATE_FIELD_COUNT:])
        )
        for row in tx.fetch_rows(statement, **values)
    ]


def get_compaction(tx: Transaction, conversation_key: int, number: int) -> Compaction | None:
    return next(iter(list_by_numbers(tx, conversation_key, [number])), None)


def list_by_numbers(tx: Transaction, conversation_key: int, numbers: list[int]) -> list[Compaction]:
    return _select_compactions(tx, _BY_NUMBERS, key=conversation_key, numbers=numbers)


def list_suspended(tx: Transaction, conversation_key: int) -> list[Compaction]:
    return _select_compactions(tx, _SUSPENDED, key=conversation_key)


def prevent_restoration(tx: Transaction, conversation_key: int, number: int) -> None:
    tx.update_row(compactions, [conversation_key, number], {"restore_after": None})


def get_attempt(tx: Transaction, conversation_key: int, number: int) -> Attempt:
    return Attempt._make(tx.fetch_row(_ATTEMPT, key=conversation_key, number=number))


def list_newest(
    tx: Transaction, conversation_key: int, limit: int, before: int = MAX_INTEGER
) -> list[Compaction]:
    return _select_compactions(tx, _NEWEST, key=conversation_key, before=before, limit=limit)


def count_compactions(tx: Transaction, conversation_key: int) -> int:
    return tx.fetch_value(_COUNT, key=conversation_key)


def list_latest_automatic(tx: Transaction, conversation_key: int) -> list[CompactionState]:
    return list(map(CompactionState._make, tx.fetch_rows(_AUTOMATIC, key=conversation_key)))


def is_running(tx: Transaction, conversation_key: int, number: int, attempt: int) -> bool:
    return tx.fetch_value(_CURRENT_ATTEMPT, key=conversation_key, number=number) == attempt


def find_running_message_compaction(tx: Transaction, conversation_key: int) -> int | None:
    """Return the number of a running compaction of messages, if there is one."""
    return tx.fetch_value(_RUNNING_MESSAGE_COMPACTION, key=conversation_key)


def list_running(tx: Transaction) -> list[tuple[str, int, int, int]]:
    """Return (group, conversation key, number, attempt) for every running compaction."""
    return tx.fetch_rows(_RUNNING)


def count_running(tx: Transaction, group: str) -> int:
    return tx.fetch_value(_RUNNING_COUNT, group=group)


def insert_compaction(tx: Transaction, compaction: Compaction) -> None:
    tx.insert_rows(compactions, [compaction.state])
    insert_attempt(tx, compaction.attempt)


def insert_attempt(tx: Transaction, attempt: Attempt) -> None:
    tx.insert_rows(compaction_attempts, [attempt])


def update_compaction(tx: Transaction, compaction: Compaction, **changes: Any) -> Compaction:
    tx.update_row(compactions, [compaction.conversation_key, compaction.number], changes)
    return replace(compaction, state=compaction.state._replace(**changes))


def update_current_attempt(tx: Transaction, compaction: Compaction, **changes: Any) -> Compaction:
    update_attempt(tx, compaction.conversation_key, compaction.attempt.number, changes)
    return replace(compaction, attempt=compaction.attempt._replace(**changes))


def update_attempt(
    tx: Transaction, conversation_key: int, attempt: int, changes: dict[str, Any]
) -> None:
    tx.update_row(compaction_attempts, [conversation_key, attempt], changes)


def delete_attempt(tx: Transaction, conversation_key: int, attempt: int) -> None:
    tx.delete_rows(compaction_inputs, conversation_key=conversation_key, attempt=attempt)
    tx.delete_rows(compaction_attempts, conversation_key=conversation_key, number=attempt)


def load_summary_chunks(
    tx: Transaction, conversation_key: int, number: int
) -> dict[str, SummaryChunk]:
    rows = tx.fetch_rows(_CHUNKS, key=conversation_key, number=number)
    return {digest: SummaryChunk(text, Usage(**json.loads(usage))) for digest, text, usage in rows}


def insert_summary_chunk(
    tx: Transaction, conversation_key: int, number: int, digest: str, chunk: SummaryChunk
) -> None:
    # A replica that resumes after a pause can complete a chunk that its successor also stored.
    tx.delete_rows(
        summary_chunks, conversation_key=conversation_key, compaction=number, digest=digest
    )
    tx.insert_rows(
        summary_chunks,
        [(conversation_key, number, digest, to_json(asdict(chunk.usage)), chunk.text)],
    )


def delete_summary_chunks(tx: Transaction, conversation_key: int, number: int) -> None:
    tx.delete_rows(summary_chunks, conversation_key=conversation_key, compaction=number)


def delete_all_summary_chunks(tx: Transaction, conversation_key: int) -> None:
    tx.delete_rows(summary_chunks, conversation_key=conversation_key)


def transfer_summary_chunks(
    tx: Transaction, conversation_key: int, old_number: int, new_number: int
) -> None:
    tx.execute_statement(_TRANSFER_CHUNKS, key=conversation_key, old=old_number, new=new_number)
