"""The record of what was imported into a conversation, so that a later export can extend it."""

from typing import NamedTuple


class ImportSegment(NamedTuple):
    """The messages that one write imported into a conversation."""

    conversation_key: int
    # From 0, in the order of the writes.
    number: int
    # Identifies the conversation at its source, within the group and for the importing user.
    source_digest: str
    # When the import began. It is the same for every conversation of one file.
    imported_at: int
    # The time of the latest message in the export.
    source_updated_at: int
    # A JSON object from the digest of each message and its predecessors to the message's seq,
    # or to 0 if it was not stored. None if release 0.1 or 0.2 imported the conversation.
    encoded_seqs: str | None
