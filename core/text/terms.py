"""Tokenization and stemming in any script. The index stores terms, so a change needs a migration.

A word's term is its English stem. Language detection is unreliable on short text, so unless the
text is English or code, a word also has *forms*: its stem in each language of its script.
"""

import math
import unicodedata
from itertools import chain, filterfalse, pairwise

import regex
from Stemmer import Stemmer

from ..tokens import load_encoding
from .memo import memoize_words

# Scripts without spaces between words, and Korean, whose particles are attached to words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?V1)([{_UNSPACED}]+)|(?!\p{{M}})[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
    r"|\p{Extended_Pictographic}"
)
# Soft hyphens, emoji styles, and the dot that a lower-cased Turkish İ keeps.
_INVISIBLE = regex.compile("[\u00ad\ufe0e\ufe0f\u0307]")
# Accents, and the optional vowels of Hebrew and Arabic.
_OPTIONAL_MARK = regex.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")
_MAX_WORD_LENGTH = 48
# Token ids run from common to rare, so they serve as a frequency rank in every language.
_COMMON_RANK, _RARE_RANK = 300, 100_000
_MIN_RARITY = 0.1
# A table for `str.translate` that lowercases letters and replaces punctuation with spaces.
_ASCII_WORDS = "".join(c.lower() if c.isalnum() else " " for c in map(chr, range(128)))

_LANGUAGES = {
    "LATIN": """basque catalan czech danish dutch english esperanto estonian finnish french german
        hungarian indonesian irish italian lithuanian norwegian polish portuguese romanian serbian
        sesotho spanish swedish turkish""",
    "CYRILLIC": "russian serbian",
    "GREEK": "greek",
    "ARABIC": "arabic persian",
    "ARMENIAN": "armenian",
    "DEVANAGARI": "hindi nepali",
    "TAMIL": "tamil",
    "HEBREW": "yiddish",
}
_STEMMERS = {
    script: [Stemmer(language, 0).stemWord for language in languages.split()]
    for script, languages in _LANGUAGES.items()
}
_stem_english = Stemmer("english", 0).stemWord
# Frequent English words that hardly any other language has.
_ENGLISH_WORDS = frozenset(
    """the and you your that this with what which when where how they their there from were would
    should could about it not did does""".split()  # noqa: SIM905
)
# Frequent non-English words, from languages whose text can be plain ASCII.
_NON_ENGLISH_WORDS = frozenset(
    """der die das und ich nicht ist ein eine mit zu den auf sie wir von het een ik niet van dat op
    voor zijn de la que el los las por con una para y del es le les et je des est pas pour une dans
    il di che non per un sono ho da em um uma com os eu och att det som jag og jeg er ikke til har
    af yang dan saya ini itu untuk tidak ke dari dengan akan eta ez bat dut du ja ei se ole oli
    mutta az hogy nem egy bir ve bu nie na sie jest ze sam li nu cu si agus ag tha ka ba ea mi
    kaj estas ir yra kad""".split()  # noqa: SIM905
)
_MIN_FREQUENT_FRACTION = 1 / 12
# A text with fewer words than this may contain no frequent word by chance.
_MIN_DETECTION_WORDS = 24

_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
find_unspaced_characters = _UNSPACED_CHARACTER.findall


@memoize_words
def _split_raw_word(raw_word: str) -> tuple[str, ...]:
    folded = _INVISIBLE.sub("", unicodedata.normalize("NFKC", raw_word).casefold())
    words: list[str] = []
    for match in _WORD.finditer(unicodedata.normalize("NFC", folded)):
        word = match[0]
        words += map("".join, pairwise(word)) if match[1] and len(word) > 1 else [word]
    return tuple(words)


def split_words(text: str) -> list[str]:
    """Return the lowercase words and CJK bigrams of `text`, in order."""
    if text.isascii():
        return text.translate(_ASCII_WORDS).split()
    return list(chain.from_iterable(map(_split_raw_word, text.split())))


def split_words_and_characters(text: str) -> list[str]:
    """Return the lowercase words and single CJK characters of `text`, in order."""
    return split_words(text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \g<0> ", text))


def _strip_accents(word: str) -> str:
    if word.isascii():
        return word
    unmarked = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", unmarked).replace("\u0131", "i")


@memoize_words
def stem_word(word: str) -> str:
    return _stem_english(_strip_accents(word)[:_MAX_WORD_LENGTH])


@memoize_words
def compute_word_stems(word: str) -> tuple[str, ...]:
    if len(word) > _MAX_WORD_LENGTH or any(map(str.isdigit, word)):
        return ()
    stemmers = _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0], ())
    # The prefix keeps another language's stem from matching an English term.
    return tuple(
        sorted(
            {f"~{_strip_accents(stem)}" for stem in {stemmer(word) for stemmer in stemmers} if stem}
        )
    )


def _has_frequent_words(words: list[str], frequent_words: frozenset[str]) -> bool:
    return sum(map(frequent_words.__contains__, words)) >= _MIN_FREQUENT_FRACTION * len(words)


def select_foreign_words(text: str, words: list[str]) -> list[str]:
    """Return the `words` of `text` that may not be English."""
    if len(words) < _MIN_DETECTION_WORDS:
        if not _has_frequent_words(words, _ENGLISH_WORDS):
            return words
    elif _has_frequent_words(words, _NON_ENGLISH_WORDS):
        return words
    if text.isascii() or all(map(str.isascii, words)):
        return []
    if not _has_frequent_words(words, _ENGLISH_WORDS):
        return words
    # A request in another language may accompany long pasted English text.
    return [
        word
        for line in map(split_words, text.split("\n"))
        if not all(map(str.isascii, line))
        for word in (
            filterfalse(str.isascii, line) if _has_frequent_words(line, _ENGLISH_WORDS) else line
        )
    ]


def extract_terms(text: str) -> list[str]:
    """Return the stems and CJK bigrams of `text` in order, without case or accents."""
    return list(map(stem_word, split_words(text)))


@memoize_words
def _compute_rarity(word: str) -> float:
    first_token, *other_tokens = load_encoding().encode_ordinary(
        word if find_unspaced_characters(word) else f" {word}"
    )
    scale = math.log((first_token + 1) / _COMMON_RANK, _RARE_RANK / _COMMON_RANK)
    return 1.0 if other_tokens else min(max(scale, _MIN_RARITY), 1.0)


def compute_rarities(text: str) -> dict[str, float]:
    """Return each term of `text` with its rarity in its language, from 0.1 to 1."""
    return {stem_word(word): _compute_rarity(word[:_MAX_WORD_LENGTH]) for word in split_words(text)}


def extract_index_terms(text: str) -> set[str]:
    """Return everything that a query can match in `text`: terms, forms and CJK characters."""
    words = split_words(text)
    terms = set(map(stem_word, words))
    terms.update(*map(compute_word_stems, set(select_foreign_words(text, words))))
    if not text.isascii():
        terms.update(find_unspaced_characters(unicodedata.normalize("NFKC", text)))
    return terms
