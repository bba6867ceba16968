"""A page's horizontal rules, which strike through text or separate the rows of a table."""

from bisect import bisect
from collections.abc import Iterator
from ctypes import c_float, c_int
from typing import NamedTuple

from pypdfium2 import PdfMatrix, PdfObject, PdfPage, raw

from .characters import Box, Character, TextPage

# In points.
_MAX_THICKNESS = 3
_MIN_LENGTH = 1.5
# As fractions of the font size. An underline is below this range, and an overline is above it.
_MIN_STRIKE_HEIGHT, _MAX_STRIKE_HEIGHT = 0.15, 0.55
_MAX_OVERHANG = 1
# A rule with a longer overhang is a gridline or a divider, unless text covers this fraction of it.
_MIN_TEXT_COVERAGE = 0.5
# A path with more segments is an illustration.
_MAX_SEGMENTS = 2000


class Rule(NamedTuple):
    y: float
    left: float
    right: float
    is_annotation: bool = False


def find_rules(page: PdfPage, characters: TextPage) -> list[Rule]:
    """Return the thin horizontal lines and rectangles of `page`, sorted by `y`."""
    paths = page.get_objects([raw.FPDF_PAGEOBJ_PATH])
    boxes = (characters.rotate_box(box) for path in paths for box in _get_painted_boxes(path))
    return sorted(
        Rule((bottom + top) / 2, left, right)
        for left, bottom, right, top in boxes
        if top - bottom <= _MAX_THICKNESS and right - left >= max(_MIN_LENGTH, 2 * (top - bottom))
    )


def _get_painted_boxes(path: PdfObject) -> Iterator[Box]:
    """Yield the page coordinates of each filled subpath and each stroked straight segment."""
    segment_count = raw.FPDFPath_CountSegments(path)
    if segment_count > _MAX_SEGMENTS:
        return
    fill_mode, is_stroked = c_int(), c_int()
    raw.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
    matrix = _get_page_matrix(path)
    x, y = c_float(), c_float()
    subpaths: list[list[tuple[float, float]]] = []
    for index in range(segment_count):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind, point = raw.FPDFPathSegment_GetType(segment), matrix.on_point(x.value, y.value)
        if kind == raw.FPDF_SEGMENT_MOVETO or not subpaths:
            subpaths.append([])
        elif kind == raw.FPDF_SEGMENT_LINETO and is_stroked:
            yield _get_bounds([subpaths[-1][-1], point])
        subpaths[-1].append(point)
    if fill_mode:
        yield from map(_get_bounds, subpaths)


def _get_page_matrix(item: PdfObject) -> PdfMatrix:
    matrix = item.get_matrix()
    return matrix.multiply(_get_page_matrix(item.container)) if item.container else matrix


def _get_bounds(points: list[tuple[float, float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    return Box(min(xs), min(ys), max(xs), max(ys))


def find_strikeout_boxes(page: PdfPage, characters: TextPage) -> Iterator[Box]:
    """Yield the areas that the StrikeOut annotations of `page` cover."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        is_hidden = raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN
        if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_STRIKEOUT and not is_hidden:
            quad, rect = raw.FS_QUADPOINTSF(), raw.FS_RECTF()
            quad_count = raw.FPDFAnnot_CountAttachmentPoints(annotation)
            for quad_index in range(quad_count):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, quad_index, quad)
                corners = [(getattr(quad, f"x{n}"), getattr(quad, f"y{n}")) for n in "1234"]
                yield characters.rotate_box(_get_bounds(corners))
            if not quad_count and raw.FPDFAnnot_GetRect(annotation, rect):
                yield characters.rotate_box(Box(rect.left, rect.bottom, rect.right, rect.top))
        raw.FPDFPage_CloseAnnot(annotation)


def get_rules_between(rules: list[Rule], bottom: float, top: float) -> list[Rule]:
    return rules[bisect(rules, (bottom,)) : bisect(rules, (top,))]


def mark_struck_characters(
    page: TextPage, line: list[Character], rules: list[Rule], strikeout_boxes: list[Box]
) -> list[Character]:
    """Return `line` with `is_struck` set on each character that a rule or annotation crosses."""
    if not (rules or strikeout_boxes):
        return line
    # One character for each baseline, since a line can include raised text or several columns.
    samples = {round(character.y): character for character in line if character.text != " "}
    crossing_rules: set[Rule] = set()
    for sample in samples.values():
        size = page.get_font_size(sample)
        bottom, top = sample.y + _MIN_STRIKE_HEIGHT * size, sample.y + _MAX_STRIKE_HEIGHT * size
        crossing_rules.update(get_rules_between(rules, bottom, top))
        crossing_rules.update(
            Rule((bottom + top) / 2, box.left, box.right, is_annotation=True)
            for box in strikeout_boxes
            if box.bottom <= (bottom + top) / 2 <= box.top
        )
    if not crossing_rules:
        return line
    glyphs = sorted(
        ((box.left + box.right) / 2, box, character)
        for character in line
        if character.text != " " and (box := page.get_box(character))
    )
    struck: set[Character] = set()
    for rule in crossing_rules:
        covered = glyphs[bisect(glyphs, (rule.left,)) : bisect(glyphs, (rule.right,))]
        struck.update(_get_struck_characters(page, rule, covered))
    return [item._replace(is_struck=True) if item in struck else item for item in line]


def _get_struck_characters(
    page: TextPage, rule: Rule, covered: list[tuple[float, Box, Character]]
) -> list[Character]:
    crossed = [
        (box, character)
        for _, box, character in covered
        if 0 < rule.y - character.y <= _MAX_STRIKE_HEIGHT * page.get_font_size(character)
        and page.is_upright(character)
    ]
    if not crossed:
        return []
    left, right = crossed[0][0].left, crossed[-1][0].right
    overhang = max(left - rule.left, rule.right - right)
    is_fitted = overhang <= _MAX_OVERHANG * page.get_font_size(crossed[0][1])
    if (
        rule.is_annotation
        or is_fitted
        or right - left >= _MIN_TEXT_COVERAGE * (rule.right - rule.left)
    ):
        return [character for _, character in crossed]
    return []
