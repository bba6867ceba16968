"""Converting a line of bidirectional text from visual order to logical order.

PDFium's own reordering leaves some words reversed, and swaps the words of an English phrase.
"""

import re
from collections.abc import Callable
from itertools import groupby
from statistics import median
from typing import NamedTuple
from unicodedata import bidirectional, combining

from ..markup import mark_struck, mark_superscript, strip_delimiters
from .annotations import Annotation
from .characters import Character, TextPage

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]")

# One character for each Unicode bidirectional class, so that a regular expression can find runs.
_BIDI_CLASSES = {
    "L": "L",
    "R": "R",
    "AL": "R",
    "EN": "9",
    "AN": "9",
    "CS": ",",
    "ES": "-",
    "ET": "$",
}
_LTR_RUN = re.compile(r"L(?:[^R]*[L9])?[$%]*|\$*9(?:[,-]?9)*[$%]*")
_RTL_RUN = re.compile("R(?:[^L]*R)?")
_MIRRORED = str.maketrans("()[]{}<>«»", ")(][}{><»«")
# PDFium reverses the letters of a ligature, except for these, which it decomposes itself.
_DECOMPOSED_LIGATURE = re.compile("ل[اأإآ]|الله")
# This prefix keeps a form value from being reordered, as if it were a Latin word.
_LEFT_TO_RIGHT_MARK = "\u200e"
# As fractions of the font size.
_MIN_SPACE_WIDTH = 0.22
_MIN_SUPERSCRIPT_OFFSET = 0.25


class _Glyph(NamedTuple):
    middle: float
    left: float
    right: float
    text: str
    origin: float
    is_struck: bool = False


def render_bidi_line(page: TextPage, line: list[Character], annotations: list[Annotation]) -> str:
    font_size = median(page.get_font_size(character) for character in line if character.text != " ")
    glyphs = _collect_glyphs(page, line, font_size)
    for text, _, box in annotations:
        middle = (box.left + box.right) / 2
        glyphs.append(_Glyph(middle, middle, middle, f"{_LEFT_TO_RIGHT_MARK} {text} ", middle))
    visual_units: list[str] = []
    previous_right = 0.0
    for glyph in sorted(glyphs, key=lambda glyph: glyph.middle):
        text = mark_struck(glyph.text) if glyph.is_struck else glyph.text
        visual_units += (
            [" ", text] if glyph.left - previous_right > _MIN_SPACE_WIDTH * font_size else [text]
        )
        previous_right = glyph.right
    return " ".join(_reorder_units(visual_units).replace(_LEFT_TO_RIGHT_MARK, "").split())


def _collect_glyphs(page: TextPage, line: list[Character], font_size: float) -> list[_Glyph]:
    """Return the letters with their accents, the ligatures, and the spaces of nonzero width."""
    baseline = median(character.y for character in line)
    glyphs: list[_Glyph] = []
    accents: list[_Glyph] = []
    for box, (first, *others) in groupby(line, page.get_box):
        middle = (box.left + box.right) / 2
        code_points = [character.text for character in (first, *others)]
        accents += [
            _Glyph(middle, middle, middle, code_point, first.x)
            for code_point in code_points
            if combining(code_point)
        ]
        text = "".join(code_point for code_point in code_points if not combining(code_point))
        text = text.strip() or text[:1]
        if RIGHT_TO_LEFT.match(text) and not _DECOMPOSED_LIGATURE.fullmatch(text):
            text = text[::-1]
        if text.isdigit() and first.y - baseline > _MIN_SUPERSCRIPT_OFFSET * font_size:
            text = mark_superscript(text)
        if text.strip() or (text and box.right - box.left > 0.1 and not others):
            left = min(box.left, first.x)
            glyphs.append(_Glyph(middle, left, box.right, text, first.x, first.is_struck))
    letters = [index for index, glyph in enumerate(glyphs) if glyph.text != " "]
    for accent in accents if letters else ():
        nearest = min(letters, key=lambda index: _measure_accent_distance(glyphs[index], accent))
        glyphs[nearest] = glyphs[nearest]._replace(text=glyphs[nearest].text + accent.text)
    return glyphs


def _measure_accent_distance(letter: _Glyph, accent: _Glyph) -> tuple[bool, float]:
    return letter.origin != accent.origin, abs(letter.middle - accent.middle)


def _reorder_units(visual_units: list[str]) -> str:
    classes = "".join(map(_get_bidi_class, visual_units))
    if any(bidirectional(strip_delimiters(unit)[:1] or " ") == "AL" for unit in visual_units):
        classes = classes.replace("-", " ")  # In Arabic, a hyphen does not join numbers.
    if classes.count("R") >= classes.count("L"):
        return _reorder_rtl_run(visual_units, classes)
    return "".join(_merge_runs(visual_units, classes, _RTL_RUN, _reorder_rtl_run))


def _get_bidi_class(unit: str) -> str:
    text = strip_delimiters(unit)
    return "%" if text == "%" else _BIDI_CLASSES.get(bidirectional(text[:1] or " "), " ")


def _reorder_rtl_run(visual_units: list[str], classes: str) -> str:
    mirrored = [unit.translate(_MIRRORED) for unit in visual_units]
    units = _merge_runs(mirrored, classes, _LTR_RUN, _restore_ltr_run)
    return "".join(reversed(units))


def _restore_ltr_run(mirrored: list[str], _classes: str) -> str:
    return "".join(mirrored).translate(_MIRRORED)


def _merge_runs(
    units: list[str],
    classes: str,
    pattern: re.Pattern[str],
    join_run: Callable[[list[str], str], str],
) -> list[str]:
    """Return `units` with each run whose `classes` match `pattern` replaced by `join_run`."""
    result: list[str] = []
    position = 0
    for run in pattern.finditer(classes):
        result += [*units[position : run.start()], join_run(units[run.start() : run.end()], run[0])]
        position = run.end()
    return result + units[position:]
