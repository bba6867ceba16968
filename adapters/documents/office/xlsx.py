"""Converting each sheet of a workbook, hidden or not, to a table without empty rows or columns."""

import re
from bisect import bisect_left, bisect_right
from functools import cache

from ....core.errors import LimitExceeded
from ..limits import MAX_WORKBOOK_CELLS
from ..markup import format_placeholder
from .package import (
    SCRIPT_MARKERS,
    Element,
    Package,
    append_child,
    extract_element_text,
    get_attribute,
    remove_element,
)
from .xlsx_strikes import StrikeMarker, render_workbook

_ADDRESS = re.compile(r"\$?([A-Za-z]{1,3})\$?(\d+)")

# Keyed by (row, column), both starting at 1.
_Cells = dict[tuple[int, int], Element]


def read_xlsx(package: Package) -> str:
    main = package.main_part
    parts = package.find_related_parts(main, "worksheet")
    # A parsed sheet is many times larger than its XML, so values are counted before parsing.
    _check_cell_count(sum(package.read_part(part).count(b"</v>") for part in set(parts.values())))
    for strings in package.parse_related_parts(main, "sharedStrings"):
        _mark_scripts(strings)
    strikes = StrikeMarker(package)
    titles: list[str] = []
    charts: list[str] = []
    cell_count = 0
    for sheet in package.parse_part(main).iterfind("{*}sheets/{*}sheet"):
        part = parts.get(get_attribute(sheet, "id"))
        is_hidden = sheet.attrib.pop("state", "visible") != "visible"
        title = sheet.get("name", "") + " (hidden)" * is_hidden
        sheet.set("name", title)
        if not part:
            charts.append(f"## {title}\n\n[This sheet is not a table, and was not read.]")
        else:
            titles.append(title)
            _check_cell_count(cell_count := cell_count + _prepare_sheet(package, part, strikes))
    text = render_workbook(package.convert_package("xlsx").blocks)
    # anydoc names sheets only where there are several.
    text = f"## {titles[0]}\n\n{text}" if text.startswith("|") else text
    return "\n\n".join([text, *charts])


def _check_cell_count(count: int) -> None:
    if count > MAX_WORKBOOK_CELLS:
        raise LimitExceeded(
            f"the workbook has more than {MAX_WORKBOOK_CELLS:,} cells. Split the workbook."
        )


def _prepare_sheet(package: Package, part: str, strikes: StrikeMarker) -> int:
    """Rewrite the sheet `part` for anydoc, and return its cell count, including empty cells."""
    sheet = package.parse_part(part)
    rows = sheet.find("{*}sheetData")
    if rows is None:
        return 0
    _mark_scripts(rows)
    cells = _find_nonempty_cells(rows)
    last_row, last_column = (
        max((position[axis] for position in cells), default=0) for axis in (0, 1)
    )
    comments: dict[int, list[str]] = {}
    for tree in package.parse_related_parts(part, "comments"):
        for comment in tree.iter("{*}comment"):
            row, _ = _parse_address(comment.get("ref", ""))
            comments.setdefault(row, []).append(
                format_placeholder("Comment", extract_element_text(comment))
            )
    for row, texts in comments.items():
        cells[row, last_column + 1] = _set_cell_text(append_child(rows, "c"), " ".join(texts))
    if any(map(len, package.parse_related_parts(part, "drawing"))):
        first_column = min((column for _, column in cells), default=1)
        placeholder = _set_cell_text(
            append_child(rows, "c"), "[This sheet's charts and pictures were not read.]"
        )
        cells[max([last_row, *comments]) + 1, first_column] = placeholder
    cell_count = len({row for row, _ in cells}) * len({column for _, column in cells})
    for address, text in strikes.mark_cells(cells).items():
        cells[address] = _set_cell_text(append_child(rows, "c"), text)
    _compact_cells(sheet, rows, cells)
    return cell_count


def _mark_scripts(tree: Element) -> None:
    for run in tree.iterfind(".//{*}r"):
        for alignment in run.iterfind("{*}rPr/{*}vertAlign"):
            for text in run.iterfind("{*}t"):
                text.text = SCRIPT_MARKERS.get(alignment.get("val", ""), str)(text.text or "")


def _find_nonempty_cells(rows: Element) -> _Cells:
    cells: _Cells = {}
    row_number = 0
    for row in rows.iterchildren("{*}row"):
        row_number, column = int(row.get("r") or row_number + 1), 0
        for cell in row.iterchildren("{*}c"):
            column = _parse_address(address)[1] if (address := cell.get("r")) else column + 1
            if not len(cell):
                continue
            if cell.findtext("{*}v") or cell.find("{*}is") is not None:
                cells[row_number, column] = cell
            elif cell.get("t") != "str" and (formula := cell.findtext("{*}f")) is not None:
                # A generated file has no cached value until a spreadsheet application calculates
                # it.
                cells[row_number, column] = _set_cell_text(cell, f"[Not calculated: ={formula}]")
    return cells


def _set_cell_text(cell: Element, text: str) -> Element:
    cell.clear()
    cell.set("t", "inlineStr")
    append_child(append_child(cell, "is"), "t", text)
    return cell


def _compact_cells(sheet: Element, rows: Element, cells: _Cells) -> None:
    """Remove empty rows and columns, so that cost depends on the cell count and not the extent.

    This also unhides all rows and columns, since anydoc skips hidden ones.
    """
    row_numbers, columns = (sorted({position[axis] for position in cells}) for axis in (0, 1))
    old_rows = rows.findall("{*}row")
    new_rows = {
        row_number: append_child(rows, "row", r=str(position))
        for position, row_number in enumerate(row_numbers, 1)
    }
    letters = {
        column: _format_column_letters(position) for position, column in enumerate(columns, 1)
    }
    for (row_number, column), cell in sorted(cells.items(), key=lambda item: item[0]):
        cell.set("r", f"{letters[column]}{new_rows[row_number].get('r')}")
        new_rows[row_number].append(cell)
    for element in (*old_rows, *sheet.findall("{*}cols"), *sheet.findall("{*}dimension")):
        remove_element(element)
    for merged in sheet.findall("{*}mergeCells/{*}mergeCell"):
        first, _, last = merged.get("ref", "").partition(":")
        (top, left), (bottom, right) = _parse_address(first), _parse_address(last or first)
        if (top, left) in cells:
            start = f"{letters[left]}{bisect_left(row_numbers, top) + 1}"
            end_column = _format_column_letters(bisect_right(columns, right))
            end = f"{end_column}{bisect_right(row_numbers, bottom)}"
            merged.set("ref", f"{start}:{end}")
        else:
            remove_element(merged)


def _parse_address(address: str) -> tuple[int, int]:
    [(letters, row)] = _ADDRESS.findall(address)
    return int(row), _parse_column_letters(letters.upper())


@cache
def _parse_column_letters(letters: str) -> int:
    return (
        26 * _parse_column_letters(letters[:-1]) + ord(letters[-1]) - ord("A") + 1 if letters else 0
    )


def _format_column_letters(column: int) -> str:
    return (
        _format_column_letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26)
        if column
        else ""
    )
