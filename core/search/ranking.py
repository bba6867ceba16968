"""Ranks the passages of recall's candidate chunks."""

import math
from collections.abc import Iterator, Sequence
from heapq import nlargest

from ..text.changes import may_change
from ..text.rules import contains_rule
from .candidates import Candidates, get_role_weight
from .chunks import extract_searchable_terms
from .passages import Passage, split_passages
from .query import QueryTerm, extract_content_terms, score_match

# The weight of the whole message's score in the score of one of its passages.
_MESSAGE_WEIGHT = 0.3
# An answer is usually at the start of its message, so later passages get less of the neighbor
# score.
_LATER_PASSAGE_WEIGHT = 0.3
# Shorter text, such as a heading or a "Yeah." in a meeting, gets less of the neighbor score.
_SUBSTANTIAL_CHARACTERS = 240
_SPEAKER_FACTOR = 1.5
# A rule applies even if it shares no term with the query, so it gets a fraction of the top score.
_RULE_FACTOR, _RULE_BONUS = 1.5, 0.25
# A passage below this fraction of the top score is dropped, even if tokens are available.
_MIN_RELATIVE_SCORE = 0.02

# This many direct matches rank first, regardless of speaker weights and neighbor scores.
_TOP_MATCH_COUNT = 3
# A change is quoted first if it has this fraction of the changed passage's query score.
_MIN_CHANGE_SCORE = 0.75
_MAX_CHANGE_CANDIDATES = 40


def rank_passages(candidates: Candidates) -> list[Passage]:
    """Return the passages of `candidates` that are relevant enough to recall, best first."""
    direct_scores = dict(_score_passages(candidates))
    ranked = sorted(
        direct_scores, key=lambda passage: (passage.score, _get_time_key(passage)), reverse=True
    )
    ranked = [
        passage for passage in ranked if passage.score > _MIN_RELATIVE_SCORE * ranked[0].score
    ]
    direct_matches = filter(direct_scores.get, ranked)
    top_matches = nlargest(_TOP_MATCH_COUNT, direct_matches, key=direct_scores.__getitem__)
    term_matches = [p for p in ranked if direct_scores[p] or p.chunk in candidates.feedback_scores]
    possible_changes = term_matches[:_MAX_CHANGE_CANDIDATES]
    leading = [
        member
        for passage in top_matches
        for member in _pair_with_change(passage, possible_changes, direct_scores)
    ]
    return list(dict.fromkeys(leading + ranked))


def _get_time_key(passage: Passage) -> tuple[int, int]:
    return passage.chunk.created_at, passage.chunk.seq


def _score_passages(candidates: Candidates) -> Iterator[tuple[Passage, float]]:
    """Yield each passage with its `score` set, and its score for the query terms alone."""
    top_score = max(candidates.match_scores.values(), default=1)
    for chunk, neighbor_score in candidates.chunk_scores.items():
        is_speaker_named = chunk.name and score_match(
            candidates.query, extract_searchable_terms(chunk.name)
        )
        for passage in _filter_tool_passages(split_passages(chunk, candidates.query)):
            direct_score, indirect_score = _score_terms(passage, candidates)
            indirect_score += neighbor_score * (
                _LATER_PASSAGE_WEIGHT if passage.start or chunk.chunk_index else 1
            )
            if chunk.name or not passage.is_whole:
                indirect_score *= math.sqrt(min(1, len(passage.text) / _SUBSTANTIAL_CHARACTERS))
            score = direct_score + indirect_score
            if chunk.may_state_rules and contains_rule(passage.text):
                score = _RULE_FACTOR * score + _RULE_BONUS * top_score
            passage.score = (
                score * get_role_weight(chunk) * (_SPEAKER_FACTOR if is_speaker_named else 1)
            )
            yield passage, direct_score


def _filter_tool_passages(passages: list[Passage]) -> list[Passage]:
    """Reduce a matching tool result to its matching passages and the passage after each."""
    if len(passages) < 2 or passages[0].chunk.role != "tool":
        return passages
    hits = [bool(score_match(passage.query, passage.terms)) for passage in passages]
    return [p for i, p in enumerate(passages) if hits[i] or (i and hits[i - 1])] or passages


def _score_terms(passage: Passage, candidates: Candidates) -> tuple[float, float]:
    """Return the scores of `passage` for the query terms and for the expansion terms."""
    chunk = passage.chunk
    if passage.is_whole and chunk in candidates.match_scores:
        return candidates.match_scores[chunk], candidates.feedback_scores.get(chunk, 0)
    direct_score = score_match(candidates.query, passage.terms | chunk.label_terms)
    direct_score += _MESSAGE_WEIGHT * (
        candidates.match_scores.get(chunk, direct_score) - direct_score
    )
    return direct_score, score_match(candidates.feedback_query, passage.terms)


def _pair_with_change(
    passage: Passage, ranked: Sequence[Passage], direct_scores: dict[Passage, float]
) -> list[Passage]:
    """Return `passage` and, if one exists, a later passage that may supersede `passage`.

    The later passage comes first if it matches the query about as well, so that an outdated
    statement is not quoted alone.
    """
    topic = [
        QueryTerm(term, weight=rarity)
        for term, rarity in extract_content_terms(passage.text).items()
    ]
    topic_weight = sum(word.weight for word in topic) or 1
    changes = [
        other
        for other in ranked
        if _get_time_key(other) > _get_time_key(passage)
        and other.chunk.name == passage.chunk.name
        and may_change(
            passage.chunk.role, other.chunk.role, score_match(topic, other.terms) / topic_weight
        )
    ]
    strong_changes = [
        other
        for other in changes
        if direct_scores[other] >= _MIN_CHANGE_SCORE * direct_scores[passage]
    ]
    return (
        [max(strong_changes, key=_get_time_key), passage]
        if strong_changes
        else [passage, *changes[:1]]
    )
