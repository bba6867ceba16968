"""Context blocks."""

from enum import StrEnum
from typing import NamedTuple

from .. import ids


class BlockKind(StrEnum):
    TEXT = "TEXT"
    DOCUMENT = "DOCUMENT"
    REPOSITORY = "REPOSITORY"
    URL = "URL"
    HUBSPOT = "HUBSPOT"
    SHAREPOINT = "SHAREPOINT"
    GOOGLE_DRIVE = "GOOGLE_DRIVE"


class Block(NamedTuple):
    conversation_key: int
    number: int
    position: int
    kind: str
    tokens: int
    created_at: int
    enabled: bool = True
    summary_of: int = 0
    folded_by: int = 0
    edited: bool = False
    # The time of the last attempt to fetch a live block's source, and its error message.
    read_at: int = 0
    error: str | None = None
    source: str | None = None
    title: str = ""
    content: str = ""

    @property
    def id(self) -> str:
        return ids.format_child_id(ids.Kind.BLOCK, self.conversation_key, self.number)

    @property
    def is_live(self) -> bool:
        return self.source is not None

    @property
    def last_read(self) -> int | None:
        return self.read_at if self.is_live and self.read_at else None

    @property
    def compactable(self) -> bool:
        return not self.is_live
