"""Detects verbatim transcripts of English speech, and removes their disfluencies."""

import re

from ...text.words import STOP_WORDS

# The minimum number of hesitations per word in a transcript.
_MIN_HESITATION_RATE = 0.005
# After a number, "um" is a unit.
_HESITATION = re.compile(r"(?<!\S)(?<!\d )(?:[Uu][hm]m?|[Ee]rm)[,.]?(?: +|$)")
_FILLER = re.compile(
    r"(?<!\S)(?:(?:^|(?<=[.,?] ))(?:(?:and|so|okay|yeah|well|oh|mm|alright),? ){1,9}(?=\w+ \w+ \w)"
    r"|(?<!do )(?<!as )(?<!if )you know, |(?<!what )I mean, |(?<=, )(?:like|yeah|well), )",
    re.IGNORECASE,
)
_FALSE_START = re.compile(r"(?<!\S)([a-z]{1,2}) (?=\1[a-z]{2})")
# "Five five" may be part of a telephone number.
_STUTTER = re.compile(
    r"\b(?!(?:oh|one|two|three|four|five|six|seven|eight|nine|zero)\b)"
    r"([a-z][a-z']{0,9}+(?: [a-z']{1,10}+){0,2}?)(?:,? \1\b(?!['-])){1,9}",
    re.IGNORECASE,
)


def is_speech(sample: str) -> bool:
    return len(_HESITATION.findall(sample)) > _MIN_HESITATION_RATE * sample.count(" ")


def remove_disfluencies(text: str) -> str:
    """Return `text` without hesitations, fillers, repetitions and false starts."""
    if "\n" in text:
        return text
    text = _FILLER.sub("", _HESITATION.sub("", text))
    text = _FALSE_START.sub(lambda start: start[0] if start[1] in STOP_WORDS else "", text)
    return _STUTTER.sub(r"\1", text)
