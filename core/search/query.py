"""Query parsing, which extracts the rarest terms and the dates from a text."""

import math
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from ..text.dates import MONTHS
from ..text.terms import (
    compute_rarities,
    compute_word_stems,
    extract_terms,
    find_unspaced_characters,
    select_foreign_words,
    split_words,
    stem_word,
)

# These limits bound the work of a search, whatever the length of the query.
_MAX_QUERY_CHARACTERS = 8000
_MAX_WORDS = 28
_MAX_BIGRAMS = 64
# The length of a short question, in characters.
_QUESTION_LENGTH = 100

# The relative weight of a match in another language's stem, which may be a coincidence.
FORM_WEIGHT = 0.6

_FUNCTION_WORDS = frozenset(
    extract_terms(
        """a about an and any are as at be been but by can could did do does for from had has have
        he her him his how i if in into is it its me my of on or our s she should so t that the
        their them then there these they this to us was we were what when where which who why will
        with would you your"""
    )
)
_DAY = r"\d\d?(?=(?:st|nd|rd|th)?\b)"
_DATES = (
    # "May" is a month only next to a number, or after a word such as "in".
    re.compile(
        rf"\b(?:(?P<day>{_DAY})\w* (?:of )?|(?:in|of|last|since) |(?!may\b(?! \d)))"
        rf"(?P<month>{'|'.join(MONTHS).lower()})\b(?: (?P<later_day>{_DAY}))?"
    ),
    re.compile(r"\b\d{4}-(?P<month>\d\d)-(?P<day>\d\d)"),
    re.compile(r"(?P<month>\d\d?)[月월] ?(?:(?P<day>\d\d?)[日号일])?"),
)
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")


class QueryTerm(NamedTuple):
    term: str
    forms: tuple[str, ...] = ()
    weight: float = 1.0

    @property
    def terms(self) -> tuple[str, ...]:
        return self.term, *self.forms


Query = Sequence[QueryTerm]


def score_match(query: Query, terms: Set[str]) -> float:
    """Return the total weight of the terms of `query` that occur in `terms`."""
    return sum(
        weight if term in terms else FORM_WEIGHT * weight
        for term, forms, weight in query
        if term in terms or (forms and not terms.isdisjoint(forms))
    )


def _truncate_middle(text: str) -> str:
    half = _MAX_QUERY_CHARACTERS // 2
    return text if len(text) <= _MAX_QUERY_CHARACTERS else f"{text[:half]} {text[-half:]}"


def extract_content_terms(text: str) -> dict[str, float]:
    """Return each term of `text` that is not a function word, with its rarity."""
    return {
        term: rarity
        for term, rarity in compute_rarities(text).items()
        if term not in _FUNCTION_WORDS
    }


def parse_query(text: str) -> list[QueryTerm]:
    """Return a query of the rarest terms of `text`, each weighted by its rarity."""
    # In a message with a pasted document, the question is at the start or the end.
    edge_terms = (
        extract_terms(f"{text[:_QUESTION_LENGTH]} {text[-_QUESTION_LENGTH:]}")
        if len(text) > 10 * _QUESTION_LENGTH
        else ()
    )
    text = _truncate_middle(text)
    rarity_by_term = extract_content_terms(text) or compute_rarities(text)
    foreign_by_term = {
        stem_word(word): word for word in select_foreign_words(text, split_words(text))
    }
    word_terms, bigrams = [], []
    for term in sorted(
        rarity_by_term, key=lambda term: (term in edge_terms, rarity_by_term[term]), reverse=True
    ):
        (bigrams if find_unspaced_characters(term) else word_terms).append(term)
    return [
        QueryTerm(
            term,
            compute_word_stems(foreign_by_term[term]) if term in foreign_by_term else (),
            math.sqrt(rarity_by_term[term]),
        )
        for term in word_terms[:_MAX_WORDS] + bigrams[:_MAX_BIGRAMS]
    ]


def make_date_term(*parts: int) -> str:
    # No word contains "§", so a date term never collides with a word's term.
    return "§%d" * len(parts) % parts


def parse_dates(text: str) -> list[QueryTerm]:
    """Return a query for messages written on the first three dates that `text` names."""
    text, date_terms = _truncate_middle(text).lower(), []
    for date in [date for pattern in _DATES for date in pattern.finditer(text)][:3]:
        month_text, day = date["month"], date["day"] or date.groupdict().get("later_day")
        month = int(month_text) if month_text.isdigit() else MONTHS.index(month_text.title()) + 1
        date_terms += [make_date_term(month), make_date_term(month, int(day or 0))][
            : 2 if day else 1
        ]
    years = _YEAR.findall(text)[:2] if date_terms else []
    return list(
        map(QueryTerm, dict.fromkeys(date_terms + [make_date_term(int(year)) for year in years]))
    )
