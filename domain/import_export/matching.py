"""Finding the conversation that an earlier export of a transcript was imported into."""

import json
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...core.drafts import Draft
from ...core.records import Conversation
from ...persistence import conversations, imports, messages
from ...persistence.sql import MAX_INTEGER, Transaction
from . import legacy
from .sources import ImportSource, get_content_digest

# Only transcripts without ids, or with equal creation times, have more than a few candidates.
_MAX_CANDIDATES = 20


@dataclass(slots=True)
class ImportHistory:
    """A cache of the merged import segments of one conversation."""

    conversation_key: int
    segment_count: int = 0
    source_updated_at: int = 0
    seqs_by_digest: dict[str, int] = field(default_factory=dict)
    # The seq of the most recently imported copy of each message, on any branch.
    seqs_by_content_digest: dict[str, int] = field(default_factory=dict)

    def load_segments(self, tx: Transaction) -> None:
        for segment in imports.get_segments(tx, self.conversation_key, self.segment_count):
            for digest, seq in json.loads(segment.encoded_seqs or "{}").items():
                self.seqs_by_digest[digest] = seq
                self.seqs_by_content_digest[get_content_digest(digest)] = seq
            self.source_updated_at = max(self.source_updated_at, segment.source_updated_at)
            self.segment_count = segment.number + 1

    def count_imported_messages(self, source: ImportSource) -> int:
        """Return how many leading messages of `source` have been imported."""
        known = self.seqs_by_digest
        return bisect(source.message_digests, False, key=lambda digest: digest not in known)

    def is_deleted(self, tx: Transaction, digest: str) -> bool:
        """Return whether the last imported message with the content of `digest` was deleted."""
        seq = self.seqs_by_content_digest.get(get_content_digest(digest))
        return seq is not None and not messages.get_message(tx, self.conversation_key, seq)


def find_import_history(
    tx: Transaction, new_conversation: Conversation, source: ImportSource, drafts: Sequence[Draft]
) -> ImportHistory | None:
    """Return the history of the stored conversation that shares most messages with `drafts`."""
    matches = [
        (count, -len(history.seqs_by_digest), history)
        for history in _load_candidates(tx, new_conversation, source, drafts)
        # Without an id, an edit cannot be told from another conversation that starts the same.
        if (count := history.count_imported_messages(source))
        in (len(drafts), len(history.seqs_by_digest))
        or source.has_id
    ]
    return max(matches, key=lambda match: match[:2])[2] if matches else None


def _load_candidates(
    tx: Transaction, new_conversation: Conversation, source: ImportSource, drafts: Sequence[Draft]
) -> Iterator[ImportHistory]:
    # Two transcripts without ids in one file are two conversations.
    before = MAX_INTEGER if source.has_id else source.imported_at
    legacy_digest = legacy.get_source_digest(new_conversation)
    for conversation in _lock_conversations(tx, source, legacy_digest, MAX_INTEGER):
        is_legacy = imports.get_segments(tx, conversation.key)[0].encoded_seqs is None
        if is_legacy and (segment := legacy.reconstruct_segment(tx, conversation, source, drafts)):
            imports.remove_segments(tx, conversation.key)
            imports.add_segment(tx, segment._replace(imported_at=0))
    for conversation in _lock_conversations(tx, source, source.digest, before):
        history = ImportHistory(conversation.key)
        history.load_segments(tx)
        yield history


def _lock_conversations(
    tx: Transaction, source: ImportSource, digest: str, before: int
) -> Iterator[Conversation]:
    for conversation_key in imports.find_conversation_keys(tx, digest, before, _MAX_CANDIDATES):
        if (
            conversation := conversations.get_conversation(tx, conversation_key)
        ) and source.actor.can_access(conversation):
            yield conversation
