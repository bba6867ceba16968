"""Idempotency keys, which detect the retry of a request that has already been executed."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from ..core import limits
from ..core.errors import Conflict
from ..core.records import Conversation, Message
from ..core.values import to_json
from ..persistence import messages
from ..persistence.sql import MAX_INTEGER, Transaction


def compute_request_digest(request: Any, format: str | None = None) -> str:
    """Return the hash of `request`, prefixed with the `format` of its messages if it has one."""
    body_digest = sha256(to_json(request, sort_keys=True).encode()).hexdigest()
    return f"{format}:{body_digest}" if format else body_digest


def _is_same_request(digest: str, stored_digest: str, stored_messages: Sequence[Message]) -> bool:
    # Releases up to 0.2.0 stored no format prefix, so there the messages supply the format.
    format, _, body_digest = digest.rpartition(":")
    return stored_digest == digest or (
        stored_digest == body_digest and all(m.format == format for m in stored_messages)
    )


def find_previous_result(
    tx: Transaction, conversation: Conversation, idempotency_key: str | None, digest: str | None
) -> list[Message] | None:
    """Return the messages that an earlier request with `idempotency_key` added, or None."""
    if idempotency_key is None or digest is None:
        return None
    limits.check_not_blank("idempotencyKey", idempotency_key)
    limits.check_length("idempotencyKey", idempotency_key, limits.NAME_CHARACTERS)
    if (
        stored_record := messages.get_idempotency_record(tx, conversation.key, idempotency_key)
    ) is None:
        return None
    stored_digest, first_seq, last_seq = stored_record
    rows = messages.list_between(tx, conversation.key, first_seq - 1, last_seq + 1, MAX_INTEGER)
    added = [message for message in rows if not message.summary_of]
    if not _is_same_request(digest, stored_digest, added):
        raise Conflict(
            "`idempotencyKey` was already used with other messages or another `format`. "
            "Use a new idempotency key."
        )
    return added


def record_result(
    tx: Transaction, idempotency_key: str | None, digest: str | None, added: Sequence[Message]
) -> None:
    if idempotency_key is not None and digest and added:
        messages.insert_idempotency_record(tx, idempotency_key, digest, added)
