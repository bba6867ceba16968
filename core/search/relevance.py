"""Scoring search chunks with a variant of BM25.

The index stores no term frequencies, so each term counts once. The inverse document frequency
(IDF) has an exponent, and the length normalization is logarithmic.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched, filterfalse
from typing import NamedTuple, Protocol

from .chunks import MessageAddress, SearchChunk
from .message_order import MessageOrder
from .query import FORM_WEIGHT, Query, QueryTerm

# Matches the chunks that contain at least one term of every group.
type Lookup = Sequence[Sequence[str]]

# These limits bound the work of a search, regardless of the size of the index.
_MAX_POSTINGS = 4000
_MIN_POSTINGS_PER_WORD = 100
_SHORT_QUERY_WORDS = 12
_MAX_BATCH_SIZE = 500

# With an exponent above 1, one rare word outweighs several common words.
_IDF_EXPONENT = 1.5
_TYPICAL_CHARACTERS = 200
_LENGTH_PENALTY = 0.5


class SearchIndex(Protocol):
    """The searchable chunks, by id."""

    # The approximate number of chunks.
    size: int
    message_order: MessageOrder

    def read_postings(self, lookups: Sequence[Lookup], max_count: int) -> list[list[int]]:
        """Return the newest `max_count` chunk ids for each of `lookups`, newest first."""
        ...

    def read_chunks(self, ids: Sequence[int]) -> Mapping[int, SearchChunk]:
        """Return the chunks with `ids` that are still searchable."""
        ...

    def read_first_chunks(self, addresses: Collection[MessageAddress]) -> Iterable[SearchChunk]:
        """Return the first chunk of each searchable message at `addresses`."""
        ...

    def find_split_messages(self, ids: Sequence[int]) -> list[MessageAddress]:
        """Return the multi-chunk messages that contain the chunks `ids`, in the order of `ids`."""
        ...

    def read_message_chunks(self, address: MessageAddress) -> list[SearchChunk]:
        """Return the chunks of the message at `address` in order, if it is searchable."""
        ...


class QueryScores(NamedTuple):
    # The query with each word's weight multiplied by its IDF.
    query: Query
    # By chunk id, before length normalization.
    scores: dict[int, float]


def compute_bm25_scores(
    index: SearchIndex, query: Query, max_postings: int = _MAX_POSTINGS
) -> QueryScores:
    """Return the BM25 scores for `query`, from about `max_postings` of the newest postings."""
    if not query:
        return QueryScores(query, {})
    max_count = max(max_postings // len(query), _MIN_POSTINGS_PER_WORD)
    lookups = [[terms] for word in query for terms in ([word.term], word.forms) if terms]
    postings = iter(index.read_postings(lookups, max_count))
    weighted_query, scores = [], defaultdict[int, float](float)
    # The words whose posting lists were truncated at `max_count`, with the ids that were read.
    common_words: dict[QueryTerm, list[int]] = {}
    for word in query:
        exact_ids = next(postings)
        variant_ids = (
            list(filterfalse(set(exact_ids).__contains__, next(postings))) if word.forms else ()
        )
        frequency = len(exact_ids) + len(variant_ids)
        if is_common := frequency >= max_count:
            # The document frequency is between this and `index.size`, so use the geometric mean.
            frequency = math.sqrt(frequency * index.size)
        weight = word.weight * math.log(1.1 + index.size / (frequency + 0.5)) ** _IDF_EXPONENT
        weighted_query.append(word._replace(weight=weight))
        if is_common:
            common_words[weighted_query[-1]] = [*exact_ids, *variant_ids]
        for ids, score in ((exact_ids, weight), (variant_ids, FORM_WEIGHT * weight)):
            for id in ids:
                scores[id] += score
    result = QueryScores(weighted_query, scores)
    if common_words and 1 < len(query) <= _SHORT_QUERY_WORDS:
        _score_older_chunks(index, result, common_words, max_count)
    return result


def _score_older_chunks(
    index: SearchIndex,
    result: QueryScores,
    common_words: Mapping[QueryTerm, list[int]],
    max_count: int,
) -> None:
    """Score `common_words` in the older chunks that contain a rare word or every query word."""
    query, scores = result
    rare_terms = [term for word in query if word not in common_words for term in word.terms]
    pair_lookups = [[word.terms, rare_terms] for word in common_words if rare_terms]
    all_words_lookup = [word.terms for word in query]
    all_words_ids, *pair_postings = index.read_postings(
        [all_words_lookup, *pair_lookups], max_count
    )
    for (word, scored_ids), ids in zip(common_words.items(), pair_postings, strict=False):
        for id in filterfalse(set(scored_ids).__contains__, ids):
            scores[id] += word.weight
    scores.update(dict.fromkeys(all_words_ids, sum(word.weight for word in query)))


def read_top_chunks(
    index: SearchIndex, scores: Mapping[int, float], batch_size: int
) -> Iterator[tuple[SearchChunk, float]]:
    """Yield the searchable chunks by descending score, and the newest first among equal scores."""
    ranked_ids = sorted(scores, key=scores.__getitem__, reverse=True)
    for ids in batched(ranked_ids, min(batch_size, _MAX_BATCH_SIZE), strict=False):
        chunks = index.read_chunks(ids)
        yield from ((chunks[id], scores[id]) for id in ids if id in chunks)


def normalize_by_length(score: float, character_count: int) -> float:
    """Return `score` reduced for a long text, which matches more words by chance."""
    relative_length = max(1, character_count / _TYPICAL_CHARACTERS)
    return score / (1 + _LENGTH_PENALTY * math.log(relative_length))
