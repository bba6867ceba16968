"""The kinds of item that instructions can request, and a function that finds each kind."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from ...text import words
from ...text.blocks import BlockType
from ...text.terms import extract_terms
from . import results
from .records import Segment, SpeakerRole

# A value, which is the same item wherever it is repeated, or the index of a whole piece.
type RequestedItem = str | int
type Finder = Callable[[Segment], set[RequestedItem]]

_TASK = re.compile(
    r"\b(?:(?:I|we|s?he|they|(?-i:[A-Z][a-z]+))(?: will|['’]ll)|(?:needs?|ha(?:ve|s)|going) to|must"
    r"|to-?do|action|remaining|pending|assigned|owns|follow.up|still open|please|by \w+day)\b",
    re.IGNORECASE,
)
_DECISION = re.compile(r"\b(?:go(?:ing)? with|let['’]s|it is\.|is now|we(?:['’]ll)? use)", re.I)
_DIGIT = re.compile(r"\d")
_NUMERIC_DATE = re.compile(r"\b\d{1,4}([-./])\d\d?\1\d{1,4}\b")
# A number of up to this many characters is identified together with the next word: "5 minutes".
_MAX_AMBIGUOUS_LENGTH = 2
# A reference such as OPS-1182 or #4471. The groups are its format.
_REFERENCE = re.compile(r"(?<![\w-])(?:[A-Z]{1,10}([-_#]?)|(#))\d{2,}\b")
# How many characters before a reference are searched for the subject.
_REFERENCE_CONTEXT = 25
# In "ticket number", these words mean the reference, not every number.
REFERENCE_KINDS = frozenset(extract_terms("number id identifier"))


def _match_segments(predicate: Callable[[Segment], object]) -> Finder:
    return lambda segment: {segment.index} if predicate(segment) else set()


def _match_words(cue: int) -> Finder:
    def find_words(segment: Segment) -> set[RequestedItem]:
        analyzed = [words.analyze_word(raw_word) for raw_word in segment.text.split()]
        return {word.normalized for word in analyzed[cue == words.NAME :] if word.cues & cue}

    return find_words


def _find_numbers(segment: Segment) -> set[RequestedItem]:
    return {
        word.normalized
        if len(word.normalized) > _MAX_AMBIGUOUS_LENGTH
        else f"{word.normalized} {following.normalized}"
        for word, following in pairwise(map(words.analyze_word, [*segment.text.split(), "."]))
        if word.cues & words.NUMBER or _DIGIT.search(word.normalized)
    }


def _has_date(segment: Segment) -> bool:
    is_specific = segment.cues & words.NAME or _find_numbers(segment)
    return bool(
        (is_specific and _match_words(words.TIME)(segment)) or _NUMERIC_DATE.search(segment.text)
    )


def _has_decision(segment: Segment) -> bool:
    return bool(segment.cues & (words.DECISION | words.CHANGE) or _DECISION.search(segment.text))


find_code = _match_segments(lambda segment: segment.block_type is BlockType.CODE)

# Words that name a kind of item, rather than a subject.
KINDS: dict[str, Finder] = {
    term: finder
    for names, finder in {
        "code snippet block sql": find_code,
        "tool output log call result": _match_segments(
            lambda segment: segment.turn.role is SpeakerRole.TOOL
        ),
        "error failure": _match_segments(lambda segment: results.mentions_failure(segment.text)),
        "number numerical numeric figure amount metric statistic": _find_numbers,
        "date deadline": _match_segments(_has_date),
        "name people": _match_words(words.NAME),
        "file path identifier id url link": _match_words(words.IDENTIFIER),
        "decision decided agreed choice": _match_segments(_has_decision),
        "action task todo next step commitment": _match_segments(lambda p: _TASK.search(p.text)),
        "rule constraint preference requirement": _match_segments(lambda p: p.cues & words.RULE),
        "question": _match_segments(lambda segment: segment.cues & words.QUESTION),
    }.items()
    for term in extract_terms(names)
}


def find_references(
    subject: Sequence[str], examples: Iterable[Segment], segments: Sequence[Segment]
) -> dict[int, set[RequestedItem]]:
    """Return, by segment index, the references in a format that `examples` use for `subject`.

    If an example says "the ticket is OPS-1182", every reference in that format is a ticket.
    """
    formats = {
        reference.groups()
        for segment in examples
        for reference in _REFERENCE.finditer(segment.text)
        if set(subject).intersection(
            extract_terms(segment.text[: reference.start()][-_REFERENCE_CONTEXT:])
        )
    }
    references: dict[int, set[RequestedItem]] = {}
    for segment in segments if formats else ():
        for reference in _REFERENCE.finditer(segment.text):
            if reference.groups() in formats:
                references.setdefault(segment.index, set()).add(reference[0].lower())
    return references
