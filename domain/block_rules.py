"""The limits and permissions of context blocks."""

from ..adapters.sources import MAX_LINK_CHARACTERS
from ..core import limits
from ..core.errors import LimitExceeded
from ..core.records import Actor, BlockKind
from . import access

STORED_KINDS = (BlockKind.TEXT, BlockKind.DOCUMENT)


def check_kind_permission(actor: Actor, kind: str) -> None:
    if kind not in (*STORED_KINDS, BlockKind.URL):
        access.require_api_key(
            actor, f"use a {kind} block, which reads with the group's credentials"
        )


def check_text(title: str | None, content: str | None) -> None:
    limits.check_length("title", title, limits.TITLE_CHARACTERS)
    limits.check_length("content", content, limits.BLOCK_CHARACTERS)
    limits.check_not_blank("content", content)


def check_source(source: str | None) -> None:
    limits.check_length("source", source, MAX_LINK_CHARACTERS)


def check_block_count(block_count: int) -> None:
    if block_count > limits.BLOCKS:
        raise LimitExceeded(
            f"The conversation would have {block_count} blocks; the limit is {limits.BLOCKS}. "
            "Delete or compact blocks first."
        )
