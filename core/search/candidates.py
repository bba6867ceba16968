"""Retrieving the chunks that recall ranks.

There are four sources: BM25 matches of the query, matches of terms that pseudo-relevance feedback
adds, chunks that state rules, and neighbour expansion around the matches.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from .chunks import RULE_TERM, MessageAddress, SearchChunk
from .message_order import MessageOrder
from .query import Query, QueryTerm, extract_content_terms
from .relevance import SearchIndex, compute_bm25_scores, normalize_by_length, read_top_chunks

# The number of chunks that are read from each source, per token of recall.
_MATCHES_PER_TOKEN, _FEEDBACK_MATCHES_PER_TOKEN, _NEIGHBORS_PER_TOKEN = 1 / 20, 1 / 60, 1 / 25
# The amount of their text that is then split into passages and scored.
_CHARACTERS_PER_TOKEN = 16
_MIN_RETRIEVAL_TOKENS, _MAX_RETRIEVAL_TOKENS = 1000, 50_000
_MAX_RULE_CHUNKS = 30
_POSTINGS_PER_CHUNK = 40

# A model can regenerate a long explanation, so such text has less weight than a user's message.
_MAX_NON_USER_WEIGHT, _MIN_NON_USER_WEIGHT = 0.9, 1 / 3
_SHORT_CHUNK_CHARACTERS = 250

# Neighbour expansion: a fraction of a match's score is added to the nearby messages, because a
# topic spans several messages. The next two get the most, because an answer follows its question.
_NEIGHBOR_RADIUS = 8
_TOPIC_WEIGHT = 0.1
_TURN_WEIGHTS = {-1: 0.2, 1: 0.5, 2: 0.4}
_NEIGHBOR_WEIGHTS = [
    (
        offset,
        _TOPIC_WEIGHT * (1 - abs(offset) / (_NEIGHBOR_RADIUS + 1)) + _TURN_WEIGHTS.get(offset, 0),
    )
    for offset in range(-_NEIGHBOR_RADIUS, _NEIGHBOR_RADIUS + 1)
    if offset
]

# Pseudo-relevance feedback: the query is expanded with the terms of its best match, and with the
# terms that several of the next best matches share.
_FEEDBACK_CHUNKS = 10
_FEEDBACK_CHARACTERS = 600
_FEEDBACK_TERMS = 16
_FEEDBACK_WEIGHT = 0.3
_SHORT_QUERY_WORDS, _LONG_QUERY_FEEDBACK_FRACTION = 16, 1 / 3

# A follow-up such as "Friday after two." shares no term with the plan that it changes. Short user
# messages cost few tokens, so those that follow the best matches are candidates too.
_FOLLOWED_MATCHES = 2
_FOLLOW_UP_DISTANCE = 30
_FOLLOW_UP_CHARACTERS = 160
_FOLLOW_UP_WEIGHT = 0.5
# Users often return to report a change, so the first two turns after a pause are follow-ups too.
_PAUSE_MICROSECONDS = 3600 * 10**6
_MESSAGES_AFTER_PAUSE = 4

# By conversation key and seq. Plain tuples are faster to create than `MessageAddress`.
type _MessageScores = dict[tuple[int, int], float]


class Candidates(NamedTuple):
    # The candidate chunks, each with its score from neighbour expansion.
    chunk_scores: Mapping[SearchChunk, float]
    # The IDF-weighted query, and its BM25 scores.
    query: Query
    match_scores: Mapping[SearchChunk, float]
    # The terms that pseudo-relevance feedback added, and their scaled BM25 scores.
    feedback_query: Query
    feedback_scores: Mapping[SearchChunk, float]


def get_role_weight(chunk: SearchChunk) -> float:
    """Return the weight of `chunk`, which depends on its role and its length."""
    if chunk.role == "user":
        return 1
    weight = _SHORT_CHUNK_CHARACTERS / len(chunk.body)
    return max(_MIN_NON_USER_WEIGHT, min(_MAX_NON_USER_WEIGHT, weight))


class _ChunkReader:
    """Reads from `index` through an identity map, so that each chunk is one object."""

    def __init__(self, index: SearchIndex) -> None:
        self._index = index
        self.chunks: dict[tuple[int, int, int], SearchChunk] = {}

    def read_matches(self, query: Query, count: int) -> tuple[Query, dict[SearchChunk, float]]:
        """Return the IDF-weighted `query`, and about `count` chunks with their BM25 scores."""
        query, scores = compute_bm25_scores(self._index, query, _POSTINGS_PER_CHUNK * count)
        ranked = read_top_chunks(self._index, scores, count)
        matches = list(islice(ranked, count))
        if sum(len(chunk.body) for chunk, _ in matches) < _SHORT_CHUNK_CHARACTERS * count:
            # More short messages fit the recall budget, and they are cheap to read.
            matches += islice(ranked, count // 2)
        return query, {
            self._intern_chunk(chunk): normalize_by_length(score, len(chunk.body))
            for chunk, score in matches
        }

    def read_rule_chunks(self) -> set[SearchChunk]:
        [ids] = self._index.read_postings([[[RULE_TERM]]], _MAX_RULE_CHUNKS)
        return {
            self._intern_chunk(chunk) for _, chunk in sorted(self._index.read_chunks(ids).items())
        }

    def read_first_chunks(self, addresses: set[tuple[int, int]]) -> None:
        unread = addresses.difference(chunk_key[:2] for chunk_key in self.chunks)
        chunks = self._index.read_first_chunks(set(map(MessageAddress._make, unread)))
        for chunk in sorted(chunks, key=attrgetter("address")):
            self._intern_chunk(chunk)

    def _intern_chunk(self, chunk: SearchChunk) -> SearchChunk:
        return self.chunks.setdefault((chunk.conversation_key, chunk.seq, chunk.chunk_index), chunk)


def retrieve_candidates(index: SearchIndex, query: Query, max_tokens: int) -> Candidates:
    """Read the candidates for a recall of `max_tokens`. No later step of recall reads `index`."""
    max_tokens = min(max(max_tokens, _MIN_RETRIEVAL_TOKENS), _MAX_RETRIEVAL_TOKENS)
    reader, order = _ChunkReader(index), index.message_order

    # BM25 matches.
    query, match_scores = reader.read_matches(query, int(_MATCHES_PER_TOKEN * max_tokens))
    max_score = max(match_scores.values(), default=1)
    top_matches = nlargest(
        _FEEDBACK_CHUNKS,
        match_scores,
        key=lambda chunk: match_scores[chunk] * get_role_weight(chunk),
    )
    feedback_query, feedback_scores = _apply_pseudo_relevance_feedback(
        reader, query, top_matches, max_score, max_tokens
    )
    rule_chunks = reader.read_rule_chunks()

    # Neighbour expansion.
    neighbor_scores = _compute_neighbor_scores(match_scores, order)
    follow_up_scores = _compute_follow_up_scores(
        {chunk: match_scores[chunk] for chunk in top_matches[:_FOLLOWED_MATCHES]}, order
    )
    after_pause: set[tuple[int, int]] = set()

    def get_expansion_score(chunk: SearchChunk) -> float:
        address = chunk.address
        is_follow_up = address in follow_up_scores and (
            address in after_pause or _is_short_user_message(chunk)
        )
        return max(
            neighbor_scores.get(address, 0), follow_up_scores[address] if is_follow_up else 0
        )

    @cache
    def estimate_score(chunk: SearchChunk) -> float:
        score = match_scores.get(chunk, 0) + feedback_scores.get(chunk, 0)
        score += max_score * (chunk in rule_chunks)
        return get_role_weight(chunk) * (score + get_expansion_score(chunk))

    # A neighbour is read only if it could displace a chunk that has already been read.
    _, min_score = _select_top_chunks(reader.chunks.values(), estimate_score, max_tokens)
    neighbor_count = int(_NEIGHBORS_PER_TOKEN * max_tokens)
    top_neighbors = nlargest(neighbor_count, neighbor_scores, key=neighbor_scores.__getitem__)
    reader.read_first_chunks(
        {address for address in top_neighbors if neighbor_scores[address] > min_score}
        | {address for address, score in follow_up_scores.items() if score > min_score}
    )
    after_pause.update(_find_messages_after_pauses(reader.chunks.values(), order))
    if after_pause:
        estimate_score.cache_clear()
    chunks, _ = _select_top_chunks(reader.chunks.values(), estimate_score, max_tokens)
    expansion_scores = {chunk: get_expansion_score(chunk) for chunk in chunks}
    return Candidates(expansion_scores, query, match_scores, feedback_query, feedback_scores)


def _apply_pseudo_relevance_feedback(
    reader: _ChunkReader,
    query: Query,
    top_matches: Sequence[SearchChunk],
    max_score: float,
    max_tokens: int,
) -> tuple[Query, dict[SearchChunk, float]]:
    """Return expansion terms from `top_matches` and their matches, scaled below `max_score`."""
    fraction = 1
    if len(query) > _SHORT_QUERY_WORDS:
        # A long query is already specific, so it gets only a few terms of its best match.
        fraction, top_matches = _LONG_QUERY_FEEDBACK_FRACTION, top_matches[:1]
    words = _select_feedback_words(top_matches, query, int(fraction * _FEEDBACK_TERMS))
    match_count = int(fraction * _FEEDBACK_MATCHES_PER_TOKEN * max_tokens)
    words, scores = reader.read_matches(words, match_count)
    scale = fraction * _FEEDBACK_WEIGHT * max_score / max(scores.values(), default=1)
    scaled_words = [word._replace(weight=scale * word.weight) for word in words]
    return scaled_words, {chunk: scale * score for chunk, score in scores.items()}


def _select_feedback_words(top_matches: Sequence[SearchChunk], query: Query, count: int) -> Query:
    frequencies: Counter[str] = Counter()
    rarities: dict[str, float] = {}
    for chunk in top_matches:
        chunk_rarities = extract_content_terms(chunk.text[:_FEEDBACK_CHARACTERS])
        # The terms of the best match count twice.
        frequencies.update(dict.fromkeys(chunk_rarities, 1 if rarities else 2))
        rarities |= chunk_rarities
    query_terms = {word.term for word in query}
    terms = [term for term in frequencies if frequencies[term] > 1 and term not in query_terms]
    top_terms = nlargest(count, terms, key=lambda term: frequencies[term] * rarities[term])
    return [QueryTerm(term, weight=math.sqrt(rarities[term])) for term in top_terms]


def _select_top_chunks(
    chunks: Iterable[SearchChunk], get_score: Callable[[SearchChunk], float], max_tokens: int
) -> tuple[list[SearchChunk], float]:
    """Return the best `chunks` to split into passages, and the score threshold for other chunks."""
    ranked = sorted(chunks, key=get_score, reverse=True)
    available_characters = _CHARACTERS_PER_TOKEN * max_tokens
    for count, chunk in enumerate(ranked, 1):
        if (available_characters := available_characters - len(chunk.text)) < 0:
            return ranked[:count], get_score(chunk)
    return ranked, 0


def _compute_neighbor_scores(
    match_scores: Mapping[SearchChunk, float], order: MessageOrder
) -> _MessageScores:
    scores: _MessageScores = defaultdict(float)
    # A message with several chunks contributes once, with its best chunk's score.
    ascending = sorted(match_scores, key=match_scores.__getitem__)
    message_scores = {chunk.address: match_scores[chunk] for chunk in ascending}
    for (conversation_key, seq), score in message_scores.items():
        for offset, weight in _NEIGHBOR_WEIGHTS:
            scores[order.get_neighbor(conversation_key, seq, offset)] += weight * score
    return scores


def _compute_follow_up_scores(
    match_scores: Mapping[SearchChunk, float], order: MessageOrder
) -> _MessageScores:
    scores: _MessageScores = defaultdict(float)
    for chunk, score in match_scores.items():
        for offset in range(1, _FOLLOW_UP_DISTANCE + 1):
            address = order.get_neighbor(chunk.conversation_key, chunk.seq, offset)
            decay = 1 - offset / _FOLLOW_UP_DISTANCE / 2
            scores[address] = max(scores[address], _FOLLOW_UP_WEIGHT * score * decay)
    return scores


def _find_messages_after_pauses(
    chunks: Iterable[SearchChunk], order: MessageOrder
) -> Iterator[tuple[int, int]]:
    timestamps = {chunk.address: chunk.created_at for chunk in chunks}
    for address, timestamp in timestamps.items():
        previous = MessageAddress(*order.get_neighbor(*address, -1))
        if timestamp - timestamps.get(previous, timestamp) > _PAUSE_MICROSECONDS:
            for offset in range(_MESSAGES_AFTER_PAUSE):
                yield order.get_neighbor(*address, offset)


def _is_short_user_message(chunk: SearchChunk) -> bool:
    # In a chat among named participants, a short message is usually only an acknowledgement.
    return chunk.role == "user" and len(chunk.text) <= _FOLLOW_UP_CHARACTERS and not chunk.name
