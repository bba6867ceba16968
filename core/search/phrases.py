"""Exact phrase search. The index stores no word positions, so candidates are read and checked."""

from collections.abc import Iterator
from enum import IntEnum
from heapq import nlargest
from itertools import batched
from typing import NamedTuple

from ..text.terms import compute_rarities, split_words_and_characters
from .chunks import SearchChunk, list_text_variants
from .relevance import SearchIndex

_QUOTATION_MARKS = "\"'`“”„‘’‚«»‹›「」『』 "

# These limits bound the work of a search, whatever the size of the index.
_MAX_PHRASE_CHARACTERS = 8000
_MAX_LOOKUP_TERMS = 28
_MAX_CANDIDATE_CHUNKS = 20_000
_MAX_SPLIT_LOOKUP_TERMS = 3
_MAX_SPLIT_CHARACTERS = 16_000_000
_READ_BATCH_SIZE = 200


class MatchLevel(IntEnum):
    NONE = 0
    # The same words in the same order, with different punctuation.
    SAME_WORDS = 1
    EXACT = 2


class PhraseMatch(NamedTuple):
    level: MatchLevel
    chunk: SearchChunk


def _fold_case_and_spaces(text: str) -> str:
    return " ".join(text.casefold().split())


def _join_words(text: str) -> str:
    return f" {' '.join(split_words_and_characters(text))} "


class Phrase:
    """A query as a phrase. Case, spacing and surrounding quotation marks are ignored."""

    def __init__(self, query: str) -> None:
        query = query if len(query) <= _MAX_PHRASE_CHARACTERS else ""
        self._literal = _fold_case_and_spaces(query).strip(_QUOTATION_MARKS)
        self._words = _join_words(query)
        rarity = compute_rarities(query)
        # The rarest first. Unlike a ranked lookup, this includes function words.
        self.terms = nlargest(_MAX_LOOKUP_TERMS, rarity, key=rarity.__getitem__)

    def get_match_level(self, text: str) -> MatchLevel:
        variants = [
            variant for variant in list_text_variants(text) if self._words in _join_words(variant)
        ]
        if not variants:
            return MatchLevel.NONE
        is_exact = any(self._literal in _fold_case_and_spaces(variant) for variant in variants)
        return MatchLevel.EXACT if is_exact else MatchLevel.SAME_WORDS


def find_phrase_matches(index: SearchIndex, query: str) -> Iterator[PhraseMatch]:
    """Yield the matches of `query` lazily. A message can occur more than once."""
    if (phrase := Phrase(query)).terms:
        yield from filter(lambda match: match.level, _check_chunks(index, phrase))
        if len(phrase.terms) > 1:
            yield from filter(lambda match: match.level, _check_split_messages(index, phrase))


def _check_chunks(index: SearchIndex, phrase: Phrase) -> Iterator[PhraseMatch]:
    """Check the chunks that contain every term, newest first."""
    [candidate_ids] = index.read_postings(
        [[[term] for term in phrase.terms]], _MAX_CANDIDATE_CHUNKS
    )
    for ids in batched(candidate_ids, _READ_BATCH_SIZE, strict=False):
        chunks = index.read_chunks(ids)
        for chunk in (chunks[id] for id in ids if id in chunks):
            yield PhraseMatch(phrase.get_match_level(chunk.text), chunk)


def _check_split_messages(index: SearchIndex, phrase: Phrase) -> Iterator[PhraseMatch]:
    """Check the whole text of the large messages that contain the rarest terms in any chunk.

    A phrase can span two chunks, and a repeated term is indexed for only a few chunks.
    """
    candidates = None
    for term in phrase.terms[:_MAX_SPLIT_LOOKUP_TERMS]:
        [ids] = index.read_postings([[[term]]], _MAX_CANDIDATE_CHUNKS)
        if candidates is None:
            candidates = index.find_split_messages(ids)
        elif len(ids) < _MAX_CANDIDATE_CHUNKS:
            containing_term = set(index.find_split_messages(ids))
            candidates = [address for address in candidates if address in containing_term]
        if not candidates:
            return
    character_count = 0
    for chunks in filter(None, map(index.read_message_chunks, candidates or ())):
        text = "".join(chunk.text for chunk in chunks)
        yield PhraseMatch(phrase.get_match_level(text), chunks[0])
        if (character_count := character_count + len(text)) > _MAX_SPLIT_CHARACTERS:
            return
