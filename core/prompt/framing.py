"""Wrapping blocks, summaries and recalled text in tags that identify them as reference material."""

import re
from html import escape

from ..formats.chat import ChatMessage, count_message_tokens

_CLOSING_TAG = re.compile(r"<(?=\s{0,20}/\s{0,20}(?:document|summary|recalled)\b)", re.IGNORECASE)


def _wrap_text(tag: str, attributes: str, text: str) -> ChatMessage:
    # Closing tags are escaped, so that `text` cannot end its element.
    escaped_text = _CLOSING_TAG.sub("&lt;", text)
    return {"role": "user", "content": f"<{tag} {attributes}>\n{escaped_text}\n</{tag}>"}


def frame_block(title: str, content: str) -> ChatMessage:
    return _wrap_text("document", f'title="{escape(title)}" use="reference only"', content)


def frame_summary(text: str) -> ChatMessage:
    return _wrap_text("summary", 'of="the earlier conversation"', text)


def frame_recall(text: str, is_owner_scope: bool) -> ChatMessage:
    source = "this user's conversations" if is_owner_scope else "earlier in this conversation"
    return _wrap_text("recalled", f'from="{source}"', text)


def count_block_tokens(title: str, content: str) -> int:
    return count_message_tokens(frame_block(title, content))


def count_summary_tokens(text: str) -> int:
    return count_message_tokens(frame_summary(text))
