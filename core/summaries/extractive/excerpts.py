"""Extracts the lines that a tool call wrote, for display below the call's tool record."""

from itertools import batched

from ...text.punctuation import ELLIPSIS
from ..request import SourceToolCall
from .tools import parse_arguments

_MAX_LINES = 12
_LINES_PER_SEGMENT = 3
_MAX_LINE_LENGTH = 160
_MAX_SCANNED_CHARACTERS = 50_000


def extract_added_lines(call: SourceToolCall) -> tuple[str, ...]:
    """Return the lines of the last multiline argument of `call` that are in no other argument."""
    texts = [
        v for v in parse_arguments(call.arguments).values() if isinstance(v, str) and "\n" in v
    ]
    *old, new = [text[:_MAX_SCANNED_CHARACTERS].splitlines() for text in texts] or [[]]
    old_lines = {line for lines in old for line in lines}
    if any(line.startswith(("@@", "*** ")) for line in new):
        new = [line for line in new if line.startswith("+") and not line.startswith("+++")]
    added = [line for line in new if line not in old_lines and _is_quotable(line)]
    return group_lines(added[:_MAX_LINES] + [ELLIPSIS] * (len(added) > _MAX_LINES))


def _is_quotable(line: str) -> bool:
    return bool(line.strip()) and len(line) <= _MAX_LINE_LENGTH and "```" not in line


def group_lines(lines: list[str]) -> tuple[str, ...]:
    return tuple(map("\n".join, batched(lines, _LINES_PER_SEGMENT, strict=False)))
