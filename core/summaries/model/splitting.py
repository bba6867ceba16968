"""Splits a model's input into chunks, and trims its output to a token limit."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...text.punctuation import SENTENCE_END
from ...tokens import count_tokens, take_first_tokens, take_last_tokens
from ..request import Source

_SEPARATOR = "\n\n"
_MAX_SPEAKER_TOKENS = 30
_MAX_CHARACTERS_PER_TOKEN = 16
_SENTENCE_END = re.compile(rf"{SENTENCE_END}\s?|\n")
# Boundary patterns, best first, each with the minimum fraction of the text that it must keep.
_BOUNDARIES = ((re.compile(r"\n"), 0.5), (_SENTENCE_END, 0), (re.compile(r"\s"), 0.5))


class LabeledText(NamedTuple):
    """Text under a label that is repeated if the text has to be split."""

    label: str
    text: str
    # The tokens that this text may take in the summary.
    allocation: float = 0


class InputChunk(NamedTuple):
    """The input of one model call."""

    text: str
    tokens: int
    allocation: float


def label_source(source: Source, allocation: float) -> LabeledText:
    speaker = take_first_tokens(" ".join(source.speaker.split()), _MAX_SPEAKER_TOKENS)
    if source.kind == "summary":
        return LabeledText("[earlier summary]\n", source.text, allocation)
    speaker_label = speaker if speaker == source.kind else f"{speaker} ({source.kind})"
    date = f"{source.created_at:%Y-%m-%d} " if source.created_at else ""
    return LabeledText(f"[{date}{speaker_label}]\n", source.text, allocation)


def pack_chunks(texts: Iterable[LabeledText], max_tokens: int) -> list[InputChunk]:
    """Pack all `texts`, in order, into chunks of at most `max_tokens`.

    Appending text changes only the last two chunks, which are balanced, so the summaries of the
    other chunks can be reused.
    """
    parts = [part for text in texts for part in _split_text(text, max_tokens)]
    groups = _group_parts(parts, max_tokens, max_tokens)
    if len(groups) > 1:
        tail = groups[-2] + groups[-1]
        groups[-2:] = _group_parts(tail, sum(part.tokens for part in tail) / 2, max_tokens)
    return [_join_parts(group) for group in groups if group]


def _group_parts(
    parts: Sequence[InputChunk], target_tokens: float, max_tokens: int
) -> list[list[InputChunk]]:
    groups: list[list[InputChunk]] = [[]]
    group_tokens = 0
    for part in parts:
        if group_tokens >= target_tokens or group_tokens + part.tokens > max_tokens:
            groups.append([])
            group_tokens = 0
        groups[-1].append(part)
        group_tokens += part.tokens
    return groups


def _join_parts(parts: Sequence[InputChunk]) -> InputChunk:
    text = _SEPARATOR.join(part.text for part in parts)
    return InputChunk(text, sum(p.tokens for p in parts), sum(p.allocation for p in parts))


def _split_text(labeled_text: LabeledText, max_tokens: int) -> Iterator[InputChunk]:
    label, text, allocation = labeled_text
    framing_tokens = count_tokens(label + _SEPARATOR) + 1
    available_tokens = max_tokens - framing_tokens
    if (tokens := count_tokens(text)) <= available_tokens:
        yield InputChunk(label + text, framing_tokens + tokens, allocation)
        return
    start = 0
    while start < len(text):
        part = _take_prefix(
            text[start : start + available_tokens * _MAX_CHARACTERS_PER_TOKEN], available_tokens
        )
        yield InputChunk(
            label + part, framing_tokens + count_tokens(part), allocation * len(part) / len(text)
        )
        start += len(part)


def _take_prefix(text: str, max_tokens: int) -> str:
    """Return a prefix of `text` with at most `max_tokens`, ending at the best boundary."""
    prefix = text[: len(take_first_tokens(text, max_tokens))]
    if len(prefix) < len(text):
        for pattern, min_fraction in _BOUNDARIES:
            if ends := [
                match.end() for match in pattern.finditer(prefix, int(len(prefix) * min_fraction))
            ]:
                prefix = prefix[: ends[-1]]
                break
    # Text can tokenize differently once it is cut.
    while prefix and count_tokens(prefix) > max_tokens:
        prefix = prefix[:-1]
    return prefix


def _take_suffix(text: str, max_tokens: int) -> str:
    """Return the last line of `text`, or its last sentences that fit in `max_tokens`."""
    line = text.rpartition("\n")[2]
    if count_tokens(line) <= max_tokens:
        return line
    suffix = take_last_tokens(line, max_tokens)
    sentence = _SENTENCE_END.search(suffix)
    return suffix[sentence.end() :].lstrip() if sentence else ""


def trim_text(text: str, max_tokens: int) -> str:
    """Trim `text` to `max_tokens`, keeping the last line, which contains the open request."""
    text = text.strip()
    if count_tokens(text) <= max_tokens:
        return text
    suffix = _take_suffix(text, max_tokens // 2)
    body = text.removesuffix(suffix)
    for body_tokens in range(max_tokens - count_tokens(suffix), 0, -1):
        trimmed = f"{_take_prefix(body, body_tokens).rstrip()}\n{suffix}".strip()
        if count_tokens(trimmed) <= max_tokens:
            return trimmed
    return ""
