"""Splits a search chunk into passages of a few sentences, which recall ranks and quotes."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property

from .. import tokens
from ..text.punctuation import SENTENCE_END
from .chunks import SearchChunk, compile_splitter, extract_searchable_terms
from .query import Query, score_match

# The characters in about 60 tokens, for scripts with and without spaces.
_SPACED_LENGTH, _UNSPACED_LENGTH = 280, 100
# After a digit, a terminator usually belongs to an item number or a formula, as in "3! = 6".
_BOUNDARIES = (r"\n\s*\n", rf"{SENTENCE_END}(?<!\d[.!?])\s*|\n", r"[,;:]\s+|[，；]", r"\s+")
_SPLITTERS = {
    length: compile_splitter(length, _BOUNDARIES) for length in (_SPACED_LENGTH, _UNSPACED_LENGTH)
}
_MIN_TRUNCATED_TOKENS = 12
# The characters kept before the first match when a passage is truncated.
_LEADING_CONTEXT = 12


@dataclass(eq=False)
class Passage:
    chunk: SearchChunk
    start: int
    end: int
    query: Query = field(repr=False)
    score: float = 0

    @cached_property
    def text(self) -> str:
        return self.chunk.text[self.start : self.end]

    @cached_property
    def terms(self) -> set[str]:
        return extract_searchable_terms(self.text)

    @property
    def is_whole(self) -> bool:
        return self.chunk.chunk_count == 1 and self.text == self.chunk.text

    def truncate_at_match(self, max_tokens: int) -> Passage:
        """Return this passage, truncated to `max_tokens` starting just before its first match."""
        text, full_score = self.text, score_match(self.query, self.terms)
        if max_tokens < _MIN_TRUNCATED_TOKENS or tokens.count_tokens(text) <= max_tokens:
            return self
        first_match = bisect_left(
            range(len(text)),
            True,
            key=lambda offset: (
                score_match(self.query, extract_searchable_terms(text[offset:])) < full_score
            ),
        )
        start = max(0, first_match - _LEADING_CONTEXT) if full_score else 0
        # Start at a word boundary, if the script has spaces.
        if start:
            start = text.find(" ", start, first_match) + 1 or first_match - 1
        kept = tokens.take_first_tokens(text[start:], max_tokens)
        if start + len(kept) < len(text):
            kept = kept.rpartition(" ")[0] or kept
        return replace(self, start=self.start + start, end=self.start + start + len(kept))


def split_passages(chunk: SearchChunk, query: Query) -> list[Passage]:
    """Return the passages of `chunk`. A short message is a single passage."""
    text = chunk.text
    length = _UNSPACED_LENGTH if len(text.encode()) > 2 * len(text) else _SPACED_LENGTH
    if len(text) <= 1.5 * length:
        return [Passage(chunk, 0, len(text), query)] if text.strip() else []
    parts = _SPLITTERS[length].finditer(text)
    return [Passage(chunk, *part.span(), query) for part in parts if part[0].strip()]
