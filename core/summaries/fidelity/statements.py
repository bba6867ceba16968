"""Splits sources into statements: sentences or lines of code, each with its speaker."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...text.blocks import FENCE
from ...text.punctuation import ELLIPSIS
from ...text.sentences import split_sentences
from ..parsing import parse_summary
from ..request import Source
from .details import ExactValue, extract_values

_DATE_LINE = re.compile(r"\[([^]]*\d{4}[^]]*)]")
_CALL = re.compile(r"[\w.-]{1,100}\(\{")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
# A bullet, or the number of a heading, an item or a line in a listing.
_MARKER = re.compile(r"\s*+(?:[-*+•>] |\d{1,3}[.)] |\d++[\t:](?!\d)|(#+ )(?:\w+ )?\d+[.:] )")


@dataclass(frozen=True, slots=True, eq=False)
class SourceTurn:
    """A message, a block, or one speaker's part of an earlier summary."""

    seq: int
    kind: str
    speaker: str
    text: str
    date: str = ""


@dataclass(slots=True, eq=False)
class Statement:
    turn: SourceTurn
    text: str
    is_prose: bool
    values: Sequence[ExactValue]


def split_source_turns(sources: Sequence[Source]) -> Iterator[SourceTurn]:
    for source in sources:
        if source.kind == "summary":
            yield from split_summary_turns(source.text, sources, source.seq)
        else:
            date = str(source.created_at.date()) if source.created_at else ""
            yield SourceTurn(
                source.seq, source.kind, " ".join(source.speaker.split()), source.text, date
            )


def split_summary_turns(
    summary: str, sources: Sequence[Source], seq: int = 0
) -> Iterator[SourceTurn]:
    """Yield the turns of `summary`. A named speaker is a user unless `sources` show otherwise."""
    kinds = {source.speaker: source.kind for source in sources if source.kind != "summary"}
    kinds |= {"": "document", "user": "user", "assistant": "assistant", "tool": "tool"}
    for section, (speaker, text) in parse_summary(summary):
        date = _DATE_LINE.match(section)
        yield SourceTurn(seq, kinds.get(speaker, "user"), speaker, text, date[1] if date else "")


def split_statements(turn: SourceTurn) -> Iterator[Statement]:
    in_fence = False
    for line in turn.text.splitlines():
        if FENCE.match(line):
            in_fence = not in_fence
            continue
        if call := _CALL.match(line):
            line = _ESCAPED_SPACE.sub(" ", line)
        is_prose = not (in_fence or call or turn.kind == "tool")
        if marker := _MARKER.match(line):
            line = (marker[1] or "") + line[marker.end() :]
        for text in split_sentences(line) if is_prose else [line]:
            values = extract_values(text := text.strip(), is_prose=is_prose)
            # A user's "Hold off" has no value, but can change a statement that has one.
            if values or (text and is_prose and turn.kind == "user"):
                yield Statement(turn, text, is_prose, values)


def format_quote(excerpts: Iterable[tuple[SourceTurn, str]]) -> str:
    """Format `excerpts` in the layout of a summary, with date lines and speaker labels."""
    lines, date = list[str](), ""
    for turn, text in excerpts:
        if turn.date not in ("", date):
            lines.append(f"[{(date := turn.date)}]")
        # The indent keeps a continuation line from being parsed as a speaker label.
        text = text.strip().replace("\n", "\n ")
        lines.append(f"{turn.speaker}: {text}" if turn.speaker else text)
    return "\n".join(lines)


def truncate_around(text: str, max_length: int, around: str = "") -> str:
    """Truncate `text` to about `max_length` characters centered on `around`, with ellipses."""
    if len(text) <= max_length:
        return text
    start = max(0, text.find(around) + len(around) // 2 - max_length // 2)
    kept = text[start : start + max_length]
    if start:
        kept = f"{ELLIPSIS} {kept.partition(' ')[2]}" if " " in kept[:30] else ELLIPSIS + kept
    if start + max_length < len(text):
        kept = f"{kept.rpartition(' ')[0]} {ELLIPSIS}" if " " in kept[-30:] else kept + ELLIPSIS
    return kept
