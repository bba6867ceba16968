"""Rendering tables in Markdown, which has no merged cells."""

from collections.abc import Iterable
from typing import NamedTuple

from .text import check_length

_SEPARATOR = " | "


class Cell(NamedTuple):
    text: str
    row_span: int = 1
    column_span: int = 1


def render_table(rows: Iterable[Iterable[Cell]], *, nested: bool = False) -> str:
    """Render `rows` as Markdown, on a single line if the table is `nested`.

    Each row lists only the cells that start in that row.
    """
    grid = _expand_merged_cells(rows)
    if not any(any(row.values()) for row in grid):
        return ""
    width = 1 + max(max(row, default=0) for row in grid)
    check_length(len(_SEPARATOR) * width * len(grid))
    lines = [[row.get(column, "") for column in range(width)] for row in grid]
    if nested:
        return "; ".join(map(" / ".join, lines))
    lines = [[text.replace("|", r"\|") for text in line] for line in lines]
    lines.insert(1, ["---"] * width)
    return "\n".join(f"| {_SEPARATOR.join(line)} |" for line in lines)


def _expand_merged_cells(rows: Iterable[Iterable[Cell]]) -> list[dict[int, str]]:
    """Return a grid that repeats a merged cell's text in every position that the cell covers."""
    row_cells = [list(row) for row in rows]
    grid: list[dict[int, str]] = [{} for _ in row_cells]
    length = 0
    for row_index, row in enumerate(row_cells):
        # A cell that is alone in its row is a title, and is not repeated across columns.
        is_title = not grid[row_index] and not any(cell.text.strip() for cell in row[1:])
        column = 0
        for cell in row:
            while column in grid[row_index]:
                column += 1
            text = " ".join(cell.text.split())
            texts = [text, *["" if is_title else text] * (cell.column_span - 1)]
            for covered in grid[row_index : row_index + cell.row_span]:
                check_length(length := length + sum(map(len, texts)) + len(_SEPARATOR) * len(texts))
                covered.update(enumerate(texts, column))
            column += cell.column_span
    return grid
