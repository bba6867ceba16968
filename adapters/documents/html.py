"""Converting the readable text of a web page to Markdown."""

import re
from typing import Any

import webencodings
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from ...core.errors import InvalidInput, LimitExceeded
from . import markup, tables
from .html_styles import find_struck_elements
from .text import Document, build_document, decode_text

_NON_CONTENT_SELECTOR = "title, script, style, template, noscript, svg, nav, [hidden]"
_VERTICAL_ALIGN = re.compile(r"vertical-align:\s*(sup|sub)")
_MAX_CELL_SPAN = 1000


def parse_html(data: bytes, charset: str | None) -> Document:
    page = BeautifulSoup(decode_text(data, charset or _find_declared_encoding(data)), "lxml")
    title = page.title.get_text() if page.title else ""
    has_scripts = page.script is not None
    text = _convert_to_markdown(page)
    if has_scripts and not text.strip():
        raise InvalidInput("the HTML has no text without JavaScript. Print the page to PDF.")
    return build_document(text, title)


def _find_declared_encoding(data: bytes) -> str | None:
    label = EncodingDetector.find_declared_encoding(data, is_html=True)
    encoding = webencodings.lookup(label or "")
    # A declaration that can be read as ASCII is not in UTF-16, and browsers take it for UTF-8.
    return None if encoding and encoding.name.startswith("utf-16") else label


def _convert_to_markdown(page: BeautifulSoup) -> str:
    struck_elements = find_struck_elements(page)
    for element in page.select(_NON_CONTENT_SELECTOR):
        element.extract()
    for image in page.select("img"):
        image.replace_with(str(image.get("alt", "")))
    for formula in page.select("math"):
        source = formula.select_one("annotation[encoding*=tex]")
        latex = source.get_text() if source else formula.get("alttext")
        formula.replace_with(f"${latex}$" if latex else "[Equation]")
    for element in page.select("span[style*=vertical-align]"):
        if alignment := _VERTICAL_ALIGN.search(str(element["style"])):
            element.name = alignment[1]
    for checkbox in page.select("input[type=checkbox], input[type=radio]"):
        checkbox.replace_with(f"{markup.format_checkbox(checkbox.has_attr('checked'))} ")
    # Without a separator, the options 10 and 20 would become 1020.
    for option in page.select("option"):
        option.append(" ")
    _mark_struck_text(page, struck_elements)
    # A model reads the result, and escapes would change names such as snake_case.
    converter = _Converter(
        heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
    )
    try:
        return markup.resolve_markup(converter.convert_soup(page))
    except RecursionError:
        raise LimitExceeded(
            "the HTML elements are nested too deeply for the parser's recursion limit. Save the "
            "page as text."
        ) from None


def _mark_struck_text(page: BeautifulSoup, elements: list[Tag]) -> None:
    """Mark each text node, because `~~` cannot span paragraphs, list items or table cells."""
    struck_ids = set(map(id, elements))
    for node in list(page.descendants) if elements else ():
        if id(node.parent) not in struck_ids:
            continue
        if isinstance(node, Tag):
            struck_ids.add(id(node))
        elif type(node) is NavigableString:
            node.replace_with(markup.mark_struck(node))


class _Converter(MarkdownConverter):
    """Overrides table conversion, since markdownify drops a column next to a `rowspan` cell."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._cells: dict[int, str] = {}

    def convert_del(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Return `text` unchanged, because `_mark_struck_text` has already marked it."""
        return text

    convert_s = convert_del

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return markup.mark_superscript(text)

    def convert_sub(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return markup.mark_subscript(text)

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if not el.find_parent("tr") or not el.find_parent("table"):
            return f" {text} "
        self._cells[id(el)] = text
        return ""

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        rows = [self._pop_cells(row) for row in el.find_all("tr") if row.find_parent("table") is el]
        markdown = tables.render_table(rows, nested="table" in parent_tags)
        return f"\n\n{text.strip()}\n\n{markdown}\n\n" if text.strip() else f"\n\n{markdown}\n\n"

    def _pop_cells(self, row: Tag) -> list[tables.Cell]:
        return [
            tables.Cell(
                self._cells.pop(id(cell)),
                _parse_span(cell, "rowspan"),
                _parse_span(cell, "colspan"),
            )
            for cell in row.find_all(("td", "th"))
            if id(cell) in self._cells
        ]


def _parse_span(cell: Tag, attribute_name: str) -> int:
    value = str(cell.get(attribute_name, "")).strip()
    return min(int(value[:9]) or 1, _MAX_CELL_SPAN) if value.isdecimal() else 1
