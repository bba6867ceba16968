"""Resolves a reply such as "the second one" or "(b)" to the option that it selects."""

import re

from ...text.blocks import BlockType
from .records import Segment

_ORDINALS = (
    r"1(?:st)?|first|一|①|a(?=\))|^a(?=\.|$)",
    r"2(?:nd)?|second|二|②|b",
    r"3(?:rd)?|third|三|③|c",
    r"4(?:th)?|fourth|四|④|d",
)
_CHOICE = re.compile(
    rf"(?<![a-z\d'’])(?:{'|'.join(f'({ordinal})' for ordinal in _ORDINALS)})(?![a-z\d'’:])",
    re.IGNORECASE,
)
_LEADING_MARKER = re.compile(r"\(?[a-d1-4][.)] ", re.IGNORECASE)
_MAX_CHOICE_TOKENS = 9
_INLINE_OPTIONS = re.compile(r"\([1a]\).*\([2b]\)")


def find_selected_option(options: list[Segment], reply: Segment) -> Segment | None:
    """Return the list item that `reply` selects, or the sentence that contains the options."""
    marker = _LEADING_MARKER.match(reply.text)
    text = reply.text if reply.tokens <= _MAX_CHOICE_TOKENS else marker[0] if marker else ""
    if not (choice := _CHOICE.search(text)) or not choice.lastindex:
        return None
    for segment in reversed(options):
        if _INLINE_OPTIONS.search(segment.text):
            return segment
        if segment.block_type is BlockType.ITEM:
            items = [s for s in options if s.block is segment.block and s.text[0] != " "]
            items = [item for item in items if item.line_start_index == item.index]
            return items[choice.lastindex - 1] if choice.lastindex <= len(items) else None
    return None
