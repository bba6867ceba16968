"""Reading order for columns of prose that a content stream draws row by row.

A table has the same geometry, so lines are reordered only if every column reads as wrapped text.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple
from unicodedata import east_asian_width

from .annotations import Annotation
from .characters import Character, TextPage
from .direction import RIGHT_TO_LEFT
from .rules import Rule, get_rules_between

# As fractions of the font size.
_MIN_GUTTER = 0.8
_MIN_LEADING = 0.85
_MAX_LEADING = 1.6
_SECTION_GAP = 3.5
# As a multiple of the median distance between baselines.
_PARAGRAPH_GAP = 1.3
# In points.
_EDGE_TOLERANCE = 2
_MAX_GUTTER_CANDIDATES = 12
_MIN_LINE_COUNT = 3
_MIN_WORD_COUNT = 4
# As fractions of the widest column, and of a line's own column.
_MIN_COLUMN_WIDTH = 0.45
_FULL_LINE_WIDTH = 0.7
_SENTENCE_END = re.compile(r"[.!?:\u061f\u0964\u3002\uff01\uff1f][\"'\u201d\u2019)]*$")
_INNER_PUNCTUATION = re.compile(r"[^\W\d][.,;!?\u060c\u061f\u0964] |[\u3001\u3002\uff0c].")


@dataclass(slots=True)
class Line:
    characters: list[Character]
    beside: list[Annotation] = field(default_factory=list)
    below: list[Annotation] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join([character.text for character in self.characters]).strip()

    @property
    def baseline(self) -> float:
        return self.characters[0].y


class _Span(NamedTuple):
    left: float
    right: float


class _Row(NamedTuple):
    line: Line
    font_size: float
    # The horizontal extents of its text, split at each gap of `_MIN_GUTTER` or more.
    spans: list[_Span]

    @property
    def last_baseline(self) -> float:
        return self.line.characters[-1].y


def order_columns(page: TextPage, lines: list[Line], rules: list[Rule]) -> list[Line]:
    """Return `lines` with each section of interleaved columns split and ordered by column."""
    rows = [_measure_line(page, line) for line in lines]
    for gutter in _find_gutter_candidates(rows):
        sections = _split_sections(rows, gutter, rules)
        rows = [row for section in sections for row in _order_section(page, section, gutter)]
    return [row.line for row in rows]


def _measure_line(page: TextPage, line: Line) -> _Row:
    glyphs = sorted((item for item in line.characters if item.text != " "), key=lambda item: item.x)
    if not glyphs:
        return _Row(line, 0, [])
    font_size = page.get_font_size(glyphs[len(glyphs) // 2])
    min_gutter = _MIN_GUTTER * font_size
    spans, left = [], glyphs[0].x
    for previous, current in pairwise(glyphs):
        # The distance between origins is an upper bound of the gap, and needs no call to PDFium.
        if current.x - previous.x >= min_gutter:
            right = page.get_box(previous).right
            if current.x - right >= min_gutter:
                spans.append(_Span(left, right))
                left = current.x
    return _Row(line, font_size, [*spans, _Span(left, page.get_box(glyphs[-1]).right)])


def _find_gutter_candidates(rows: list[_Row]) -> list[int]:
    """Return the x coordinates just outside the edges that several spans are aligned to."""
    counts = Counter(
        round(x)
        for row in rows
        for span in row.spans
        for x in (span.left - _EDGE_TOLERANCE, span.right + _EDGE_TOLERANCE)
    )
    candidates = [x for x, count in counts.most_common(_MAX_GUTTER_CANDIDATES) if count > 1]
    # An x inside a ragged edge would order only a part of its column, so true gutters go first.
    return sorted(candidates, key=lambda x: sum(_is_crossing(row, x) for row in rows))


def _is_crossing(row: _Row, x: float) -> bool:
    return any(left < x < right for left, right in row.spans)


def _split_sections(rows: list[_Row], gutter: float, rules: list[Rule]) -> Iterator[list[_Row]]:
    """Split `rows` wherever text or a rule crosses `gutter`, and at large vertical gaps."""
    for crosses, group in groupby(rows, lambda row: _is_crossing(row, gutter)):
        section: list[_Row] = []
        for row in group:
            if section and (crosses or _is_separated(section[-1], row, gutter, rules)):
                yield from _split_off_short_lines(section)
                section = []
            section.append(row)
        yield from _split_off_short_lines(section)


def _is_separated(upper: _Row, lower: _Row, gutter: float, rules: list[Rule]) -> bool:
    top, bottom = upper.last_baseline, lower.line.baseline
    if abs(top - bottom) > _SECTION_GAP * max(upper.font_size, lower.font_size):
        return True
    return any(rule.left < gutter < rule.right for rule in get_rules_between(rules, bottom, top))


def _split_off_short_lines(rows: list[_Row]) -> list[list[_Row]]:
    """Separate a table or a footer from adjacent prose. The first row may hold column headings."""
    starts = [
        index
        for index in sorted(_find_gap_indexes([row.line for row in rows]))
        if rows[index - 1].last_baseline - rows[index].line.baseline
        > _MAX_LEADING * rows[index].font_size
    ]
    sections: list[list[_Row]] = [[]]
    for start, end in pairwise([0, *starts, len(rows)]):
        block = rows[start:end]
        word_count = median(_count_words(row.line.text) / (len(row.spans) or 1) for row in block)
        if word_count < _MIN_WORD_COUNT and (len(block) > 1 or end == len(rows)):
            sections += [block, []]
        else:
            sections[-1] += block
    return sections


def _find_gap_indexes(lines: list[Line]) -> set[int]:
    """Return the index of each line that has extra vertical space above it."""
    distances = [upper.baseline - lower.baseline for upper, lower in pairwise(lines)]
    if not distances:
        return set()
    threshold = _PARAGRAPH_GAP * median(distances)
    return {index for index, distance in enumerate(distances, 1) if distance > threshold}


def _order_section(page: TextPage, rows: list[_Row], gutter: float) -> list[_Row]:
    extents = _merge_spans([span for row in rows for span in row.spans])
    widths = [right - left for left, right in extents]
    if (
        len(rows) < _MIN_LINE_COUNT
        or not extents
        or not extents[0].right <= gutter <= extents[-1].left
    ):
        return rows
    if min(widths) < _MIN_COLUMN_WIDTH * max(widths):
        return rows
    gutters = [(first.right + second.left) / 2 for first, second in pairwise(extents)]
    cells = [cell for row in rows for cell in _split_row(row, gutters)]
    columns = [
        [_measure_line(page, line) for column_index, line in cells if column_index == index]
        for index in range(len(extents))
    ]
    # A stream that draws whole columns, or whole table cells, is already in reading order.
    switch_count = sum(first[0] != second[0] for first, second in pairwise(cells))
    if switch_count <= min(map(len, columns)) or not all(
        map(_is_prose, columns, widths, strict=True)
    ):
        return rows
    if _has_aligned_paragraphs(columns):
        return rows
    text = "".join(row.line.text for row in rows)
    if 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text)):
        columns.reverse()
    return [row for column in columns for row in column]


def _merge_spans(spans: list[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for span in sorted(spans):
        if merged and span.left <= merged[-1].right + _EDGE_TOLERANCE:
            merged[-1] = _Span(merged[-1].left, max(merged[-1].right, span.right))
        else:
            merged.append(span)
    return merged


def _split_row(row: _Row, gutters: list[float]) -> list[tuple[int, Line]]:
    """Return the parts of `row` between `gutters`, each with its column index.

    Columns with different leading can chain several lines of one column into one row.
    """
    cells: list[tuple[int, Line]] = []
    last_lines: dict[int, Line] = {}
    for character in row.line.characters:
        index = bisect(gutters, character.x)
        line = last_lines.get(index)
        if line and abs(character.y - line.baseline) < _MIN_LEADING * row.font_size:
            line.characters.append(character)
        elif character.text != " ":
            last_lines[index] = Line([character])
            cells.append((index, last_lines[index]))
    if not cells:
        return [(0, row.line)]

    def get_line(annotation: Annotation) -> Line:
        return last_lines.get(bisect(gutters, annotation.box.left), cells[0][1])

    for annotation in row.line.beside:
        get_line(annotation).beside.append(annotation)
    for annotation in row.line.below:
        get_line(annotation).below.append(annotation)
    return cells


def _count_words(text: str) -> float:
    """Count the words of `text`. Two wide characters are one word, as their scripts lack spaces."""
    wide_count = (
        0 if text.isascii() else sum(east_asian_width(character) == "W" for character in text)
    )
    return sum(any(map(str.isalpha, word)) for word in text.split()) + wide_count / 2


def _is_prose(column: list[_Row], width: float) -> bool:
    """Return whether the lines of `column` are long and its sentences continue across lines."""
    texts = [row.line.text for row in column]
    if len(texts) < 2 or median(map(_count_words, texts)) < _MIN_WORD_COUNT:
        return False
    wrapped = [
        (row.line.text, following)
        for row, following in zip(column, texts[1:], strict=False)
        if row.spans
        and row.spans[-1].right - row.spans[0].left >= _FULL_LINE_WIDTH * width
        and not _SENTENCE_END.search(row.line.text)
    ]
    if 2 * len(wrapped) < len(texts) - 1:
        return False
    initials = [following[:1] for _, following in wrapped]
    if any(initial.islower() or initial.isupper() for initial in initials):
        has_sentences = any(_SENTENCE_END.search(t) or _INNER_PUNCTUATION.search(t) for t in texts)
        return has_sentences and 3 * sum(map(str.islower, initials)) >= len(initials)
    # A script without letter case shows a sentence boundary only by its punctuation.
    return any(map(_INNER_PUNCTUATION.search, texts))


def _has_aligned_paragraphs(columns: list[list[_Row]]) -> bool:
    """Return whether most paragraphs start at the same height in every column, as in a table."""
    starts = [_find_paragraph_baselines([row.line for row in column]) for column in columns]
    aligned_count = len(set[int].intersection(*starts))
    return aligned_count >= 2 and 3 * aligned_count >= 2 * max(map(len, starts))


def _find_paragraph_baselines(lines: list[Line]) -> set[int]:
    gap_indexes = _find_gap_indexes(lines)
    return {
        round(line.baseline)
        for index, (previous, line) in enumerate(pairwise(lines), 1)
        if index in gap_indexes or _SENTENCE_END.search(previous.text)
    }
