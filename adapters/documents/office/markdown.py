"""Rendering an anydoc document as Markdown for a model.

anydoc's own renderer escapes characters such as $, leaves merged cells blank, and drops images
without a placeholder.
"""

from collections.abc import Iterable
from itertools import groupby
from textwrap import indent

from anydoc import Block, Document, Inline, List, Table

from .. import tables
from ..markup import format_checkbox, format_placeholder

_ROMAN = dict(m=1000, cm=900, d=500, cd=400, c=100, xc=90, l=50, xl=40, x=10, ix=9, v=5, iv=4, i=1)  # noqa: C408


def render_document(document: Document) -> str:
    notes = [f"[^{note.id}]: {render_blocks(note.blocks)}" for note in document.notes]
    return "\n\n".join([render_blocks(document.blocks), *notes])


def render_blocks(
    blocks: Iterable[Block], *, in_table: bool = False, separator: str = "\n\n"
) -> str:
    return separator.join(filter(None, (_render_block(block, in_table) for block in blocks)))


def _render_block(block: Block, in_table: bool) -> str:
    match block.kind:
        case "paragraph":
            return _render_inlines(block.content or []).strip()
        case "heading":
            text = " ".join(_render_inlines(block.content or []).split())
            return text if in_table or not text else f"{'#' * (block.level or 1)} {text}"
        case "list" if list_block := block.list:
            return _render_list(list_block, in_table)
        case "table" if table := block.table:
            return _render_table(table, in_table)
        case "block_quote":
            return indent(render_blocks(block.blocks or [], in_table=in_table), "> ")
        case "code_block":
            return f"```\n{block.text}\n```"
        case "math":
            return f"$${block.text}$$"
        case _:
            return "---"


def _render_list(list_block: List, in_table: bool) -> str:
    lines: list[str] = []
    for number, item in enumerate(list_block.items, list_block.start):
        label = item.marker_label or _format_list_label(list_block.marker, number)
        text = indent(
            render_blocks(item.blocks, in_table=in_table, separator="\n"), " " * (len(label) + 1)
        )
        lines.append(f"{label} {text.lstrip()}")
    return "\n".join(lines)


def _format_list_label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and 0 < number < 1000:
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif marker.endswith("roman") and 0 < number < 4000:
        label = ""
        for letters, value in _ROMAN.items():
            repeat_count, number = divmod(number, value)
            label += letters * repeat_count
    return f"{label.upper() if marker.startswith('upper') else label}."


def _render_table(table: Table, nested: bool) -> str:
    rows = (
        [
            tables.Cell(render_blocks(cell.blocks, in_table=True), cell.row_span, cell.col_span)
            for slot in row
            if (cell := slot.cell)
        ]
        for row in table.grid
    )
    return tables.render_table(rows, nested=nested)


def _render_inlines(inlines: list[Inline]) -> str:
    pieces: list[str] = []
    for delimiter, run in groupby(inlines, _get_emphasis_delimiter):
        text = "".join(map(_render_inline, run))
        stripped = text.strip()
        pieces.append(
            text.replace(stripped, f"{delimiter}{stripped}{delimiter[::-1]}", 1)
            if stripped
            else text
        )
    return "".join(pieces)


def _get_emphasis_delimiter(inline: Inline) -> str:
    style = inline.style
    return "~~" * style.strike + "**" * style.bold + "*" * style.italic if style else ""


def _render_inline(inline: Inline) -> str:
    match inline.kind:
        case "link" if target := inline.target:
            text = _render_inlines(inline.content or [])
            is_plain = target.kind == "anchor" or text == target.value
            return text if is_plain else f"[{text}]({target.value})"
        case "image":
            return format_placeholder("Image", inline.alt)
        case "note_ref":
            return f"[^{inline.note_id}]"
        case "line_break":
            return "\n"
        case "math":
            return f"${inline.text}$"
        case "checkbox":
            return format_checkbox(bool(inline.checked))
        case _:
            return inline.text or ""
