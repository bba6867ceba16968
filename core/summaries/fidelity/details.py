"""Extracts exact values from text: numbers, dates, names, paths, addresses and identifiers.

A value's key is its canonical form. "$5,000" and "5000" have the same key, and so do "May 8th,
2023" and "2023-05-08".
"""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

from ...text.dates import MONTHS
from ...text.memo import memoize_words
from ...text.punctuation import ELLIPSIS
from ...tokens import load_encoding, take_first_tokens

_MAX_VALUE_LENGTH, _MAX_NUMBER_LENGTH = 300, 32
# Thai and East Asian scripts put no spaces around a number or a Latin word.
_LETTER = r"[^\W\u0e00-\u0eff\u3000-\ud7ff]"
_TOKEN = re.compile(
    r"https?://[!#-&*-;=?-Z^_a-z~]*[\w/]"
    rf"|(?:[$€£¥]|[.~]{{0,2}}/)?{_LETTER}++(?:(?:::|(?<=\d),(?=\d)|[-./:@+]){_LETTER}++)*+%?"
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z']*+[.,!?]?")
# A fast path for most sentences, in which only the first word can be a value.
_PLAIN_SENTENCE = re.compile(r"([A-Za-z][a-z]*+)(?:[a-z ,;'’!?()-]++|I\b)*[.:]?")
_NUMBER = re.compile(r"[$€£¥]?(\d[\d.,:]*+)(?:%|[a-zA-Z]{0,3}|(?:-[a-z]+)+)")
_RANGE = re.compile(r"(\D?[\d.:]{1,5})-([1-9][\d.:]{0,4}(?<!\d{4})\D{0,2})")
_IDENTIFIER = re.compile(
    r"\d|[^_]_+[^_]|^_+[^_]+$|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|@|::|^[.~]*/|/.*[/.]|\.[a-z]{2}"
)
_PADDING = re.compile(r",(?=\d{3}(?!\d))|[.:]00$|^0+(?=\d)")
_SEPARATOR = re.compile(r"[-./:@?#]+")
_WORD = re.compile(rf"{_LETTER}+")
# "40,000" and "40.5" are not occurrences of 40.
_GROUPED_DIGITS = re.compile(r"(?<!\d)\d++(?:[.,]\d++)+")
_BARE_NUMBER = re.compile(r"[\d.,]+")
_UNIT = re.compile(r"[^\W\d_]++(?=\W*$)")
_UNSPACED_UNIT = re.compile(r"[\u3040-\ud7ff]{1,4}")
_WORD_OR_SIGN = re.compile(r"[^\W\d_]+|[$€£¥%]|(?<=\d):(?=\d)")
_CANONICAL_UNITS = {
    "dol": "$",
    "usd": "$",
    "eur": "€",
    "pou": "£",
    "gbp": "£",
    "per": "%",
    "s": "sec",
}
_CANONICAL_UNITS |= dict.fromkeys([":", "am", "pm"], "clock")
# Words that follow a number but are not its unit. The most frequent words of any language are
# excluded by their rank.
_NON_UNIT = re.compile(
    "after|before|because|since|until|under|while|when|where|then|would|should|cannot|[A-Z]"
)
_STOP_WORD_RANK, _COMMON_WORD_RANK = 1300, 45_000
_NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate(
        """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
        fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
    )
}
# The maximum distance in words between a small number and its unit.
_MAX_UNIT_DISTANCE = 3
_TITLE = re.compile("[《「]([^《》「」]{1,40})[》」]")

_MONTH_NUMBERS = {month[:3]: number for number, month in enumerate(MONTHS, 1)}
_MONTH = rf"(?:{'|'.join([*MONTHS, 'Sept', *_MONTH_NUMBERS])})\b"
_DAY = r"[0-3]?\d(?=(?:st|nd|rd|th)?\b)"
_YEAR = r"(?:,? (?P<year>\d{4})\b)?"
_DATES = [
    re.compile(r"(?<![\w./-])(?P<year>\d{4})-(?P<month>[01]\d)-(?P<day>[0-3]\d)(?![\w/-]|\.\w)"),
    re.compile(rf"(?<!\S)(?P<day>{_DAY})\w*+ (?:of )?(?P<month>{_MONTH}){_YEAR}"),
    re.compile(rf"\b(?P<month>{_MONTH})(?: (?P<day>{_DAY})\w*+(?![.:,/-]\d))?{_YEAR}(?<=\d|[tdh])"),
]
_DIGIT = re.compile("[0-9]")
_MAYBE_DATE = re.compile(rf"\d-\d\d-\d|{'|'.join(_MONTH_NUMBERS)}")
# Headings and labels capitalise ordinary words.
_HEADING = re.compile(r"#{1,6} .*|\*\*[^*]{1,100}(?::\*\*|\*\*:|\*\*$)")
_CAPITAL = "[A-ZÀ-ÞΑ-ΩА-Я]"
_REST_OF_WORD = r"[^\W\d_]++(?![\w/@]|[.:-]\w)"
# The lookbehind follows the capital letter, because that is much faster to search for.
_NAME = re.compile(
    rf"{_CAPITAL}(?<![^\s(\"“*\[].)(?P<mid_sentence>(?<=[\w,;] .)|(?<=[\w,;] [(\"“].))?"
    rf"{_REST_OF_WORD}(?: {_CAPITAL}{_REST_OF_WORD}){{0,5}}"
)
_ADDRESS = re.compile(
    rf"\d(?<![^\s(\"“*\[].)\d{{0,4}}[a-zA-Z]? (?:{_CAPITAL}{_REST_OF_WORD} ){{1,5}}"
    r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Drive|Way|Boulevard|Square|Place)\b"
)


class ExactValue(NamedTuple):
    text: str
    kind: Literal["number", "identifier", "name", "date"]
    key: str
    # For a number, the stem of its unit.
    unit: str = ""

    @property
    def identity(self) -> str:
        """The key, plus the unit if the number is small: "40 seconds" differs from "40 people"."""
        return f"{self.key} {self.unit}" if self.unit and len(self.key) <= 2 else self.key


def extract_values(text: str, *, is_prose: bool) -> list[ExactValue]:
    """Return the exact values in `text`, which is one sentence or one line of code."""
    values: list[ExactValue] = []
    if plain := _PLAIN_SENTENCE.fullmatch(text):
        return list(_extract_names(text)) if is_prose and _is_proper_noun(plain[1]) else values
    if is_prose:
        if _DIGIT.search(text):
            text = _extract_addresses(_extract_dates(text, values), values)
        if not text.isascii():
            values += [ExactValue(title, "name", title) for title in _TITLE.findall(text)]
    raw_words = text.split()
    for index, word_values in enumerate(map(_extract_word_values, raw_words)):
        for value in word_values:
            if value.kind != "number" or not _BARE_NUMBER.fullmatch(value.text):
                values.append(value)
            elif is_prose or len(value.key) > 2:
                values += _add_context(value, raw_words, index)
    if is_prose:
        unit_words = {word for value in values if value.unit for word in value.text.split()}
        values += (name for name in _extract_names(text) if name.text not in unit_words)
    return values


def extract_keys(text: str) -> set[str]:
    """Return the key and the identity of every value that `text` supports."""
    dates: list[ExactValue] = []
    raw_words = _extract_dates(text, dates).split()
    keys = set(_TITLE.findall(text)).union(*map(_extract_word_keys, set(raw_words)))
    for date in dates:
        year, month, day = date.key.split("/")
        keys.update((date.key, f"/{month}/{day}", f"{year}/{month}/", year))
        keys.update(_WORD.findall(_DIGIT.sub("", date.text.casefold())))
    for index, numbers in enumerate(map(_extract_small_numbers, raw_words)):
        if numbers:
            context = " ".join(
                raw_words[max(0, index - _MAX_UNIT_DISTANCE) : index + _MAX_UNIT_DISTANCE + 1]
            )
            units = {_stem_unit(word) for word in _WORD_OR_SIGN.findall(context)}
            keys.update(f"{number} {unit}" for number in numbers for unit in units)
    return keys


def is_supported(value: ExactValue, keys: set[str]) -> bool:
    if value.identity in keys:
        return True
    if value.kind == "date":
        year, month, day = value.key.split("/")
        return f"/{month}/{day}" in keys and year in keys
    return value.kind == "name" and keys.issuperset(value.key.split())


@memoize_words
def is_common_word(word: str) -> bool:
    """Return whether `word` is more frequent in lowercase than capitalised."""
    return _get_rank(word.lower()) < _get_rank(word.capitalize())


@memoize_words
def _get_rank(word: str) -> float:
    """Return the frequency rank of `word`: its token id, or infinity if it is several tokens."""
    first_token, *other_tokens = load_encoding().encode_ordinary(f" {word}")
    return float("inf") if other_tokens else first_token


@memoize_words
def _extract_word_values(raw_word: str) -> tuple[ExactValue, ...]:
    """Return the numbers and identifiers in `raw_word`, a run of text without whitespace."""
    if _PLAIN_WORD.fullmatch(raw_word):
        return ()
    values: list[ExactValue] = []
    for token in _TOKEN.findall(raw_word):
        for text in range_match.groups() if (range_match := _RANGE.fullmatch(token)) else [token]:
            if len(text) > _MAX_VALUE_LENGTH:
                continue
            if number := _NUMBER.fullmatch(text):
                unit = _WORD_OR_SIGN.search(text)
                key, unit = _PADDING.sub("", number[1]), _stem_unit(unit[0]) if unit else ""
                values.append(ExactValue(text, "number", key, unit))
            elif _IDENTIFIER.search(text):
                values.append(ExactValue(text, "identifier", text.casefold().strip("./~")))
    # A value next to an ellipsis may be truncated, so it is skipped.
    return tuple(
        values[raw_word.startswith(ELLIPSIS) : -1 if raw_word.endswith(ELLIPSIS) else None]
    )


def _add_context(number: ExactValue, raw_words: Sequence[str], index: int) -> Iterator[ExactValue]:
    """Yield `number` with its unit ("640 GB") or, if it is short, with the words before it."""
    raw_word, next_word = raw_words[index], "".join(raw_words[index + 1 : index + 2])
    start = raw_word.find(number.text)
    if unspaced := _UNSPACED_UNIT.match(raw_word, start + len(number.text)):
        yield number._replace(text=number.text + take_first_tokens(unspaced[0], 1))
    elif raw_word[-1].isdigit() and (
        unit := "am" if next_word.rstrip(".,") == "am" else _parse_unit(next_word)
    ):
        number_text = raw_word if _RANGE.fullmatch(raw_word) else number.text
        yield number._replace(text=f"{number_text} {unit}", unit=_stem_unit(unit))
    elif len(number.text) > 3:
        yield number
    elif not start:
        words = [number.text]
        for word in reversed(raw_words[max(0, index - _MAX_UNIT_DISTANCE) : index]):
            if not (word.isalnum() or (len(words) == 1 and word.endswith(":"))):
                break
            words.insert(0, word)
            if unit := _parse_unit(word.strip('":')):
                yield number._replace(text=" ".join(words), unit=_stem_unit(unit))
                return
        if len(words) > 1 or len(number.key) > 2:
            yield number._replace(text=number.text if len(number.key) > 2 else " ".join(words))


@memoize_words
def _parse_unit(raw_word: str) -> str:
    word = _UNIT.match(raw_word)
    if not word or _NON_UNIT.fullmatch(word[0]):
        return ""
    return word[0] if _get_rank(word[0].lower()) > _STOP_WORD_RANK else ""


def _stem_unit(word: str) -> str:
    return _CANONICAL_UNITS.get(stem := word.casefold()[:3], stem)


@memoize_words
def _extract_word_keys(raw_word: str) -> tuple[str, ...]:
    keys: list[str] = _WORD.findall(_GROUPED_DIGITS.sub(" ", raw_word.casefold()))
    keys += [_NUMBER_WORDS[word] for word in keys if word in _NUMBER_WORDS]
    for value in _extract_word_values(raw_word.strip(ELLIPSIS)):
        keys.append(key := value.key)
        if value.kind == "identifier":
            # A path also supports its file name and its directories.
            for separator in _SEPARATOR.finditer(key):
                keys += (key[: separator.start()], key[separator.end() :])
            keys += re.split("[/:]", key)
    return tuple(keys)


@memoize_words
def _extract_small_numbers(raw_word: str) -> tuple[str, ...]:
    keys = _extract_word_keys(raw_word) if len(raw_word) <= _MAX_NUMBER_LENGTH else ()
    return tuple({key for key in keys if len(key) <= 2 and key.isdigit()})


def _extract_dates(text: str, values: list[ExactValue]) -> str:
    """Append the dates in `text` to `values`, and return `text` with the dates removed."""

    def extract_date(date: re.Match[str]) -> str:
        if not (date["day"] or date["year"]):
            return date[0]
        month = _MONTH_NUMBERS.get(date["month"][:3]) or int(date["month"])
        day = int(date["day"]) if date["day"] else ""
        values.append(ExactValue(date[0], "date", f"{date['year'] or ''}/{month}/{day}"))
        return "·"

    if _MAYBE_DATE.search(text):
        for pattern in _DATES:
            text = pattern.sub(extract_date, text)
    return text


def _extract_addresses(text: str, values: list[ExactValue]) -> str:
    """Append the street addresses in `text` to `values`, and return the remaining text."""
    addresses = _ADDRESS.findall(text)
    values += (ExactValue(address, "name", address.casefold()) for address in addresses)
    return _ADDRESS.sub("·", text) if addresses else text


def _extract_names(text: str) -> Iterator[ExactValue]:
    heading = _HEADING.match(text)
    for run in _NAME.finditer(text, heading.end() if heading else 0):
        words = run[0].split()
        if run["mid_sentence"] is None and not _is_proper_noun(words[0]):
            del words[0]
        name = " ".join(filterfalse(_extract_word_values, words))
        is_emphasis = name.isupper() and all(map(is_common_word, words))
        if len(name) > 2 and name in run[0] and not is_emphasis:
            yield ExactValue(name, "name", name.casefold())


def _is_proper_noun(word: str) -> bool:
    """Return whether `word` is a name even at the start of a sentence.

    Capitalisation is not enough, since a word such as "However" is usually capitalised.
    """
    return _get_rank(word.lower()) > max(_get_rank(word), _COMMON_WORD_RANK)
