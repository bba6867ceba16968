"""The patterns for sentence boundaries, and the marker for omitted text."""

# Marks omitted text in summaries and quotations.
ELLIPSIS = "…"

_SPACED_TERMINATORS = ".!?؟।"
# Chinese and Japanese put no space after these.
UNSPACED_TERMINATORS = "。！？"
TERMINATORS = _SPACED_TERMINATORS + UNSPACED_TERMINATORS

# A pattern for a terminator and the closing quotes or brackets after it. It also matches the
# period of an abbreviation, which `sentences.split_sentences` filters out. It starts with one
# character class because `re` searches for that much faster than for an alternation.
SENTENCE_END = (
    rf"[{TERMINATORS}{ELLIPSIS}]"
    rf"""(?:(?<![{UNSPACED_TERMINATORS}])["'”’»)\]*]{{0,3}}(?=\s)"""
    rf"|(?<=[{UNSPACED_TERMINATORS}])[”」』）]?+(?![{UNSPACED_TERMINATORS}]))"
)
