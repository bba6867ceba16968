"""The options and results of operations. Their fields are the schema's fields in snake case."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from .errors import ThreadfoldError, create_error

type Json = dict[str, Any]
type Format = Literal["CHAT", "RESPONSES", "ANTHROPIC"]
type SummarySize = Literal["SMALL", "MEDIUM", "LARGE"]


class AutoCompaction(TypedDict, total=False):
    """The options of automatic compaction. An empty dict enables it with the defaults."""

    threshold: float
    size: SummarySize
    keep_recent: int


class Settings(TypedDict, total=False):
    """The settings of a conversation. A value of None restores that setting's default."""

    title: str | None
    system_prompt: str | None
    model: str | None
    window_size: Literal["SHORT", "MEDIUM", "LONG", "FULL"] | None
    window_mode: Literal["SLIDING", "STEPPED"] | None
    token_budget: int | None
    reserved_tokens: int | None
    recall_tokens: int | None
    recall_scope: Literal["CONVERSATION", "OWNER"] | None
    auto_compaction: AutoCompaction | None
    metadata: Any


class CompactionOptions(TypedDict, total=False):
    """The keyword arguments of `Conversation.compact`."""

    size: SummarySize
    max_tokens: int
    instructions: str
    keep_recent: int
    block_ids: list[str]
    model: str
    auto_confirm: bool


@dataclass(frozen=True)
class Failure:
    """The error that ended a background job, such as a compaction."""

    code: str
    message: str

    def exception(self) -> ThreadfoldError:
        """Return the exception that corresponds to `code`."""
        return create_error(self.code, self.message)


@dataclass(frozen=True)
class Message:
    """A stored message."""

    id: str
    role: Literal["SYSTEM", "DEVELOPER", "USER", "ASSISTANT", "TOOL"]
    content: str
    # The message exactly as it was appended, in its original format.
    item: Json
    status: Literal["COMMITTED", "STREAMING", "FAILED"]
    pinned: bool
    tokens: int
    metadata: Any


@dataclass(frozen=True)
class Prompt:
    """The input for the next model call, and its token count."""

    # Keyword arguments for the provider's SDK, such as `messages`.
    request: Json
    tokens: int
    token_budget: int
    omitted_messages: int
    should_compact: bool
    warnings: list[str]


@dataclass(frozen=True)
class Compaction:
    """A job that summarizes older messages, and its result."""

    id: str
    status: Literal["RUNNING", "READY", "APPLIED", "UNDONE", "CANCELLED", "FAILED"]
    summary: str | None
    tokens_before: int
    tokens_after: int | None
    warnings: list[str]
    error: Failure | None


@dataclass(frozen=True)
class Progress:
    """One progress update of a compaction."""

    stage: Literal["QUEUED", "READING", "SUMMARIZING", "CHECKING", "FINISHED"]
    fraction: float
    draft: str
    compaction: Compaction
