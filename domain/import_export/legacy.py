"""Recognising conversations that release 0.1 or 0.2 imported, which recorded only a fingerprint."""

import json
from collections.abc import Sequence

from ...core.drafts import Draft
from ...core.formats import chat
from ...core.records import Conversation, Message, number_to_seq
from ...core.records.imports import ImportSegment
from ...core.transcript import Identity
from ...persistence import messages
from ...persistence.sql import Transaction
from .sources import (
    ImportSource,
    compute_message_digests,
    count_fingerprinted_messages,
    make_segment,
)


def get_source_digest(conversation: Conversation) -> str:
    """Return the `source_digest` that the migration assigned to a legacy import."""
    return f"{conversation.group_name}:{conversation.created_at}"


def reconstruct_segment(
    tx: Transaction, conversation: Conversation, source: ImportSource, drafts: Sequence[Draft]
) -> ImportSegment | None:
    """Return the segment of the original import, or None if `conversation` has another source.

    The fingerprint covers the origin and the imported messages. The fingerprint is verified against
    the file, which works if messages were edited in Threadfold, and then against the stored
    messages, which works if messages were edited at the source or the reader now produces different
    text.
    """
    if count := count_fingerprinted_messages(source, conversation, drafts):
        seqs = {
            digest: number_to_seq(n) for n, digest in enumerate(source.message_digests[:count], 1)
        }
        updated_at = max(draft.created_at or 0 for draft in drafts[:count])
        return make_segment(source, conversation.key, 0, updated_at, seqs)
    stored = [row for row in messages.scan_messages(tx, conversation) if not row.summary_of]
    if not (imported := stored[: count_fingerprinted_messages(source, conversation, stored)]):
        return None
    aligned = _align_messages(imported, drafts)
    # Other conversations may have this origin, so a user message must match too.
    shares_prompt = any(
        seq and draft.role == "user" for seq, draft in zip(aligned, drafts, strict=False)
    )
    if not shares_prompt and source.identity != Identity.UNIQUE_ID:
        return None
    seqs = dict(zip(source.message_digests, aligned, strict=False))
    unmatched = imported[sum(map(bool, aligned)) :]
    bodies = (message.body for message in (*drafts[: len(aligned)], *unmatched))
    digests = compute_message_digests(bodies)[len(aligned) :]
    seqs |= zip(digests, (row.seq for row in unmatched), strict=True)
    return make_segment(source, conversation.key, 0, max(row.created_at for row in imported), seqs)


def _align_messages(imported: Sequence[Message], drafts: Sequence[Draft]) -> list[int]:
    """Return the seq of each draft in the common prefix, or 0 for a prompt that 0.2 omitted."""
    seqs: list[int] = []
    for row in imported:
        for index in range(len(seqs), len(drafts)):
            if _is_same_message(row, drafts[index]):
                seqs += [0] * (index - len(seqs)) + [row.seq]
                break
            if drafts[index].role != "user":
                return seqs
        else:
            break
    return seqs


def _is_same_message(row: Message, draft: Draft) -> bool:
    """Return whether `draft` equals `row`, ignoring markers that an earlier release kept."""
    if (row.role, row.created_at) != (draft.role, draft.created_at):
        return False
    if row.body == draft.body:
        return True
    stored_characters = iter(chat.extract_text(row.chat_message))
    text = chat.extract_text(json.loads(draft.body))
    return all(character in stored_characters for character in text if character.isalnum())
