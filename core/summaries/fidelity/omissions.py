"""Finds the user messages that a summary omits entirely."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from ...text.punctuation import ELLIPSIS
from ...text.sentences import split_sentences
from ...text.terms import compute_rarities
from .statements import SourceTurn

# A sentence with fewer terms, such as "Yes" or "next week", could come from any message.
_MIN_TERMS = 3
# A term that occurs in more messages than this does not identify one of them.
_MAX_DOCUMENT_FREQUENCY = 20
# The weighted fraction of one text's terms that a paraphrase shares with it.
_MIN_OVERLAP = 0.6
_MIN_SHARED_WEIGHT = 0.6


def find_omitted_turns(
    user_turns: Sequence[SourceTurn], summary: Sequence[SourceTurn]
) -> list[SourceTurn]:
    """Return the `user_turns` that no sentence of `summary` quotes or paraphrases.

    A sentence that is a quote is not also counted as a paraphrase, so "Book the hotel" does not
    cover "Do not book the hotel". Assistant and tool lines cover no user message.
    """
    coverage = _MessageCoverage(list(dict.fromkeys(turn.text for turn in user_turns)))
    summary_texts = (turn.text for turn in summary if turn.kind not in ("assistant", "tool"))
    for sentence in dict.fromkeys(chain.from_iterable(map(_split_fragments, summary_texts))):
        if not coverage.uncovered:
            break
        coverage.add_sentence(sentence)
    return [turn for turn in user_turns if turn.text in coverage.uncovered]


def _split_fragments(text: str) -> Iterator[str]:
    for line in text.replace(ELLIPSIS, "\n").splitlines():
        yield from map(str.strip, split_sentences(line))


class _MessageCoverage:
    def __init__(self, texts: Sequence[str]) -> None:
        self._terms = {text: terms for text in texts if (terms := compute_rarities(text))}
        self.uncovered = set(self._terms)
        self._postings: dict[str, set[str]] = defaultdict(set)
        rarity: dict[str, float] = {}
        for text, terms in self._terms.items():
            rarity |= terms
            for term in terms:
                self._postings[term].add(text)
        self._weights = {
            term_key: rarity[term_key] / math.sqrt(len(posting_list))
            for term_key, posting_list in self._postings.items()
        }
        self._get_total_weight = cache(
            lambda text: sum(map(self._weights.__getitem__, self._terms[text]))
        )
        self._get_sentences = cache(lambda text: set(_split_fragments(text)))

    def add_sentence(self, sentence: str) -> None:
        if not (terms := compute_rarities(sentence)):
            return
        quoted = self._find_quoted(sentence, terms)
        if len(quoted) > 1:
            # "Thanks." occurs in many messages, and covers only those with no other terms.
            self.uncovered -= {text for text in quoted if len(self._terms[text]) == len(terms)}
        else:
            self.uncovered.difference_update(quoted or self._find_paraphrased(terms))

    def _find_quoted(self, sentence: str, terms: dict[str, float]) -> list[str]:
        texts = set.intersection(*sorted(map(self._postings.__getitem__, terms), key=len))
        if len(terms) < _MIN_TERMS:
            return [text for text in texts if sentence in self._get_sentences(text)]
        if len(texts) == 1 and texts.isdisjoint(self.uncovered):
            # The message is already covered, and may be too long to search repeatedly.
            return list(texts)
        return [text for text in texts if sentence in text]

    def _find_paraphrased(self, terms: dict[str, float]) -> list[str]:
        posting_lists = (
            posting_list
            for term in terms
            if len(posting_list := self._postings[term]) <= _MAX_DOCUMENT_FREQUENCY
        )
        sentence_weight, matches = (
            sum(map(self._weights.get, terms, terms.values(), strict=True)),
            list[str](),
        )
        for text in self.uncovered.intersection(chain.from_iterable(posting_lists)):
            shared = terms.keys() & self._terms[text].keys()
            shared_weight = sum(map(self._weights.__getitem__, shared))
            is_partial_match = (
                len(shared) >= _MIN_TERMS and shared_weight >= _MIN_OVERLAP * sentence_weight
            )
            if shared_weight >= _MIN_SHARED_WEIGHT and (
                is_partial_match or shared_weight >= _MIN_OVERLAP * self._get_total_weight(text)
            ):
                matches.append(text)
        return matches
