"""The order of a search's results: phrase matches first, and then by score."""

from heapq import nlargest
from typing import NamedTuple

from .chunks import MessageAddress, SearchChunk
from .phrases import MatchLevel, find_phrase_matches
from .query import parse_query
from .relevance import SearchIndex, compute_bm25_scores, normalize_by_length, read_top_chunks

# The length penalty reorders matches, so this many more are read than are returned.
_SPARE_MATCHES = 30


class _Rank(NamedTuple):
    level: MatchLevel
    score: float
    created_at: int
    seq: int


def search_messages(index: SearchIndex, text: str, count: int) -> list[MessageAddress]:
    """Return the best `count` messages for the query `text`, best first."""
    ranks: dict[MessageAddress, _Rank] = {}
    candidate_count = count + _SPARE_MATCHES

    def add_match(chunk: SearchChunk, level: MatchLevel, score: float) -> None:
        rank = _Rank(
            level, normalize_by_length(score, len(chunk.text)), chunk.created_at, chunk.seq
        )
        ranks[chunk.address] = max(rank, ranks.get(chunk.address, rank))

    exact_addresses: set[MessageAddress] = set()
    for level, chunk in find_phrase_matches(index, text):
        # Each contains every word, so only their lengths distinguish their scores.
        add_match(chunk, level, 1)
        if level == MatchLevel.EXACT:
            exact_addresses.add(chunk.address)
        if len(exact_addresses) == candidate_count:
            break
    if len(ranks) < count:
        scores = compute_bm25_scores(index, parse_query(text)).scores
        for chunk, score in read_top_chunks(index, scores, candidate_count):
            add_match(chunk, MatchLevel.NONE, score)
            if len(ranks) >= candidate_count:
                break
    return nlargest(count, ranks, key=ranks.__getitem__)
