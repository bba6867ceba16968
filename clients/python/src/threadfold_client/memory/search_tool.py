"""The `search_history` tool, with which an agent retrieves folded or clipped messages."""

import re
from bisect import bisect_left
from itertools import zip_longest

from ..errors import InvalidInput, NotFound
from ..plans import Plan
from ..records import Json
from ..remote import RemoteConversation

NAME = "search_history"
DESCRIPTION = (
    "Search all of this conversation, including messages that were summarised and tool output "
    "that was clipped. Give `query` (a few exact words) to find messages, or `message_id` and "
    "`offset` from a result to continue reading."
)
# Stored results of this tool are recognized by this heading, so it must not change.
_RESULT_HEADING = "From the history:"
_MAX_RESULTS = 5
_EXCERPT_CHARACTERS = 500
_PAGE_CHARACTERS = 3000

_MESSAGE_SELECTION = "{ id role content chatMessage summaryOf { id } }"
# The query over-fetches, because summaries and this tool's own messages are filtered out.
_SEARCH_QUERY = f"""query ($id: ID!, $query: String!) {{ conversation(id: $id) {{
  searchMessages(query: $query, first: {3 * _MAX_RESULTS}) {_MESSAGE_SELECTION} }} }}"""
# Reading through the conversation prevents the model from reading another conversation's message.
_MESSAGE_QUERY = f"""query ($id: ID!, $message: ID!) {{ conversation(id: $id) {{
  messages(around: $message, first: 3, includeFolded: true) {{
    nodes {_MESSAGE_SELECTION} }} }} }}"""


def search_history(
    conversation: RemoteConversation, query: str, message_id: str, offset: int
) -> Plan[str]:
    """Return one page of the message `message_id` if it is given, or else matches for `query`."""
    if message_id:
        output = yield from _read_message(conversation, message_id.strip(), query, offset)
    else:
        output = yield from _search_messages(conversation, query)
    return f"{_RESULT_HEADING}\n\n{output}"


def _search_messages(conversation: RemoteConversation, query: str) -> Plan[str]:
    result = yield from conversation.execute_operation(_SEARCH_QUERY, query=query)
    excerpts = []
    for message in result["searchMessages"] if result else ():
        text = _get_searchable_text(message)
        if not message["summaryOf"] and not text.startswith((_RESULT_HEADING, f"{NAME}(")):
            start = _find_excerpt_start(text, query)
            excerpts.append(_format_excerpt(message, text, start, _EXCERPT_CHARACTERS))
    return "\n\n".join(excerpts[:_MAX_RESULTS]) or "No message matches `query`. Try other words."


def _read_message(
    conversation: RemoteConversation, message_id: str, query: str, offset: int
) -> Plan[str]:
    try:
        result = yield from conversation.execute_operation(_MESSAGE_QUERY, message=message_id)
    except NotFound, InvalidInput:
        result = None
    neighbors = result["messages"]["nodes"] if result else []
    for message, next_message in zip_longest(neighbors, neighbors[1:]):
        if message["id"] == message_id:
            text = _get_searchable_text(message)
            start = max(offset, 0) or _find_excerpt_start(text, query)
            footer = f"\n[next: {next_message['id']}]" if next_message else ""
            return _format_excerpt(message, text, start, _PAGE_CHARACTERS) + footer
    return f"No message has the `message_id` {message_id!r}. Search with `query` first."


def _get_searchable_text(message: Json) -> str:
    """Return the content of `message`, followed by its tool calls."""
    functions = (call.get("function") for call in message["chatMessage"].get("tool_calls") or ())
    calls = ["{name}({arguments})".format_map(function) for function in functions if function]
    return "\n".join(filter(None, [message["content"], *calls]))


def _find_excerpt_start(text: str, query: str) -> int:
    """Return the offset of the excerpt that best covers `query`, weighting rare words higher."""
    words = set(re.findall(r"\w+", query.lower()))
    offsets_by_word = [
        [match.start() for match in re.finditer(re.escape(word), text, re.IGNORECASE)]
        for word in words
    ]
    rarest_first = sorted(filter(None, offsets_by_word), key=len)
    if not rarest_first or len(text) <= _EXCERPT_CHARACTERS:
        return 0

    def score_excerpt(start: int) -> float:
        end = start + _EXCERPT_CHARACTERS
        return sum(
            1 / len(offsets)
            for offsets in rarest_first
            if bisect_left(offsets, start) < bisect_left(offsets, end)
        )

    candidates = (max(offset - _EXCERPT_CHARACTERS // 3, 0) for offset in rarest_first[0])
    return max(candidates, key=score_excerpt)


def _format_excerpt(message: Json, text: str, start: int, max_length: int) -> str:
    end = min(start + max_length, len(text))
    span = f", offset {start} to {end} of {len(text)}" if start or end < len(text) else ""
    return f"[{message['id']}, {message['role'].lower()}{span}]\n{text[start:end]}"
