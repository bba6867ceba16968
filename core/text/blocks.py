"""Splits text into blocks of prose, headings, list items, table rows and code."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from .punctuation import TERMINATORS

LIST_MARKER = re.compile(r"\s{0,12}(?:[-*+•]|\d{1,3}[.)]|\(?[a-z]\)) ")
FENCE = re.compile(r"[ \t]{0,8}(`{3,}+|~{3,}+)([^`]{0,40})$")
_HEADING = re.compile(r"\s{0,3}(?:#{1,6} |\*\*[^*]{1,100}\*\*:?$)")
# A horizontal rule, or an XML tag on a line of its own.
_DECORATION = re.compile(r"\s*+(?:[-*_=]{3,}|</?[\w-]++>)\s*+$")
_CODE_STARTS = (
    r"\d++(?:[\t:]\D|$| {2}| [#}]| (?:def|class|import|from) )",  # a numbered listing
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:|\[?\d\d:\d\d:\d\d|\[?(?:INFO|DEBUG|WARN|ERROR)\b",  # a log
    r"</?\w(?![\w-]*+>$)",  # markup
    r"[$>]{3} |\$ ",  # a shell prompt
    r"[{}\]]|\[[{\"\[]|\"[^\"]*+\":",  # JSON
    r"[\w.\[\]]++ [-+]?= |[\w.]++\(\S",  # an assignment or a call
    r"(?:def|class|function) \w++[(:]|import [\w.]++(?:$| as )|from \S++ import |Traceback \(",
    r"[\w.~-]*+/[^\s:]++(?::\S|:\s\s|:?$)",  # a path
    r"[^|]++\| [^|]++\| |\S++ {3}",  # columns
    r"[-+]{3} \S|@@ ",  # a diff
    r".*+(?:(?<=\{)|(?<=\);))$",  # a block or a statement
)
_CODE = re.compile(rf"\t| {{4}}|\s*+(?:{'|'.join(_CODE_STARTS)})", re.ASCII)
_PROSE = re.compile(r"\W{0,3}[^\W\d]\S*+ (?:[^\s=]++ ){3}|.{0,200}?[。！？，]|[^\W\d_a-z].*[.!?]$")
_UNFINISHED = re.compile(r"(?:,| (?:an?|the|and|or|not|never|of|to|in|on|for|with|by|is|are))$")
# One line with a timestamp may be prose. This many are a log, whatever their layout.
_TIMESTAMPED, _MIN_LOG_LINES = re.compile(r".{0,60}?\d:\d\d:\d\d"), 3
_MAX_SCANNED_CHARACTERS = 300
_MIN_WRAPPED_LENGTH = 40


class BlockType(Enum):
    PROSE = auto()
    HEADING = auto()
    ITEM = auto()
    ROW = auto()
    CODE = auto()


class TextBlock(NamedTuple):
    block_type: BlockType
    lines: list[str]
    fence: str = ""


def split_blocks(text: str) -> Iterator[TextBlock]:
    # Most messages are one line of prose.
    if text.isprintable() and text[:1].isalpha() and not is_code(text):
        yield TextBlock(BlockType.PROSE, [text.rstrip()])
        return
    lines = iter(text.splitlines())
    unfenced_lines: list[str] = []
    for line in lines:
        if opening := FENCE.match(line):
            yield from _split_unfenced_lines(unfenced_lines)
            unfenced_lines, code_lines = [], []
            for code_line in lines:
                if is_closing_fence(opening[1], code_line):
                    break
                code_lines.append(code_line.rstrip())
            yield TextBlock(BlockType.CODE, code_lines, line.strip())
        else:
            unfenced_lines.append(line.rstrip())
    yield from _split_unfenced_lines(unfenced_lines)


def is_code(line: str) -> bool:
    return bool(_CODE.match(line, 0, _MAX_SCANNED_CHARACTERS))


def is_closing_fence(fence: str, line: str) -> bool:
    stripped = line.strip()
    return stripped.startswith(fence) and not stripped.strip(fence[0])


def _split_unfenced_lines(lines: list[str]) -> Iterator[TextBlock]:
    for block_type, run in groupby(_classify_lines(lines), itemgetter(0)):
        run_lines = [line for _, line in run]
        if block_type is BlockType.CODE:
            max_backticks = max(map(len, re.findall("`+", "\n".join(run_lines))), default=0)
            yield TextBlock(block_type, run_lines, "`" * max(3, max_backticks + 1))
        elif block_type is BlockType.HEADING:
            yield from (TextBlock(block_type, [line]) for line in run_lines)
        else:
            yield TextBlock(block_type, run_lines)


def _classify_lines(lines: list[str]) -> Iterator[tuple[BlockType, str]]:
    """Yield each line with its block type, after joining hard-wrapped lines."""
    block_type, parts, after_blank = BlockType.PROSE, [], True
    log_lines = {line for line in lines if line.count(":") > 1 and _TIMESTAMPED.match(line)}
    for line in lines:
        if not line or _DECORATION.match(line):
            after_blank = True
            continue
        line_type = _classify_line(line[:_MAX_SCANNED_CHARACTERS], block_type, after_blank)
        if line_type is BlockType.PROSE and len(log_lines) >= _MIN_LOG_LINES and line in log_lines:
            line_type = BlockType.CODE
        can_join = (
            line_type is BlockType.PROSE
            and block_type in (BlockType.PROSE, BlockType.ITEM)
            and parts
        )
        if can_join and (
            (block_type is BlockType.ITEM and line[0] == " ")
            or (not after_blank and _is_hard_wrapped(parts[-1], line))
        ):
            parts.append(line.strip())
        else:
            if parts:
                yield block_type, " ".join(parts)
            block_type, parts = (
                line_type,
                [line if line_type in (BlockType.ITEM, BlockType.CODE) else line.strip()],
            )
        after_blank = False
    if parts:
        yield block_type, " ".join(parts)


def _classify_line(line: str, previous_type: BlockType, after_blank: bool) -> BlockType:
    in_code = previous_type is BlockType.CODE and not after_blank
    if line.lstrip().startswith("|"):
        return BlockType.ROW
    if not in_code and LIST_MARKER.match(line):
        return BlockType.ITEM
    if not in_code and _HEADING.match(line):
        return BlockType.HEADING
    if is_code(line.lstrip() if previous_type is BlockType.ITEM else line):
        return BlockType.CODE
    return (
        BlockType.CODE
        if in_code and (line[0] == "#" or not _PROSE.match(line))
        else BlockType.PROSE
    )


def _is_hard_wrapped(line: str, next_line: str) -> bool:
    if len(line) < _MIN_WRAPPED_LENGTH or line[-1] in TERMINATORS + ":":
        return False
    is_unfinished = bool(_UNFINISHED.search(line, len(line) - 8))
    return is_unfinished or next_line[0].islower() or next_line[0] in '`("0123456789'
