"""The short form of a message, which is computed once, when the message is stored.

A tool result is truncated, a user message has no images or files, and a reply has no thinking.
"""

from .. import tokens
from ..formats import items, parts, reasoning
from ..formats.items import FORMATS, Item

_MIN_TRUNCATED_TOKENS = 200
_MAX_CACHED_TRUNCATIONS = 10_000
# The next prompt often needs the same truncation. The cache holds only hashes and lengths, so it
# retains no text of a deleted message.
_truncation_cache: dict[tuple[int, str, int], tuple[int, int, int]] = {}


def build_short_form(item: Item, format: str, role: str, token_count: int) -> Item | None:
    """Return the short form of `item`, or None if it cannot be shortened."""
    if len(item) == 2 and isinstance(item.get("content"), str):
        return None
    if role == "assistant":
        stripped = reasoning.remove_signed_thinking(item)
        return None if stripped == item else stripped
    if role == "user" and _has_media(item.get("content")):
        kind = "input_text" if format == items.RESPONSES else "text"
        placeholder = {"type": kind, "text": parts.OMITTED_MEDIA_TEXT}
        content = [placeholder if _has_media(part) else part for part in item["content"]]
        return item | {"content": content}
    if role != "tool":
        return None
    if not (has_media := _has_media(item)) and token_count <= _MIN_TRUNCATED_TOKENS:
        return None
    min_tokens = _MIN_TRUNCATED_TOKENS + items.count_item_tokens(
        FORMATS[format].replace_output(item, ""), format
    )
    if not has_media and token_count <= min_tokens:
        return None
    return truncate_tool_result(item, format, token_count, min_tokens)[0]


def _has_media(value: object) -> bool:
    return any(parts.iterate_media(value))


def truncate_tool_result(
    result: Item, format: str, token_count: int, max_tokens: int
) -> tuple[Item, int]:
    """Truncate `result` to its head and tail, and return it with its new token count.

    `token_count` is the size of `result` before truncation.
    """
    codec = FORMATS[format]
    text = parts.join_text(codec.to_chat(result)["content"])
    marker = f"\n[… clipped from {token_count} tokens …]\n"
    overhead = items.count_item_tokens(codec.replace_output(result, ""), format)
    head_length, tail_length, text_tokens = _compute_truncation(text, marker, max_tokens - overhead)
    output = text[:head_length] + marker + text[len(text) - tail_length :]
    return codec.replace_output(result, output), overhead + text_tokens


def _compute_truncation(text: str, marker: str, max_tokens: int) -> tuple[int, int, int]:
    """Return the lengths of the head and the tail in characters, and their tokens with `marker`."""
    cache_key = hash(text), marker, max_tokens
    if truncation := _truncation_cache.get(cache_key):
        return truncation
    kept_tokens = max_tokens - tokens.count_tokens(marker)
    # Concatenation can change the token boundaries, so the result is counted again.
    while True:
        head = tokens.take_first_tokens(text, kept_tokens // 2)
        tail = tokens.take_last_tokens(text[len(head) :], kept_tokens // 2)
        token_count = tokens.count_tokens(head + marker + tail)
        if token_count <= max_tokens or kept_tokens <= 0:
            break
        kept_tokens -= max(token_count - max_tokens, 2)
    if len(_truncation_cache) >= _MAX_CACHED_TRUNCATIONS:
        _truncation_cache.clear()
    _truncation_cache[cache_key] = truncation = len(head), len(tail), token_count
    return truncation
