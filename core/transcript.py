"""A conversation as read from a file, before it is stored."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from .formats.chat import ChatMessage

# The value of "format" in Threadfold's own export.
ARCHIVE_FORMAT = "threadfold"


class Identity(Enum):
    """How reliably `Transcript.origin` identifies a conversation across exports."""

    UNIQUE_ID = auto()
    # Other conversations may have the same id, as the subagents of a Claude Code session do.
    SHARED_ID = auto()
    # The origin is a title, or None.
    NO_ID = auto()


@dataclass(frozen=True, slots=True)
class Transcript:
    title: str
    # OpenAI chat messages, each with `created_at` (ISO 8601) if the file has a timestamp.
    messages: list[ChatMessage]
    # Distinguishes transcripts that have the same messages. An example is "chatgpt:<uuid>".
    origin: str | None = None
    created_at: datetime | None = None
    # The length of the conversation's JSON in the file.
    characters: int = field(default=0, compare=False)
    identity: Identity = field(default=Identity.NO_ID, compare=False)


@dataclass(frozen=True, slots=True)
class RawArchive:
    """A conversation in Threadfold's lossless export format, before validation."""

    document: dict[str, Any]
    characters: int = field(default=0, compare=False)

    @property
    def title(self) -> str:
        settings = self.document.get("settings")
        title = isinstance(settings, dict) and settings.get("title")
        return title if isinstance(title, str) else "A Threadfold export"

    @property
    def messages(self) -> list[Any]:
        entries = self.document.get("messages")
        return entries if isinstance(entries, list) else []
