"""Formats passages as dated, attributed quotations within a token budget.

An ellipsis marks each omission, so that nonadjacent messages do not appear to be consecutive.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from .. import tokens
from ..records import SEQ_STEP
from ..text.dates import format_date
from ..text.punctuation import ELLIPSIS
from ..values import to_datetime
from .chunks import MessageAddress, SearchChunk
from .passages import Passage

# Counting tokens is slow, so a passage with more characters than this for each available token is
# skipped uncounted.
_MAX_CHARACTERS_PER_TOKEN = 6
_MIN_PREFIX_TOKENS = 3
_MAX_TITLE_LENGTH = 80


class Quotation(NamedTuple):
    text: str
    messages: list[MessageAddress]


def quote_passages(
    passages: Sequence[Passage], titles: Mapping[int, str], max_tokens: int
) -> Quotation | None:
    """Quote the best `passages` that fit in about `max_tokens`, oldest first.

    `passages` are in rank order. `titles` maps the keys of other conversations to their titles.
    """
    if not (ordered := _sort_chronologically(_select_passages(passages, titles, max_tokens))):
        return None
    addresses = dict.fromkeys(passage.chunk.address for passage in ordered)
    return Quotation(_format_quotation(ordered, titles), list(addresses))


def _select_passages(
    passages: Iterable[Passage], titles: Mapping[int, str], available_tokens: int
) -> list[Passage]:
    selected: list[Passage] = []
    headings, quoted_addresses = set[tuple[int, str]](), set[MessageAddress]()
    for passage in passages:
        if selected and len(passage.text) > _MAX_CHARACTERS_PER_TOKEN * (
            available_tokens - _MIN_PREFIX_TOKENS
        ):
            continue
        chunk = passage.chunk
        heading, (conversation_key, seq) = _format_heading(chunk, titles), chunk.address
        prefix = "" if chunk.address in quoted_addresses else f"{_get_speaker(chunk)}:"
        if (conversation_key, heading) not in headings:
            prefix = heading + prefix
        elif prefix and quoted_addresses.isdisjoint(
            [(conversation_key, seq - SEQ_STEP), (conversation_key, seq + SEQ_STEP)]
        ):
            prefix = f"{ELLIPSIS}\n{prefix}"
        if not selected:
            passage = passage.truncate_at_match(
                available_tokens - tokens.count_tokens(f"{prefix} {ELLIPSIS} {ELLIPSIS}")
            )
        token_count = tokens.count_tokens(f"{prefix} {passage.text.strip()}\n") + (
            not passage.is_whole
        )
        if passage.text and token_count <= available_tokens + (not selected):
            selected.append(passage)
            available_tokens -= token_count
            headings.add((conversation_key, heading))
            quoted_addresses.add(chunk.address)
    return selected


def _sort_chronologically(passages: Iterable[Passage]) -> list[Passage]:
    """Sort `passages` by time, but keep each conversation's messages in their own order."""
    ordered = sorted(passages, key=lambda p: (p.chunk.address, p.chunk.chunk_index, p.start))
    times: dict[Passage, int] = {}
    for _, group in groupby(ordered, lambda passage: passage.chunk.address.conversation_key):
        latest = -(2**63)
        for passage in group:
            times[passage] = latest = max(latest, passage.chunk.created_at)
    return sorted(ordered, key=times.__getitem__)


def _format_heading(chunk: SearchChunk, titles: Mapping[int, str]) -> str:
    source = ", this conversation" if titles else ""
    if chunk.conversation_key in titles:
        source = f', "{" ".join(titles[chunk.conversation_key][:_MAX_TITLE_LENGTH].split())}"'
    return f"[{format_date(to_datetime(chunk.created_at))}{source}]\n"


def _get_speaker(chunk: SearchChunk) -> str:
    return chunk.name or chunk.role


def _format_quotation(ordered: Iterable[Passage], titles: Mapping[int, str]) -> str:
    lines, heading, previous_address = [], "", MessageAddress(0, 0)
    for address, group in groupby(ordered, lambda passage: passage.chunk.address):
        passages = list(group)
        chunk = passages[0].chunk
        if (
            new_heading := _format_heading(chunk, titles)
        ) != heading or address.conversation_key != previous_address.conversation_key:
            lines.append(heading := new_heading)
        elif address.seq - previous_address.seq > SEQ_STEP:
            lines.append(f"{ELLIPSIS}\n")
        lines.append(f"{_get_speaker(chunk)}: {_join_passages(passages)}\n")
        previous_address = address
    return "".join(lines).removesuffix("\n")


def _join_passages(passages: Iterable[Passage]) -> str:
    """Join the `passages` of one message, with an ellipsis wherever text is omitted."""
    text, position, is_truncated = "", (0, 0), False
    for passage in passages:
        chunk = passage.chunk
        if (chunk.chunk_index, passage.start) == position:
            text += passage.text
        else:
            text = f"{text.rstrip()} {ELLIPSIS} {passage.text.lstrip()}"
        at_end = passage.end == len(chunk.text)
        position = (chunk.chunk_index + 1, 0) if at_end else (chunk.chunk_index, passage.end)
        is_truncated = position < (chunk.chunk_count, 0)
    return text.strip() + f" {ELLIPSIS}" * is_truncated
