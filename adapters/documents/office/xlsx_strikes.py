"""Marking strikethrough text in a workbook.

anydoc formats numbers and dates but drops fonts. A row with struck cells therefore gets an extra
last cell that lists the offsets of those cells. `render_workbook` marks the values at those
offsets, and then removes the extra cell.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy

from anydoc import Block, Table

from .. import tables
from ..markup import mark_struck
from .markdown import render_blocks
from .package import Element, Package, append_child

_OFFSETS_PREFIX = "\ufdd6"
# Excel's last column is 16,384.
_OFFSETS_COLUMN = 2**16

# A row number and a column number.
_Position = tuple[int, int]


class StrikeMarker:
    def __init__(self, package: Package) -> None:
        self._struck_styles: set[str] = set()
        for styles in package.parse_related_parts(package.main_part, "styles"):
            fonts = enumerate(styles.iterfind("{*}fonts/{*}font"))
            struck_fonts = {str(index) for index, font in fonts if _has_strike(font)}
            formats = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            self._struck_styles |= {str(n) for n, xf in formats if xf.get("fontId") in struck_fonts}
        self._rich_strings: dict[str, Element] = {}
        for strings in package.parse_related_parts(package.main_part, "sharedStrings"):
            for index, string in enumerate(strings.iterfind("{*}si")):
                if string.find("{*}r") is not None:
                    _mark_runs(string, is_cell_struck=False)
                    self._rich_strings[str(index)] = string

    def mark_cells(self, cells: Mapping[_Position, Element]) -> dict[_Position, str]:
        """Mark the rich text in `cells`, and return the offset cells to add for other values."""
        struck_columns: dict[int, list[int]] = defaultdict(list)
        for (row, column), cell in cells.items():
            is_struck = cell.get("s", "0") in self._struck_styles
            if is_struck and cell.get("t") == "s":
                self._inline_rich_string(cell)
            if cell.get("t") == "inlineStr" and cell.find("{*}is/{*}r") is not None:
                _mark_runs(cell, is_cell_struck=is_struck)
            elif is_struck:
                struck_columns[row].append(column)
        descending = sorted({column for _, column in cells}, reverse=True)
        offsets = {column: str(offset) for offset, column in enumerate(descending, 1)}
        return {
            (row, _OFFSETS_COLUMN): _OFFSETS_PREFIX + " ".join(offsets[n] for n in columns)
            for row, columns in struck_columns.items()
        }

    def _inline_rich_string(self, cell: Element) -> None:
        """Copy a shared string into `cell`, since other cells may share it with another font."""
        if (string := self._rich_strings.get(cell.findtext("{*}v", ""))) is not None:
            del cell[:]
            cell.set("t", "inlineStr")
            append_child(cell, "is").extend(map(deepcopy, string))


def _has_strike(font: Element) -> bool:
    return any(item.get("val") not in ("0", "false") for item in font.iterfind("{*}strike"))


def _mark_runs(string: Element, *, is_cell_struck: bool) -> None:
    """Mark the struck runs of `string`. A run without a font inherits the font of its cell."""
    for run in string.iter("{*}r"):
        font = run.find("{*}rPr")
        if is_cell_struck if font is None else _has_strike(font):
            for text in run.iterfind("{*}t"):
                text.text = mark_struck(text.text or "")


def render_workbook(blocks: Iterable[Block]) -> str:
    texts = (
        _render_sheet(block.table) if block.table else render_blocks([block]) for block in blocks
    )
    return "\n\n".join(filter(None, texts))


def _render_sheet(table: Table) -> str:
    grid = [
        [
            tables.Cell(render_blocks(cell.blocks, in_table=True), cell.row_span, cell.col_span)
            if (cell := slot.cell)
            else None
            for slot in row
        ]
        for row in table.grid
    ]
    offsets_index = None
    for row in grid:
        if row and (last := row[-1]) and last.text.startswith(_OFFSETS_PREFIX):
            offsets_index = len(row) - 1
            for offset in map(int, last.text.removeprefix(_OFFSETS_PREFIX).split()):
                if offset <= offsets_index and (cell := row[offsets_index - offset]):
                    row[offsets_index - offset] = cell._replace(text=mark_struck(cell.text))
    return tables.render_table(filter(None, row[:offsets_index]) for row in grid)
