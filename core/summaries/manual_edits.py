"""Tracking the manually written parts of a summary, as character offsets into its text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ..text.blocks import LIST_MARKER
from ..text.punctuation import ELLIPSIS
from ..text.sentences import split_sentences
from ..text.terms import extract_terms
from .extractive.turns import build_turns
from .parsing import SECTION_LINE, SPEAKER_LABEL, parse_summary
from .request import Source, Span

_WORD = re.compile(r"\w+")
_PARAGRAPH = re.compile(r".+(?:\n.+)*")
_ISO_DATE_LINE = re.compile(r"\[\d{4}-\d\d-\d\d]\n")
# A `quote` of the fidelity report holds a message, and perhaps its later change.
_MAX_QUOTED_MESSAGES = 2


class _Sentence(NamedTuple):
    """The unit of authorship. A line's first sentence starts at its speaker label."""

    start: int
    end: int
    line_start: int
    # The line's speaker label, such as "user: ", and the sentence without it.
    label: str
    text: str
    # The date or heading above it, and the speaker whose turn it is in.
    section: str
    speaker: str

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.text


def update_spans(old_text: str, old_spans: Sequence[Span], new_text: str) -> list[Span]:
    """Return the manual spans of `new_text`, which is a user's edit of `old_text`."""
    old, new = _split_sentences(old_text), _split_sentences(new_text)
    old_flags = _flag_sentences(old, old_spans)
    suffix_count = _count_equal(reversed(old), reversed(new))
    old_end, new_end = len(old) - suffix_count, len(new) - suffix_count
    prefix_count = _count_equal(old[:old_end], new[:new_end])
    # Between the unchanged prefix and suffix, generated sentences may have moved.
    generated = {old[i].key for i in range(prefix_count, old_end) if not old_flags[i]}
    flags = [sentence.key not in generated for sentence in new[prefix_count:new_end]]
    return _merge_spans(new, [*old_flags[:prefix_count], *flags, *old_flags[old_end:]])


def infer_spans(text: str, sources: Sequence[Source], *, is_extractive: bool) -> list[Span]:
    """Estimate the manual spans of a summary that was edited before spans were stored.

    The spans are the fidelity quotes at the start of the summary, and the sentences that `sources`
    do not support.
    """
    summary = _split_sentences(text)
    extract_features = _extract_word_pairs if is_extractive else extract_terms
    features = [
        set()
        if sentence.speaker == "tool" or sentence.text == sentence.section
        else set(extract_features(sentence.text))
        for sentence in summary
    ]
    unsupported = set().union(*features)
    for turn in build_turns(sources):
        unsupported.difference_update(extract_features(turn.text))

    def is_manual(own_features: set[str]) -> bool:
        new_features = own_features & unsupported
        # A model rewords, so a few new words prove nothing. A new number does.
        has_new_number = any(map(str.isdigit, "".join(new_features)))
        is_mostly_new = 2 * len(new_features) >= len(own_features)
        return bool(new_features) and (is_extractive or has_new_number or is_mostly_new)

    quotes_end = _find_leading_quotes_end(text)
    flags = [
        sentence.start < quotes_end or is_manual(own_features)
        for sentence, own_features in zip(summary, features, strict=True)
    ]
    return _merge_spans(summary, flags)


def split_summary(text: str, spans: Sequence[Span]) -> tuple[list[str], str]:
    """Split a summary into its manual passages and the remaining generated text."""
    if not spans:
        return [], text
    summary = _split_sentences(text)
    flagged = list(zip(summary, _flag_sentences(summary, spans), strict=True))
    passages, generated, position = list[str](), list[str](), 0
    for is_manual, group in groupby(flagged, lambda pair: pair[1]):
        run = [sentence for sentence, _ in group]
        first, end = run[0], run[-1].end
        # A run that starts inside a speaker's turn needs a copy of the speaker's label.
        has_label = first.label and first.start == first.line_start
        label = f"{first.speaker}: " if first.speaker and not has_label else ""
        body = text[first.start : end]
        if label:
            body = label + ("\n" + body if LIST_MARKER.match(body) else body.lstrip())
        if is_manual:
            passages.append(f"{first.section}\n{body}" if label and first.section else body)
        else:
            blank_line = "\n" * text.endswith("\n\n", position, first.start)
            generated.append(blank_line + body)
        position = end
    return passages, "\n".join(generated).strip()


def _split_sentences(text: str) -> list[_Sentence]:
    result: list[_Sentence] = []
    section = speaker = ""
    for match in re.finditer(r".+", text):
        line, line_start, label = match[0].rstrip(), match.start(), ""
        if SECTION_LINE.fullmatch(line):
            section, speaker = line, ""
        elif (label_match := SPEAKER_LABEL.match(line)) and not LIST_MARKER.match(line):
            label, speaker = label_match[0], label_match[1]
        elif line and not (line[0] == " " or LIST_MARKER.match(line)):
            speaker = ""
        end = len(label)
        for index, sentence in enumerate(list(split_sentences(line[end:])) or [""] * bool(label)):
            start = line.index(sentence, end)
            end = start + len(sentence)
            offsets = line_start + (start if index else 0), line_start + end, line_start
            result.append(_Sentence(*offsets, label, sentence.strip(), section, speaker))
    return result


def _count_equal(old: Iterable[_Sentence], new: Iterable[_Sentence]) -> int:
    equal_count = 0
    for old_sentence, new_sentence in zip(old, new, strict=False):
        if old_sentence.key != new_sentence.key:
            break
        equal_count += 1
    return equal_count


def _flag_sentences(summary: Sequence[_Sentence], spans: Sequence[Span]) -> list[bool]:
    """Return, for each sentence, whether it starts inside one of the sorted `spans`."""
    offsets = [offset for span in spans for offset in span]
    return [bisect_right(offsets, sentence.start) % 2 == 1 for sentence in summary]


def _merge_spans(summary: Sequence[_Sentence], flags: Sequence[bool]) -> list[Span]:
    spans: list[Span] = []
    for is_manual, group in groupby(zip(summary, flags, strict=True), lambda pair: pair[1]):
        if is_manual:
            run = [sentence for sentence, _ in group]
            spans.append((run[0].start, run[-1].end))
    return spans


def _extract_word_pairs(text: str) -> Iterator[str]:
    """Yield each word, and each pair of adjacent words that no ellipsis separates."""
    for fragment in text.lower().split(ELLIPSIS):
        yield from (words := _WORD.findall(fragment))
        yield from map(" ".join, pairwise(words))


def _find_leading_quotes_end(text: str) -> int:
    end = 0
    for paragraph, _ in pairwise(_PARAGRAPH.finditer(text)):
        speakers = [turn.speaker for _, turn in parse_summary(paragraph[0])]
        has_quote_format = _ISO_DATE_LINE.match(paragraph[0]) or paragraph[0][0] != "["
        if not has_quote_format or (any(speakers) and len(speakers) > _MAX_QUOTED_MESSAGES):
            break
        if any(speakers):
            end = paragraph.end()
    return end
