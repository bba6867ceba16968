"""The features of one word: its terms with their rarity, its cues, and its token count.

The word lists are only hints. Text in an unlisted language is still summarised, using its speakers,
structure, numbers, names and rare words.
"""

import re
from typing import NamedTuple

from ..tokens import count_tokens
from .changes import CHANGE_WORDS
from .dates import MONTHS
from .memo import memoize_words
from .terms import compute_rarities, find_unspaced_characters

# Cues are bit flags, and a sentence has the union of its words' cues. `enum.Flag` is too slow.
(
    FIRST_PERSON,
    NEGATION,
    RULE,
    CHANGE,
    DECISION,
    TASK,
    ADVICE,
    PAST,
    TIME,
    PRONOUN,
    THANKS,
    QUESTION,
    ANSWER,
    NUMBER,
    IDENTIFIER,
    NAME,
    # Any word other than a courtesy or an acknowledgement.
    SUBSTANTIVE,
) = (1 << bit for bit in range(17))
VALUE = NUMBER | IDENTIFIER | NAME | TIME
# The prefixes of terms that are not plain words. A bigram is two CJK characters.
NUMBER_PREFIX, IDENTIFIER_PREFIX, BIGRAM_PREFIX = "#", "`", "+"


_COURTESY_WORDS = frozenset(
    """thanks thank you please sorry hi hey hello bye welcome wow oh ah yeah yep yes ok okay
    alright right good great nice cool awesome amazing wonderful glad happy sounds totally sure
    definitely absolutely certainly course perfect noted understood hm hmm mm mm-hmm
    uh um""".split()  # noqa: SIM905
)
STOP_WORDS = _COURTESY_WORDS | frozenset(
    """a about after again all also am an and another any anything are around as at be
    because been before being both but by can cannot could did do does doing down during each else
    even ever every everything few for from get gets getting go goes going gonna got had has have
    having he her here him his how i if in into is it its just kind kinda let like lot lots make
    makes may maybe me mean might more most much must my myself no nor not now of off on once one
    only or other our out over own pretty quite really same she should so some something sort still
    stuff such than that the their them then there these they thing things think this those though
    through to too under until up us very was way we well were what when where which while who why
    will with would you your yourself know""".split()  # noqa: SIM905
)
_CUE_WORDS = {
    FIRST_PERSON: "i my me we our eu meu minha yo je j ich mein meine wir я мой мы",
    NEGATION: "not no never cannot não nunca pas jamais nicht nein kein keine nie non не нет 不 没",
    RULE: """always never must forbidden prohibited banned mandatory prohibido proibido interdit
        nie verboten нельзя 不要 禁止""",
    CHANGE: CHANGE_WORDS,
    DECISION: """decide decided decision agree agreed chose chosen approved approve settled
        recommend decidimos decidi décidé entschieden решили 决定 決定""",
    TASK: "will ll todo remaining pending promised assigned owns needs",
    ADVICE: "can could should might would consider usually often typically",
    PAST: "ve went got had made took was were met saw found bought ran did gave came lost won",
    TIME: """yesterday today tomorrow tonight ago last next recently week weeks weekend month months
        year years deadline due monday tuesday wednesday thursday friday saturday sunday """
    + " ".join(month.lower() for month in MONTHS if month != "May"),
    NUMBER: """two three four five six seven eight nine ten twelve fifteen twenty thirty forty fifty
        hundred thousand million percent""",
    THANKS: "thanks thank obrigado obrigada gracias merci danke спасибо 谢 不客气 ありがとう",
    QUESTION: "请问 帮我 给我 告诉我 多少 什么 哪 吗 有没有",
    PRONOUN: "it its they them their he she his her that this these those",
}
_CUES_BY_WORD: dict[str, int] = {}
for _cue, _entries in _CUE_WORDS.items():
    for _entry in _entries.split():
        _CUES_BY_WORD[_entry] = _CUES_BY_WORD.get(_entry, 0) | _cue
_UNSPACED_CUE = re.compile(
    "|".join(sorted(filter(find_unspaced_characters, _CUES_BY_WORD), reverse=True))
)

_PUNCTUATION = "\"'“”‘«»()[]{}<>*_`.,;:!?¿¡…-–—。，！？|#"
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z\d_]++(?>(?:[-./:@,][A-Za-z\d_]++)*)")
_NUMBER_PATTERN = re.compile(r"\d[\d.,:/-]*+(?:[a-zA-Z]{0,3}|(?:-[a-z]+)+)")
_IDENTIFIER_PATTERN = re.compile(r"\d|_|[a-z][A-Z]|@|/.*[/.]|\w\w\.[a-z]{2}")
# A longer ASCII word is treated as encoded data.
_MAX_WORD_LENGTH = 300


class WordFeatures(NamedTuple):
    normalized: str
    # Each term, with its rarity in its language, up to 1.
    terms: dict[str, float]
    cues: int
    tokens: int


@memoize_words
def analyze_word(raw_word: str) -> WordFeatures:
    """Return the features of `raw_word`, a run of text without whitespace."""
    stripped = raw_word.replace("’", "'").strip(_PUNCTUATION)
    normalized, tokens = stripped.lower(), count_tokens(f" {raw_word}")
    if normalized.endswith("n't"):
        return WordFeatures(normalized, {}, NEGATION | SUBSTANTIVE, tokens)
    stem, _, suffix = normalized.partition("'")
    cues = _CUES_BY_WORD.get(stem, 0) | _CUES_BY_WORD.get(suffix, 0)
    cues |= SUBSTANTIVE * (stem not in _COURTESY_WORDS)
    if stem in STOP_WORDS or (len(raw_word) > _MAX_WORD_LENGTH and raw_word.isascii()):
        return WordFeatures(normalized, {}, cues, tokens)
    cues |= NAME * (stripped[:1].isupper() or raw_word[0] in '"“«') | PAST * (
        len(normalized) > 4 and normalized.endswith("ed")
    )
    if stem.isascii() and stem.isalpha() and stripped[1:].islower():
        return WordFeatures(
            normalized, compute_rarities(stem if len(suffix) < 3 else normalized), cues, tokens
        )
    terms, pattern_cues = _analyze_compound(raw_word)
    return WordFeatures(normalized, terms, cues | pattern_cues, tokens)


def _analyze_compound(raw_word: str) -> tuple[dict[str, float], int]:
    """Return the terms and cues of a number, an identifier or a word in another script."""
    terms: dict[str, float] = {}
    cues = 0

    def extract_value(match: re.Match[str]) -> str:
        nonlocal cues
        if _NUMBER_PATTERN.fullmatch(match[0]):
            terms[NUMBER_PREFIX + match[0]] = 1
            cues |= NUMBER
        elif _IDENTIFIER_PATTERN.search(match[0]):
            # A file's path and its base name give the same term.
            terms[IDENTIFIER_PREFIX + match[0].rpartition("/")[2].lower()] = 1
            cues |= IDENTIFIER
        else:
            return match[0]
        return " "

    remainder = _ALPHANUMERIC_RUN.sub(extract_value, raw_word)
    if not remainder.isascii():
        for marker in _UNSPACED_CUE.findall(remainder):
            cues |= _CUES_BY_WORD[marker]
    for term, rarity in compute_rarities(remainder).items():
        if len(term) > 1 and term not in STOP_WORDS:
            terms[BIGRAM_PREFIX + term if find_unspaced_characters(term) else term] = rarity
    return terms, cues
