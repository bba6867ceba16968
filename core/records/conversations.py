"""Conversations, their settings, and the actors that access them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from .. import ids
from ..chat_request import RequestTraits
from .compactions import CompactionSize

UNTITLED = "New conversation"


class WindowSize(StrEnum):
    SHORT = "SHORT"
    MEDIUM = "MEDIUM"
    LONG = "LONG"
    FULL = "FULL"


class WindowMode(StrEnum):
    SLIDING = "SLIDING"
    STEPPED = "STEPPED"


class RecallScope(StrEnum):
    CONVERSATION = "CONVERSATION"
    OWNER = "OWNER"


class ChangeKind(StrEnum):
    CONVERSATION_UPDATED = "CONVERSATION_UPDATED"
    CONVERSATION_DELETED = "CONVERSATION_DELETED"
    MESSAGES_ADDED = "MESSAGES_ADDED"
    MESSAGES_UPDATED = "MESSAGES_UPDATED"
    MESSAGES_DELETED = "MESSAGES_DELETED"
    BLOCKS_CHANGED = "BLOCKS_CHANGED"
    COMPACTION_CHANGED = "COMPACTION_CHANGED"


@dataclass(frozen=True, slots=True)
class Actor:
    """The authenticated caller: an application with an API key, or a user with a JWT."""

    group: str
    subject: str | None = None

    def can_access(self, conversation: Conversation) -> bool:
        return conversation.group_name == self.group and self.subject in (None, conversation.owner)


@dataclass(frozen=True, slots=True)
class AutoCompaction:
    threshold: float = 0.75
    size: str = CompactionSize.MEDIUM
    keep_recent: int = 10


class Conversation(NamedTuple):
    key: int
    group_name: str
    created_at: int
    updated_at: int
    owner: str | None = None
    external_id: str | None = None
    title: str = UNTITLED
    search_title: str = UNTITLED.casefold()
    # The seq of the title's source message: 0 if there is none yet, None if a caller set the title.
    title_seq: int | None = 0
    model: str | None = None
    window_size: str = WindowSize.MEDIUM
    window_mode: str = WindowMode.SLIDING
    token_budget: int | None = None
    reserved_tokens: int = 0
    recall_tokens: int = 0
    recall_scope: str = RecallScope.CONVERSATION
    auto_threshold: float | None = None
    auto_size: str | None = None
    auto_keep_recent: int | None = None
    # Set by an undo, until the next append.
    auto_compaction_paused: bool = False
    last_seq: int = 0
    # The shared counter that numbers blocks, branches, compactions and attempts.
    last_number: int = 0
    # The number of messages on the active branch, including folded ones.
    message_count: int = 0
    # Active messages are committed, on the active branch and not folded. A prompt can include them.
    active_count: int = 0
    active_tokens: int = 0
    # The greatest `row_length` that any message of the conversation has had.
    max_row_length: int = 0
    pin_count: int = 0
    block_count: int = 0
    live_block_count: int = 0
    # The seq of the reply that is streaming.
    reply_seq: int | None = None
    # The value of `last_seq` when the prompt last changed other than by an append.
    rewritten_seq: int = 0
    # Incremented by each change to stored messages, for optimistic concurrency control.
    revision: int = 0
    indexed_seq: int = 0
    # The estimated cost of indexing the messages after `indexed_seq`.
    pending_index_work: int = 0
    # Events are logged only until this time, which subscribers keep extending.
    watched_until: int = 0
    # The digest that detects a repeated import.
    fingerprint: str | None = None
    # Set while an import or a deletion hides the conversation: the time after which it is purged.
    purge_after: int | None = None
    system_tokens: int = 0
    system_prompt: str | None = None
    metadata: str | None = None
    # Space-separated names of the settings that a caller chose, where the server otherwise may.
    explicit_settings: str = ""

    @property
    def id(self) -> str:
        return ids.format_conversation_id(self.key)

    @property
    def snapshot_version(self) -> Conversation:
        """The record without the fields that background work changes.

        Equal values imply equal prompts.
        """
        return self._replace(indexed_seq=0, pending_index_work=0, watched_until=0, last_number=0)

    @property
    def auto_compaction(self) -> AutoCompaction | None:
        if self.auto_threshold is None or self.auto_size is None:
            return None
        return AutoCompaction(self.auto_threshold, self.auto_size, self.auto_keep_recent or 0)


class RequestFingerprint(NamedTuple):
    """The last request that the chat endpoint stored in a conversation."""

    conversation_key: int
    # The fingerprint of the request's history, or "" if the request had a chat id.
    digest: str
    # The length of the request's history, and the seq of its reply.
    message_count: int
    reply_seq: int
    has_system_prompt: bool
    offered_tools: bool
    streamed: bool

    @property
    def traits(self) -> RequestTraits:
        return RequestTraits(bool(self.offered_tools), bool(self.streamed))
