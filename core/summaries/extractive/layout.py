"""Formats segments as a summary, under date lines and speaker labels. See also ../parsing.py."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from ...text.blocks import BlockType
from ...text.punctuation import ELLIPSIS, TERMINATORS, UNSPACED_TERMINATORS
from ..parsing import SPEAKER_LABEL
from .records import Segment, SpeakerRole

_OMISSION_MARKERS = {BlockType.ITEM: f"- {ELLIPSIS}", BlockType.ROW: f"| {ELLIPSIS} |"}
_SENTENCE_ENDS = tuple(TERMINATORS + '"”)*' + ELLIPSIS)


def format_summary(segments: Sequence[Segment]) -> str:
    lines: list[str] = []
    previous: Segment | None = None
    for turn, group in groupby(segments, attrgetter("turn")):
        selected = list(group)
        first, *rest = _format_turn(selected, indent=" " * bool(turn.speaker))
        if turn.section != (previous.turn.section if previous else ""):
            lines += ["", turn.section]
        elif previous and previous.turn.speaker and not turn.speaker:
            lines.append("")
        # The last turn always has its label, since it may be an open request.
        if not turn.speaker or (
            previous
            and selected[-1] is not segments[-1]
            and _can_share_label(previous, selected[0])
        ):
            lines += [first, *rest]
        elif selected[0].block_type is BlockType.PROSE:
            lines += [f"{turn.speaker}:{first}", *rest]
        else:
            lines += [f"{turn.speaker}:", first, *rest]
        previous = selected[-1]
    return "\n".join(lines).strip()


def _can_share_label(previous: Segment, segment: Segment) -> bool:
    """Return whether the turn of `segment` can continue under the previous speaker label."""
    return (
        (previous.turn.section, previous.turn.speaker)
        == (segment.turn.section, segment.turn.speaker)
        and previous.block_type is segment.block_type is BlockType.PROSE
        and segment.turn.role is not SpeakerRole.TOOL
        and bool(SPEAKER_LABEL.fullmatch(f"{segment.turn.speaker}:"))
    )


def _format_turn(segments: list[Segment], indent: str) -> Iterator[str]:
    """Yield the lines of one turn. `indent` keeps "Note: …" from being parsed as a speaker."""
    for _, group in groupby(
        segments, lambda segment: segment.block_type is BlockType.PROSE or segment.block
    ):
        selected = list(group)
        block = selected[0].block
        if block.block_type is BlockType.CODE:
            yield from _format_code(selected)
            continue
        margin = "" if block.block_type is BlockType.ITEM else indent
        yield from (margin + line for line in _format_sentences(selected))
        if block.block_type in _OMISSION_MARKERS and len(selected) < block.end - block.start:
            yield margin + _OMISSION_MARKERS[block.block_type]


def _format_sentences(segments: list[Segment]) -> list[str]:
    lines: list[str] = []
    for previous, segment, following in zip(
        [None, *segments], segments, [*segments[1:], None], strict=False
    ):
        text = segment.text
        if segment.continues_next and not (following and following.index == segment.index + 1):
            text = text.rstrip(",;，；、") + ELLIPSIS
        if previous is None or (
            previous.line_start_index != segment.line_start_index
            and not (
                segment.block_type is BlockType.PROSE
                and segment.turn.speaker
                and _can_join(lines[-1], text)
            )
        ):
            lines.append(ELLIPSIS * segment.continues_previous + text)
        elif (
            segment.continues_previous
            and previous.index != segment.index - 1
            and lines[-1][-1] != ELLIPSIS
        ):
            lines[-1] += f" {ELLIPSIS}{text}"
        else:
            lines[-1] += text if lines[-1][-1] in UNSPACED_TERMINATORS + "，；、" else f" {text}"
    return lines


def _can_join(line: str, following: str) -> bool:
    return line.endswith(_SENTENCE_ENDS) and following[0] != ">"


def _format_code(segments: list[Segment]) -> Iterator[str]:
    block = segments[0].block
    yield block.fence
    expected = block.start
    for segment in segments:
        if segment.index != expected and not segment.text.startswith(ELLIPSIS):
            yield ELLIPSIS
        yield segment.text
        expected = segment.index + 1
    if expected != block.end:
        yield ELLIPSIS
    yield re.split(r"[^`~]", block.fence)[0]
