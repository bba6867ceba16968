"""Storing imported conversations, each atomically, in transactions of bounded size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.drafts import Draft
from ...core.errors import Conflict, Failure, ThreadfoldError, Unavailable
from ...core.records import Conversation, Message
from ...core.values import get_timestamp, sanitize_json
from ...persistence import conversations, imports
from ...persistence.sql import Transaction
from .. import history
from . import restore
from .matching import ImportHistory, find_import_history
from .sources import ImportSource, make_segment

MAX_MESSAGES_PER_WRITE = 250
MAX_CHARACTERS_PER_WRITE = 500_000
_LEASE_MICROSECONDS = 600_000_000


class PreparedConversation(NamedTuple):
    conversation: Conversation
    drafts: Sequence[Draft]
    archive: restore.PreparedArchive | None = None
    # None for Threadfold's own export, which is always restored as a new conversation.
    source: ImportSource | None = None


# An `ImportHistory` is that of an existing conversation, which the caller must extend.
StoreResult = Conversation | ImportHistory | Failure


def make_skip_failure(title: str | None, error: ThreadfoldError) -> Failure:
    return Failure(error.code, f'"{sanitize_json((title or "")[:100])}": {error}')


def split_into_chunks(drafts: Sequence[Draft]) -> Iterator[slice]:
    start = characters = 0
    for end, draft in enumerate(drafts):
        if end - start == MAX_MESSAGES_PER_WRITE or characters >= MAX_CHARACTERS_PER_WRITE:
            yield slice(start, end)
            start, characters = end, 0
        characters += len(draft.body)
    yield slice(start, None)


def store_batch(
    tx: Transaction, batch: Sequence[PreparedConversation | Failure]
) -> list[StoreResult]:
    # Every import inserts in fingerprint order, so concurrent imports cannot deadlock.
    order = sorted(
        (prepared.conversation.fingerprint, index, prepared)
        for index, prepared in enumerate(batch)
        if isinstance(prepared, PreparedConversation)
    )
    added = {index: _store_conversation(tx, prepared) for _, index, prepared in order}
    return [
        prepared if isinstance(prepared, Failure) else added[position]
        for position, prepared in enumerate(batch)
    ]


def _insert_conversation(tx: Transaction, prepared: PreparedConversation) -> Conversation:
    return conversations.insert_conversation(tx, prepared.conversation._replace(external_id=None))


def _find_extendable_history(
    tx: Transaction, prepared: PreparedConversation
) -> ImportHistory | None:
    """Return the history that `prepared` extends, if any. Raise `Conflict` if nothing is new."""
    conversations.check_not_imported(tx, prepared.conversation)
    if not (source := prepared.source):
        return None
    imported = find_import_history(tx, prepared.conversation, source, prepared.drafts)
    if imported and imported.count_imported_messages(source) == len(prepared.drafts):
        raise Conflict(conversations.ALREADY_IMPORTED)
    return imported


def _store_conversation(tx: Transaction, prepared: PreparedConversation) -> StoreResult:
    try:
        if imported := _find_extendable_history(tx, prepared):
            return imported
        conversation = _insert_conversation(tx, prepared)
    except Conflict as conflict:
        return make_skip_failure(prepared.conversation.title, conflict)
    return _finish_import(tx, prepared, *_add_messages(tx, prepared, conversation, slice(None)))


def _add_messages(
    tx: Transaction, prepared: PreparedConversation, conversation: Conversation, chunk: slice
) -> tuple[Conversation, list[Message]]:
    drafts = prepared.drafts[chunk]
    if not drafts:
        return conversation, []
    if prepared.archive:
        return restore.add_messages(
            tx, conversation, drafts, prepared.archive.exported.messages[chunk]
        )
    return history.append_drafts(tx, conversation, drafts)


def _finish_import(
    tx: Transaction,
    prepared: PreparedConversation,
    conversation: Conversation,
    rows: Sequence[Message],
) -> Conversation:
    if prepared.archive:
        conversation = restore.add_remaining_records(tx, conversation, prepared.archive, rows)
    if source := prepared.source:
        seqs = dict(zip(source.message_digests, (row.seq for row in rows), strict=True))
        updated_at = prepared.conversation.updated_at
        imports.add_segment(tx, make_segment(source, conversation.key, 0, updated_at, seqs))
    # A future timestamp would keep the conversation first in the list.
    active_at = max(0, min(prepared.conversation.updated_at, get_timestamp()))
    # If the exported conversation still exists, it keeps the unique `external_id`.
    is_external_id_used = conversations.find_by_external_id(tx, prepared.conversation)
    external_id = None if is_external_id_used else prepared.conversation.external_id
    return conversations.update_conversation(
        tx, conversation, updated_at=active_at, external_id=external_id
    )


def begin_chunked_import(
    tx: Transaction, prepared: PreparedConversation
) -> Conversation | ImportHistory:
    """Insert the conversation as hidden, so that it is purged if the import never finishes."""
    return _find_extendable_history(tx, prepared) or _renew_lease(
        tx, _insert_conversation(tx, prepared)
    )


def store_chunk(
    tx: Transaction, prepared: PreparedConversation, hidden: Conversation, chunk: slice
) -> tuple[Conversation, list[Message]]:
    _check_lease(hidden)
    updated, added = _add_messages(tx, prepared, hidden, chunk)
    return _renew_lease(tx, updated), added


def finish_chunked_import(
    tx: Transaction, prepared: PreparedConversation, hidden: Conversation, rows: Sequence[Message]
) -> Conversation:
    _check_lease(hidden)
    # Inserting a temporary row raises Conflict if a concurrent import has finished first.
    conversations.purge_batch(tx, _insert_conversation(tx, prepared).key)
    visible = conversations.update_conversation(
        tx, hidden, purge_after=None, fingerprint=prepared.conversation.fingerprint
    )
    return _finish_import(tx, prepared, visible, rows)


def _renew_lease(tx: Transaction, conversation: Conversation) -> Conversation:
    return conversations.hide_conversation(
        tx, conversation, purge_after=get_timestamp() + _LEASE_MICROSECONDS
    )


def _check_lease(hidden: Conversation) -> None:
    if (hidden.purge_after or 0) - get_timestamp() < _LEASE_MICROSECONDS // 2:
        raise Unavailable(
            f"The import stalled for more than {_LEASE_MICROSECONDS // 2_000_000} seconds between "
            "writes. Run it again."
        )
