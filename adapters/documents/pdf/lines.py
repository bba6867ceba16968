"""Assembling a page's lines of text, with each form value next to its label."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator

from ..markup import mark_struck, mark_subscript, mark_superscript, resolve_markup
from .annotations import Annotation
from .characters import Box, Character, TextPage
from .columns import Line, order_columns
from .direction import RIGHT_TO_LEFT, render_bidi_line
from .rules import Rule, mark_struck_characters

# As fractions of the font size.
_MIN_LINE_DISTANCE = 0.6
_LETTER_HEIGHT = 0.6
_MAX_SCRIPT_SIZE = 0.9
_MIN_SCRIPT_OFFSET = 0.08
_MIN_MARKER_OFFSET = 0.25
_MAX_SCRIPT_GAP = 0.4
_MIN_SPACE_WIDTH = 0.15
# In points.
_BASELINE_TOLERANCE = 0.1
# The maximum length of a footnote marker or exponent that is detected by position alone.
_MAX_MARKER_LENGTH = 4
# PDFium returns this character for a hyphen at the end of a line.
_HYPHEN = "\x02"
# Ligatures and joined Arabic shapes, which search would not match.
_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]+")


def render_page(
    page: TextPage, annotations: Iterable[Annotation], rules: list[Rule], strikeout_boxes: list[Box]
) -> str:
    lines = [
        Line(mark_struck_characters(page, characters, rules, strikeout_boxes))
        for characters in _split_lines(page)
        if characters
    ]
    top = Line([])
    ascending_lines = [*sorted(lines, key=_get_baseline), top]
    rotated = (
        annotation._replace(box=page.rotate_box(annotation.box)) for annotation in annotations
    )
    for annotation in sorted(
        rotated, key=lambda annotation: (-annotation.box.top, annotation.box.left)
    ):
        above = bisect(ascending_lines, annotation.box.top, hi=len(lines), key=_get_baseline)
        if above and _get_top(page, ascending_lines[above - 1]) >= annotation.box.bottom:
            ascending_lines[above - 1].beside.append(annotation)
        else:
            ascending_lines[above].below.append(annotation)
    texts: list[str] = []
    for line in (top, *order_columns(page, lines, rules)):
        texts.append(_render_line(page, line))
        texts += [f"{name}: {text}" if name else text for text, name, _ in line.below]
    text = "\n".join(filter(None, texts))
    # PDFium returns an emoji as a surrogate pair.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return resolve_markup(
        _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    )


def _get_baseline(line: Line) -> float:
    return line.baseline


def _get_top(page: TextPage, line: Line) -> float:
    return _get_baseline(line) + _LETTER_HEIGHT * page.get_font_size(line.characters[0])


def _split_lines(page: TextPage) -> Iterator[list[Character]]:
    """Yield lines by baseline, since PDFium splits at footnote markers and joins stacked digits."""
    line: list[Character] = []
    has_line_break = False
    for character in page:
        if character.text in "\r\n":
            has_line_break = True
            continue
        if line and (has_line_break or _changes_baseline(page, line[-1], character)):
            last = line[-1]
            font_size = max(page.get_font_size(last), page.get_font_size(character))
            is_spaced = " " in (last.text, character.text)
            if abs(character.y - last.y) > _MIN_LINE_DISTANCE * font_size:
                yield line
                line = []
            elif not is_spaced and page.measure_gap(last, character) > _MIN_SPACE_WIDTH * font_size:
                line.append(last._replace(text=" "))
        has_line_break = character.text == _HYPHEN
        line.append(character._replace(text="-") if has_line_break else character)
    yield line


def _changes_baseline(page: TextPage, last: Character, character: Character) -> bool:
    if abs(character.y - last.y) < _BASELINE_TOLERANCE:
        return False
    is_vertical_script = unicodedata.east_asian_width(character.text) in ("W", "F")
    return page.is_upright(character) and not is_vertical_script


def _render_line(page: TextPage, line: Line) -> str:
    characters = line.characters
    if RIGHT_TO_LEFT.search(_join_characters(characters)):
        return render_bidi_line(page, characters, line.beside)
    fragments: list[str] = []
    start = 0
    for annotation in sorted(line.beside, key=lambda annotation: annotation.box.left):
        end = start
        # Insert the value at a word boundary, even if its box overlaps the end of its label.
        while end < len(characters) and (
            characters[end].x < annotation.box.left or (end and characters[end - 1].text.isalnum())
        ):
            end += 1
        fragments += [_render_with_scripts(page, characters[start:end]), annotation.text]
        start = end
    fragments.append(_render_with_scripts(page, characters[start:]))
    return " ".join(filter(None, map(str.strip, fragments)))


def _join_characters(characters: list[Character]) -> str:
    return "".join([character.text for character in characters])


def _render_with_scripts(page: TextPage, characters: list[Character]) -> str:
    runs: list[list[Character]] = []
    for character in characters:
        if runs and (
            character.text == " " or abs(character.y - runs[-1][0].y) < _BASELINE_TOLERANCE
        ):
            runs[-1].append(character)
        else:
            runs.append([character])
    fragments: list[str] = []
    offset = 0.0
    for index, run in enumerate(runs):
        text = "".join([mark_struck(item.text) if item.is_struck else item.text for item in run])
        word = text.rstrip()
        offset = (
            _measure_script_offset(page, runs[index - 1], run, follows_script=bool(offset))
            if index
            else 0
        )
        if offset:
            fragments[-1] = fragments[-1].rstrip()
        elif index + 1 < len(runs) and _is_footnote_marker(
            page, _join_characters(run).rstrip(), run[0], runs[index + 1][0]
        ):
            offset = 1
        fragments.append(
            (mark_superscript if offset > 0 else mark_subscript)(word) + text[len(word) :]
            if offset
            else text
        )
    return "".join(fragments)


def _measure_script_offset(
    page: TextPage, previous_run: list[Character], run: list[Character], *, follows_script: bool
) -> float:
    """Return the vertical offset of `run` if it is a superscript or subscript, and otherwise 0."""
    first = run[0]
    base = next((character for character in reversed(previous_run) if character.text != " "), first)
    font_size, offset = page.get_font_size(base), first.y - base.y
    if page.measure_gap(base, first) > _MAX_SCRIPT_GAP * font_size or not page.is_upright(first):
        return 0
    if page.get_font_size(first) < _MAX_SCRIPT_SIZE * font_size:
        return offset if abs(offset) > _MIN_SCRIPT_OFFSET * font_size else 0
    # OCR words also vary in height, but they are separated by spaces.
    is_marker = (
        len(_join_characters(run).strip()) <= _MAX_MARKER_LENGTH and previous_run[-1].text != " "
    )
    return (
        offset
        if is_marker and not follows_script and offset > _MIN_MARKER_OFFSET * font_size
        else 0
    )


def _is_footnote_marker(page: TextPage, word: str, first: Character, following: Character) -> bool:
    """Return whether `word` is the superscript marker at the start of a footnote."""
    font_size = page.get_font_size(following)
    is_small = (
        0 < len(word) <= _MAX_MARKER_LENGTH
        and page.get_font_size(first) < _MAX_SCRIPT_SIZE * font_size
    )
    return (
        is_small
        and first.y - following.y > _MIN_MARKER_OFFSET * font_size
        and page.is_upright(first)
    )
