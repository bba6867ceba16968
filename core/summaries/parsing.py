"""Parses a summary's text into the speakers' turns, each with its date or heading."""

import re
from typing import NamedTuple

from ..text.blocks import FENCE, LIST_MARKER, is_closing_fence
from ..text.punctuation import ELLIPSIS

SECTION_LINE = re.compile(
    r"\[[^\[\]]{1,200}\]|#{1,6} .{1,200}|\*\*[^*]{1,200}\*\*:?"
    r"|(?:\d{4}-\d\d-\d\d|(?:\w{1,10},? ){1,4}\d{4}):?"
)
SPEAKER_LABEL = re.compile(r"(\w[^\s:]{0,63}(?: [^\s:]{1,30}){0,3}):(?: |$)")
# Release 0.1.0 marked a request as open, and put one speaker's messages on one line.
_OPEN_REQUEST = re.compile(r", open request(?=\]$)|(?<=^\[)Open request(?=\]$)")
_LEGACY_SEPARATOR = re.compile(rf"(?<=[.!?。！？]) {ELLIPSIS} ")


class SummaryTurn(NamedTuple):
    """One speaker's part of a summary. `speaker` is empty if the text has no label."""

    speaker: str
    text: str


def parse_summary(summary: str) -> list[tuple[str, SummaryTurn]]:
    """Return the turns of any `summary`, each with the date or heading above it."""
    parts: list[tuple[str, str, list[str]]] = [("", "", [])]
    fence = ""
    for line in summary.splitlines():
        section, speaker, lines = parts[-1]
        if fence:
            fence = "" if is_closing_fence(fence, line) else fence
            lines.append(line)
        elif opening := FENCE.match(line):
            fence = opening[1]
            lines.append(line)
        elif SECTION_LINE.fullmatch(line.rstrip()):
            heading = _OPEN_REQUEST.sub("", line.rstrip()).replace("[]", "[Later]")
            is_stacked = section and not speaker and not any(lines) and "\n" not in section
            parts.append((f"{section}\n{heading}" if is_stacked else heading, "", []))
        elif (label := SPEAKER_LABEL.match(line)) and not LIST_MARKER.match(line):
            parts += [
                (section, label[1], [text]) for text in _LEGACY_SEPARATOR.split(line[label.end() :])
            ]
        elif not speaker or not line.strip() or LIST_MARKER.match(line):
            lines.append(line)
        elif line[0] != " ":
            parts.append((section, "", [line]))
        elif _is_prose(lines[-1]) and _is_prose(line[1:]):
            parts.append((section, speaker, [line[1:]]))
        else:
            lines.append(line[1:])
    turns = (
        (section, SummaryTurn(turn_speaker, "\n".join(lines).strip()))
        for section, turn_speaker, lines in parts
    )
    return [(section, turn) for section, turn in turns if turn.text]


def _is_prose(line: str) -> bool:
    return bool(line) and line[0] not in "#|" and not (line[-1] in ":*`" or LIST_MARKER.match(line))
