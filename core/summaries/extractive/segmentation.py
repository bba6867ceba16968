"""Splits turns into segments, and links each segment to its parent."""

import re
from collections.abc import Iterator

from ...text.blocks import BlockType, TextBlock, split_blocks
from ...text.punctuation import ELLIPSIS
from ...text.sentences import MAX_SEGMENT_LENGTH, split_clauses, split_long_text, split_sentences
from .records import Segment, SegmentRange, SpeakerRole, Turn
from .results import collapse_repeats

# Lengths are in characters.
_MAX_UNSPLIT_CODE_LENGTH = 600
_CODE_SEGMENT_LENGTH = 200
_MAX_TITLE_LENGTH = 60
_MAX_UNSPLIT_ITEM_LENGTH = 150
_BOLD_LEVEL = 7
_TABLE_RULE = re.compile(r"[-|: ]+")


def segment_turn(turn: Turn, first_index: int) -> list[Segment]:
    """Return the segments of `turn`, numbered from `first_index`."""
    if turn.role is SpeakerRole.TOOL:
        return _segment_tool_turn(turn, first_index)
    segments: list[Segment] = []
    # The enclosing headings, outermost first, each as (level, index).
    headings: list[tuple[int, int]] = []
    for text_block in split_blocks(turn.text):
        block = SegmentRange(
            text_block.block_type, first_index + len(segments), fence=text_block.fence
        )
        if text_block.block_type is BlockType.HEADING:
            level = len(text_block.lines[0]) - len(text_block.lines[0].lstrip("#")) or _BOLD_LEVEL
            headings = [
                *(heading for heading in headings if heading[0] < level),
                (level, block.start),
            ]
        elif (
            text_block.block_type is BlockType.PROSE
            and turn.role is SpeakerRole.ASSISTANT
            and _ends_list(segments)
        ):
            # An assistant's prose after a list is usually a closing remark, outside the last
            # heading.
            headings = []
        parent_index = next((index for _, index in reversed(headings) if index < block.start), None)
        if (
            segments
            and text_block.block_type is not BlockType.HEADING
            and _introduces_next_block(segments[-1], text_block.block_type)
        ):
            parent_index = segments[-1].index
        segments += _segment_block(turn, block, text_block, parent_index)
        block.end = first_index + len(segments)
    return segments


def _segment_tool_turn(turn: Turn, first_index: int) -> list[Segment]:
    code = SegmentRange(BlockType.CODE, first_index + 1, first_index + 1 + len(turn.excerpt), "```")
    return [
        Segment(
            first_index,
            turn,
            SegmentRange(BlockType.PROSE, first_index, first_index + 1),
            turn.text,
            first_index,
        ),
        *(
            Segment(i, turn, code, text, i, first_index)
            for i, text in enumerate(turn.excerpt, first_index + 1)
        ),
    ]


def _ends_list(segments: list[Segment]) -> bool:
    return bool(segments) and segments[-1].block_type in (BlockType.ITEM, BlockType.ROW)


def _introduces_next_block(segment: Segment, next_type: BlockType) -> bool:
    """Return whether `segment` introduces the next block, with a colon or as an unmarked title."""
    is_title = len(segment.text) <= _MAX_TITLE_LENGTH and segment.text[-1].isalnum()
    is_line = segment.line_start_index == segment.index and next_type is not BlockType.PROSE
    return segment.block_type is BlockType.PROSE and (segment.is_label or (is_title and is_line))


def _segment_block(
    turn: Turn, block: SegmentRange, text_block: TextBlock, parent_index: int | None
) -> Iterator[Segment]:
    index = block.start
    # The items that can enclose the current one, each as (depth, index).
    ancestors: list[tuple[int, int]] = []
    for line in _group_lines(turn, text_block):
        start, parent = index, parent_index
        if block.block_type is BlockType.ITEM:
            # Bullets are children of a numbered item even if they are not indented.
            depth = len(line) - len(line.lstrip()) + (not line.lstrip()[0].isdigit())
            ancestors = [ancestor for ancestor in ancestors if ancestor[0] < depth]
            parent = ancestors[-1][1] if ancestors else parent_index
            ancestors.append((depth, start))
        for text, continues_previous, continues_next in _split_line(turn, block.block_type, line):
            segment = Segment(
                index, turn, block, text, start, parent, continues_previous, continues_next
            )
            yield segment
            index += 1
            if block.block_type is not BlockType.PROSE or (index == start + 1 and segment.is_label):
                parent = start
        if block.block_type is BlockType.ROW and start == block.start:
            parent_index = start


def _group_lines(turn: Turn, block: TextBlock) -> list[str]:
    lines = block.lines
    if block.block_type is BlockType.ROW and len(lines) > 1 and _TABLE_RULE.fullmatch(lines[1]):
        indent = " " * bool(turn.speaker)
        return [f"{lines[0]}\n{indent}{lines[1]}", *lines[2:]]
    if block.block_type is not BlockType.CODE:
        return lines
    if sum(map(len, lines)) <= _MAX_UNSPLIT_CODE_LENGTH:
        return [code] if (code := "\n".join(lines).strip("\n")) else []
    groups: list[str] = []
    for line in collapse_repeats(lines) if turn.role is SpeakerRole.PERSON else lines:
        parts = list(split_long_text(line))
        for part in [line] if len(parts) == 1 else (f"{fragment} {ELLIPSIS}" for fragment in parts):
            if groups and len(groups[-1]) + len(part) <= _CODE_SEGMENT_LENGTH:
                groups[-1] += f"\n{part}"
            else:
                groups.append(part)
    return groups


def _split_line(turn: Turn, block_type: BlockType, line: str) -> Iterator[tuple[str, bool, bool]]:
    """Yield each part of `line` as (text, `continues_previous`, `continues_next`)."""
    max_length = {BlockType.PROSE: 0, BlockType.ITEM: _MAX_UNSPLIT_ITEM_LENGTH}.get(
        block_type, MAX_SEGMENT_LENGTH
    )
    if block_type is BlockType.CODE or len(line) <= max_length:
        yield line, False, False
        return
    for sentence in split_sentences(line):
        parts = split_clauses(sentence) if turn.role is SpeakerRole.PERSON else [sentence]
        if len(sentence) > MAX_SEGMENT_LENGTH:
            parts = [fragment for part in parts for fragment in split_long_text(part)]
        for position, part in enumerate(parts, 1):
            yield part, position > 1, position < len(parts)
