"""The positions of a page's characters, in coordinates rotated so that the text is upright."""

import cmath
import math
from collections.abc import Iterator
from ctypes import c_double
from typing import NamedTuple

from pypdfium2 import PdfTextPage, raw

from ..text import check_length

_SAMPLE_COUNT = 25


class Character(NamedTuple):
    text: str
    char_index: int
    x: float
    y: float
    is_struck: bool = False


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


class TextPage:
    def __init__(self, page: PdfTextPage) -> None:
        self._page = page
        self._count = page.count_chars()
        check_length(self._count)
        self._samples = range(0, self._count, self._count // _SAMPLE_COUNT + 1)
        angles = [self._get_angle(index) for index in self._samples]
        self._text_angle = max(angles, key=angles.count, default=0)
        self._rotation_factor = cmath.rect(1, -self._text_angle)

    @property
    def rotation(self) -> int:
        """The page rotation, in degrees clockwise, that makes the text closest to upright."""
        return round(self._text_angle / math.pi * 2) * 90 % 360

    def __iter__(self) -> Iterator[Character]:
        page, x, y = self._page.raw, c_double(), c_double()
        for index in range(self._count):
            raw.FPDFText_GetCharOrigin(page, index, x, y)
            origin = complex(x.value, y.value) * self._rotation_factor
            text = chr(raw.FPDFText_GetUnicode(page, index) or 0xFFFD)
            yield Character(text, index, origin.real, origin.imag)

    def get_font_size(self, character: Character) -> float:
        matrix = self._get_matrix(character.char_index)
        scale = abs(complex(matrix.c, matrix.d))
        return raw.FPDFText_GetFontSize(self._page, character.char_index) * scale

    def get_box(self, character: Character) -> Box:
        return self.rotate_box(Box(*self._page.get_charbox(character.char_index, loose=True)))

    def measure_gap(self, first: Character, second: Character) -> float:
        return abs(self.get_box(second).left - self.get_box(first).right)

    def rotate_box(self, box: Box) -> Box:
        low = complex(box.left, box.bottom) * self._rotation_factor
        high = complex(box.right, box.top) * self._rotation_factor
        (left, right), (bottom, top) = sorted((low.real, high.real)), sorted((low.imag, high.imag))
        return Box(left, bottom, right, top)

    def is_upright(self, character: Character) -> bool:
        return self._get_angle(character.char_index) == self._text_angle

    def lacks_unicode_mapping(self) -> bool:
        """Return whether most sampled characters use a font without a Unicode mapping."""
        unmapped_count = sum(
            raw.FPDFText_HasUnicodeMapError(self._page, n) > 0 for n in self._samples
        )
        return unmapped_count > len(self._samples) / 2

    def _get_angle(self, index: int) -> float:
        matrix = self._get_matrix(index)
        return round(cmath.phase(complex(matrix.a, matrix.b)), 6)

    def _get_matrix(self, index: int) -> raw.FS_MATRIX:
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._page, index, matrix)
        return matrix
