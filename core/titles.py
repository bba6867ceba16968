"""Deriving a title from the first words of a message."""

import regex

# In grapheme clusters, so that truncation splits no accent, flag or syllable.
_MAX_LENGTH = 60
# If truncating at a word boundary would leave less than this, as with a URL, the word is split.
_MIN_TRUNCATED_LENGTH = _MAX_LENGTH // 2
_MAX_SCANNED_CHARACTERS = 900
_FIRST_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Cf}]")
_WHITESPACE = regex.compile(r"[\s\p{Cc}\p{Bidi_Control}]+")
_GRAPHEME = regex.compile(r"\X")
# Scripts without spaces have punctuation, and in Japanese kana end a word that kanji follow.
_WORD_END = regex.compile(
    r"(?r)(?= )|(?=[\u200b、。，；：！？།។၊။])|(?<=\p{Hiragana})(?=\p{Han}|\p{Katakana})"
)


def derive_title(text: str) -> str:
    """Return a one-line title from the start of `text`, or "" if it has no visible character."""
    if (first := _FIRST_VISIBLE.search(text)) is None:
        return ""
    line = _WHITESPACE.sub(
        " ", text[first.start() : first.start() + _MAX_SCANNED_CHARACTERS]
    ).rstrip()
    graphemes = _GRAPHEME.findall(line)
    if len(graphemes) <= _MAX_LENGTH:
        return line
    min_end, max_end = (
        len("".join(graphemes[:count])) for count in (_MIN_TRUNCATED_LENGTH, _MAX_LENGTH - 1)
    )
    ends = (end.start() for end in _WORD_END.finditer(line, min_end, max_end + 1))
    return line[: next((end for end in ends if end <= max_end), max_end)].rstrip(" ,;:.") + "…"


def derive_block_title(content: str) -> str:
    return content.lstrip()[:_MAX_LENGTH].partition("\n")[0].strip()
