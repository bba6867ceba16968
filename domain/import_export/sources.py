"""Identifying a transcript and its messages across the exports of another product."""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b, sha256
from typing import NamedTuple

from ...core.drafts import Draft
from ...core.records import Actor, Conversation, Message
from ...core.records.imports import ImportSegment
from ...core.transcript import Identity, Transcript
from ...core.values import to_json


class ImportSource(NamedTuple):
    actor: Actor
    origin: str | None
    identity: Identity
    digest: str
    # The result of `compute_message_digests`.
    message_digests: list[str]
    imported_at: int

    @property
    def has_id(self) -> bool:
        return self.identity != Identity.NO_ID


def describe_source(
    actor: Actor, transcript: Transcript, drafts: Sequence[Draft], imported_at: int
) -> ImportSource:
    message_digests = compute_message_digests(draft.body for draft in drafts)
    fields: list[object] = [actor.group, actor.subject, transcript.origin]
    if transcript.identity != Identity.UNIQUE_ID:
        index = next((index for index, draft in enumerate(drafts) if draft.role == "user"), 0)
        fields.append(message_digests[index])
        if transcript.identity == Identity.NO_ID:
            fields.append(drafts[index].created_at or transcript.title)
    digest = sha256(to_json(fields).encode()).hexdigest()
    return ImportSource(
        actor, transcript.origin, transcript.identity, digest, message_digests, imported_at
    )


def compute_message_digests(bodies: Iterable[str]) -> list[str]:
    """Return "<prefix digest>:<content digest>" for each of `bodies`.

    The prefix digest is a hash chain over the message and its predecessors. The content digest
    covers only the body and its occurrence number, so an edit of an earlier message preserves it.
    """
    digests, prefix_digest, occurrences = [], "", Counter[str]()
    for body_digest in map(_hash_text, bodies):
        prefix_digest = _hash_text(prefix_digest + body_digest)
        occurrences[body_digest] += 1
        digests.append(f"{prefix_digest}:{body_digest}{occurrences[body_digest]}")
    return digests


def get_content_digest(message_digest: str) -> str:
    return message_digest.partition(":")[2]


def _hash_text(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def compute_fingerprint(actor: Actor, header: str | None, drafts: Sequence[Draft]) -> str:
    return sha256(
        _serialize_header(actor, header) + b"".join(map(_serialize_message, drafts))
    ).hexdigest()


def count_fingerprinted_messages(
    source: ImportSource, conversation: Conversation, messages: Iterable[Draft | Message]
) -> int:
    """Return the length of the prefix of `messages` that has `conversation.fingerprint`, or 0."""
    fingerprint = sha256(_serialize_header(source.actor, source.origin))
    for count, message in enumerate(messages, 1):
        fingerprint.update(_serialize_message(message))
        if fingerprint.hexdigest() == conversation.fingerprint:
            return count
    return 0


def _serialize_header(actor: Actor, header: str | None) -> bytes:
    return to_json([actor.subject, header]).encode()


def _serialize_message(message: Draft | Message) -> bytes:
    return f"{message.created_at}{message.body}".encode()


def make_segment(
    source: ImportSource, conversation_key: int, number: int, updated_at: int, seqs: dict[str, int]
) -> ImportSegment:
    return ImportSegment(
        conversation_key, number, source.digest, source.imported_at, updated_at, to_json(seqs)
    )
