"""Allocates a summary's tokens to its sources, prioritising text that cannot be regenerated."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import sumprod
from typing import NamedTuple

from ...tokens import count_tokens
from ..request import Source, SummaryRequest
from .splitting import InputChunk, label_source, pack_chunks

# Tokens of a user message beyond this many are usually pasted, and get the lowest priority.
_MAX_TYPED_TOKENS = 1000
# The maximum allocation for a tool result, and for an assistant message with tool calls.
_MAX_RECORD_TOKENS = {"tool": 150, "assistant": 400}
# The tokens of a date line and a speaker label.
_LABEL_TOKENS = 12
# The fraction of the tokens that is reserved for each lower priority, if it needs them.
_RESERVED_FRACTION = 0.15
_OVERVIEW_LABEL = "[Overview] "
_OVERVIEW_LINE = re.compile(rf"^{re.escape(_OVERVIEW_LABEL)}.*\n*", re.MULTILINE)


class SummaryPlan(NamedTuple):
    # All sources, for a summary that is written in one call.
    all_chunks: list[InputChunk]
    # An earlier summary's outdated overview, and its facts if they are carried over verbatim.
    old_overview: str
    carried_facts: str
    # The input whose facts are listed after `carried_facts`.
    new_chunks: list[InputChunk]


def plan_summary(
    request: SummaryRequest, available_tokens: int, chunk_tokens: int, reply_tokens: int
) -> SummaryPlan:
    sources = list(request.sources)
    earlier = next((source for source in sources if source.kind == "summary"), None)
    if earlier is None:
        chunks = pack_chunks(
            map(label_source, sources, _allocate_tokens(sources, available_tokens), strict=True),
            chunk_tokens,
        )
        return SummaryPlan(chunks, "", "", chunks)
    all_chunks = pack_chunks((label_source(source, 0) for source in sources), chunk_tokens)
    overview = "".join(_OVERVIEW_LINE.findall(earlier.text))
    sources.remove(earlier)
    sources.insert(0, replace(earlier, text=_OVERVIEW_LINE.sub("", earlier.text)))
    facts, *later = map(
        label_source, sources, _allocate_tokens(sources, available_tokens), strict=True
    )
    chunks = pack_chunks(later, chunk_tokens)
    # Every rewrite loses information, so one happens only if the size or the instructions require
    # it.
    if count_tokens(facts.text) <= facts.allocation and not request.instructions:
        return SummaryPlan(all_chunks, overview, facts.text, chunks)
    # Most of these facts should be kept, so each chunk must fit in a reply.
    return SummaryPlan(all_chunks, overview, "", pack_chunks([facts], reply_tokens) + chunks)


def prepend_overview(overview: str, facts: str) -> str:
    """Put `overview` above `facts` on one labeled line, which the next compaction replaces."""
    return f"{_OVERVIEW_LABEL}{' '.join(overview.split())}\n\n{facts}"


def _allocate_tokens(sources: Sequence[Source], available_tokens: int) -> list[float]:
    """Return each source's allocation: an earlier summary first, then the user, then the rest.

    No source gets more than its demand, so the total can be less than `available_tokens`.
    """
    demands = list(map(_compute_requested_tokens, sources))
    totals = [sum(priority) for priority in zip(*demands, strict=True)]
    remaining_tokens, rates = float(available_tokens), list[float]()
    for priority, total in enumerate(totals):
        reserved = sum(
            min(lower_total, _RESERVED_FRACTION * available_tokens)
            for lower_total in totals[priority + 1 :]
        )
        granted = min(total, remaining_tokens - reserved)
        rates.append(granted / total if total else 0)
        remaining_tokens -= granted
    return [sumprod(rates, demand) for demand in demands]


def _compute_requested_tokens(source: Source) -> tuple[int, int, int]:
    """Return the token demand of `source` at each of the three priorities."""
    tokens = count_tokens(source.text) + _LABEL_TOKENS
    if source.kind == "summary":
        return tokens, 0, 0
    if source.kind == "user":
        return 0, min(tokens, _MAX_TYPED_TOKENS), max(tokens - _MAX_TYPED_TOKENS, 0)
    if source.kind == "tool" or source.calls:
        return 0, 0, min(tokens, _MAX_RECORD_TOKENS.get(source.kind, tokens))
    return 0, 0, tokens
