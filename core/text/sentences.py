"""Splits a line of prose into sentences, and a long sentence into clauses."""

import re
from collections.abc import Iterator

from .blocks import LIST_MARKER
from .memo import memoize_words
from .punctuation import SENTENCE_END

# Lengths are in characters.
_MIN_SPLIT_LENGTH = 100
_MIN_CLAUSE_LENGTH = 25
MAX_SEGMENT_LENGTH = 400

_SENTENCE_END = re.compile(SENTENCE_END)
_ABBREVIATION = re.compile(
    r"mrs?|ms|dra?|prof|sra?|jr|str?|vs|approx|fig|inc|ltd|dept|ave?|nr|ca|cf|bzw|inkl|mwst|ggf|tel"
    r"|jan|feb|apr|aug|sept?|oct|nov|dec|(?:[^\W\d]\.)+[^\W\d]|.*\.\.",
    re.IGNORECASE,
)
_match_abbreviation = memoize_words(_ABBREVIATION.fullmatch)
_SPACED_INITIALS = re.compile(r"\b[^\W\d]\. [^\W\d]\.")
# German writes "on the 3rd" as "am 3."
_ORDINAL = re.compile(r"(?<!I )\b(?:[ai]m|vom|zu[mr]|ab|bis|de[rnms]) \d\d?$", re.IGNORECASE)
_CONJUNCTION = r"(?:and|but|so)"
_SUBJECT = r"(?:I|we|my|our|now I)\b"
_QUESTION_START = r"(?:(?:can|could|would|should|do|will) (?:you|I|we)|what|how)\b"
# The start of a clause that can be omitted without breaking the sentence.
_CLAUSE_BOUNDARY = re.compile(
    rf" (?:(?:(?<=[,;] )|(?<= [-–—] ))(?=(?:{_CONJUNCTION} )?(?:{_SUBJECT}|{_QUESTION_START}))"
    rf"|(?<=; )|(?=and {_SUBJECT})|(?<=, )(?=¿))"
)
_LAST_COMMA = re.compile(r"[,，،](?=[^,，،]{8,}+$)(?!\d) ?")


def split_sentences(line: str) -> Iterator[str]:
    start = 0
    for end in _SENTENCE_END.finditer(line):
        if end[0] != "." or not _is_abbreviation(line, start, end.start()):
            sentence = line[start : end.end()]
            yield sentence.lstrip() if start else sentence
            start = end.end()
    if remainder := line[start:].lstrip() if start else line:
        yield remainder


def _is_abbreviation(line: str, start: int, period_index: int) -> bool:
    """Return whether the period is part of "Dr.", "z. B.", "...", "am 3." or an item number."""
    preceding = line[max(start, period_index - 12) : period_index]
    word = preceding.rpartition(" ")[2].lstrip("(").rpartition("-")[2]
    if word.isdigit():
        item = LIST_MARKER.match(line) if start == 0 else None
        return bool(_ORDINAL.search(preceding) or (item and item.end() == period_index + 2))
    if len(word) == 1:
        # The "M." of "M. Dupont" is not a sentence.
        is_leading_initial = word.isupper() and period_index - start <= 2
        return is_leading_initial or bool(
            _SPACED_INITIALS.search(line, max(start, period_index - 4), period_index + 4)
        )
    return bool(_match_abbreviation(word))


def split_clauses(sentence: str) -> list[str]:
    """Split a long `sentence` into clauses, since a sentence can contain a fact and a question."""
    if len(sentence) < _MIN_SPLIT_LENGTH:
        return [sentence]
    boundaries = list(_CLAUSE_BOUNDARY.finditer(sentence))
    if not boundaries and sentence.endswith(("?", "？", "؟")):
        boundaries = list(_LAST_COMMA.finditer(sentence))
    parts, start = [], 0
    for boundary in boundaries:
        if boundary.end() - start >= _MIN_CLAUSE_LENGTH:
            parts.append(sentence[start : boundary.end()].rstrip())
            start = boundary.end()
    return [*parts, sentence[start:]]


def split_long_text(text: str) -> Iterator[str]:
    """Split `text` into parts of at most `MAX_SEGMENT_LENGTH`, preferably at punctuation."""
    start = 0
    while len(text) - start > MAX_SEGMENT_LENGTH:
        window = (start + MAX_SEGMENT_LENGTH // 3, start + MAX_SEGMENT_LENGTH)
        positions = (text.rfind(separator, *window) for separator in ("; ", ", ", "，", " ", ","))
        end = next((position + 1 for position in positions if position > 0), window[1])
        if part := text[start:end].strip():
            yield part
        start = end
    if remainder := text[start:].strip() if start else text:
        yield remainder
