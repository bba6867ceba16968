"""Rendering a conversation as human-readable Markdown."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from .formats import chat, parts
from .records import Block, Conversation, Message
from .values import to_datetime

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]<>#&|~]")
_BACKTICKS = re.compile("`+")
# A blank line does not close a code fence, a comment, or a tag such as <script>.
_MULTILINE_BLOCK_START = re.compile(r"^ {0,3}(?:```|~~~|<)", re.MULTILINE)
_MAX_PARSED_CHARACTERS = 200_000


def render_conversation(
    conversation: Conversation, blocks: Iterable[Block], messages: Iterable[Message]
) -> str:
    paragraphs = [f"# {_escape_inline(conversation.title)}"]
    if conversation.system_prompt:
        paragraphs += ["## System prompt", _fence_if_unclosed(conversation.system_prompt)]
    for block in blocks:
        state = "" if block.enabled else " (switched off)"
        paragraphs += [
            f"## Context: {_escape_inline(block.title)}{state}",
            _wrap_in_fence(block.content),
        ]
    for message in messages:
        paragraphs += _render_message(message)
    return "\n\n".join(paragraphs) + "\n"


def _render_message(message: Message) -> Iterator[str]:
    body = message.chat_message
    if message.exchange and body == {"role": "assistant", "content": ""}:
        return  # Reasoning items and hosted calls have no readable text.
    speaker = "Summary" if message.summary_of else _escape_inline(chat.get_speaker(body))
    time = f"{to_datetime(message.created_at):%Y-%m-%d %H:%M} UTC"
    flags = {"pinned": message.pinned, "folded": message.folded_by, "failed": message.error}
    yield f"## {' · '.join([speaker, time, *(flag for flag in flags if flags[flag])])}"
    if text := chat.extract_text(body) or str(body.get("refusal") or ""):
        yield _wrap_in_fence(text) if message.role == "tool" else _fence_if_unclosed(text)
    if isinstance(content := body.get("content"), list):
        yield from (
            f"*[{_escape_inline(part['type'])}]*" for part in content if not parts.is_text(part)
        )
    if calls := chat.extract_full_text({**body, "content": None}):
        yield _wrap_in_fence(calls)


def _escape_inline(text: str) -> str:
    return _SPECIAL_CHARACTERS.sub(r"\\\g<0>", " ".join(text.split()))


def _wrap_in_fence(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    return f"{fence}\n{text}\n{fence}"


@cache
def _get_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")


def _fence_if_unclosed(text: str) -> str:
    """Fence `text` if it has an unclosed block, which would absorb the Markdown that follows."""
    if not _MULTILINE_BLOCK_START.search(text):
        return text
    tokens = len(text) <= _MAX_PARSED_CHARACTERS and _get_block_parser().parse(f"{text}\n\n# Next")
    return text if tokens and tokens[-1].type == "heading_close" else _wrap_in_fence(text)
