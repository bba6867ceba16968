"""Converting a Word document, including its page headers, footers and comments."""

import re
from string import ascii_lowercase

from ....core.errors import InvalidInput
from ..markup import format_checkbox, format_placeholder
from .markdown import render_document
from .numbering import merge_lists
from .package import (
    SCRIPT_MARKERS,
    Element,
    Package,
    append_child,
    extract_element_text,
    get_attribute,
    get_local_name,
    remove_element,
)

_PRESERVE_SPACE = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}
_HEADING = re.compile("Heading([1-9])")
_SHORT_NUMBER = re.compile(r"[-+\u2212]?\d[\d,]{0,4}\s*")
_ONLY_IMAGES = re.compile(r"(\s*\[Image[^\]]*\])+\s*")
# The meaningful characters of Word's two symbol fonts, keyed by their code in the font.
_SYMBOLS = {
    "Symbol": dict(zip("abdlmpsDSW-£³¹±´¸»°®", "αβδλμπσΔΣΩ−≤≥≠±×÷≈°→", strict=True)),
    "Wingdings": dict(zip("üûþý¨oàè", "✓✗☑☒☐☐→→", strict=True)),
}


def read_docx(package: Package) -> str:
    main = package.main_part
    body = package.parse_part(main)
    styles = {
        get_attribute(style, "styleId"): style
        for tree in package.parse_related_parts(main, "styles")
        for style in tree.iter("{*}style")
    }
    comments = {
        get_attribute(comment, "id"): extract_element_text(comment)
        for tree in package.parse_related_parts(main, "comments")
        for comment in tree
    }
    for tree in (body, *package.parse_related_parts(main, "footnotes", "endnotes")):
        _replace_special_elements(tree, comments)
        _mark_scripts(tree, styles)
        _mark_headings(tree, styles)
    for numbering in package.parse_related_parts(main, "numbering"):
        merge_lists(body, numbering, styles)
    headers_and_footers = dict.fromkeys(
        format_placeholder(f"Page {kind}", text)
        for kind in ("header", "footer")
        for tree in package.parse_related_parts(main, kind)
        if (text := extract_element_text(tree)) and not text.isdigit()
    )
    text = render_document(package.convert_package("docx"))
    if _ONLY_IMAGES.fullmatch(text):
        raise InvalidInput(
            "the document is scanned: it contains only images. Run it through OCR first."
        )
    return "\n\n".join(filter(None, [text, *headers_and_footers]))


def _replace_special_elements(tree: Element, comments: dict[str, str]) -> None:
    for element in list(tree.iter("{*}sym", "{*}noBreakHyphen", "{*}commentReference", "{*}ruby")):
        match get_local_name(element):
            case "sym":
                code = chr(int(get_attribute(element, "char") or "0", 16) & 0xFF)
                text = _SYMBOLS.get(get_attribute(element, "font"), {}).get(code, "[Symbol]")
            case "commentReference":
                text = " " + format_placeholder(
                    "Comment", comments.get(get_attribute(element, "id"))
                )
            case "ruby":
                text = "".join(map(extract_element_text, element.iter("{*}rubyBase")))
            case _:
                text = "-"
        _insert_text_before(element, text)
        remove_element(element)
    for field_start in list(tree.iter("{*}fldChar")):
        if value := _get_field_value(field_start):
            _insert_text_before(field_start, value)
    for embedded in list(tree.iter("{*}altChunk")):
        paragraph = append_child(embedded, "p")
        append_child(append_child(paragraph, "r"), "t", "[An embedded document was not read.]")
        embedded.addprevious(paragraph)


def _insert_text_before(element: Element, text: str) -> None:
    element.addprevious(append_child(element, "t", text))


def _get_field_value(field_start: Element) -> str:
    """Return the state of a checkbox or drop-down field, which Word does not store as text."""
    if (checkbox := field_start.find("{*}ffData/{*}checkBox")) is not None:
        states = checkbox.findall("{*}checked") or checkbox.findall("{*}default")
        return format_checkbox(
            bool(states) and get_attribute(states[0], "val") not in ("0", "false", "off")
        )
    if choices := field_start.findall("{*}ffData/{*}ddList/{*}listEntry"):
        selected_index = int(
            get_attribute(field_start.find("{*}ffData/{*}ddList/{*}result"), "val") or 0
        )
        return "".join(
            get_attribute(choice, "val") for choice in choices[selected_index : selected_index + 1]
        )
    return ""


def _mark_scripts(tree: Element, styles: dict[str, Element]) -> None:
    for text in tree.iter(str(tree.tag).removesuffix(get_local_name(tree)) + "t"):
        text.attrib.update(_PRESERVE_SPACE)
        if (properties := next(text.itersiblings("{*}rPr", preceding=True), None)) is None:
            continue
        style = styles.get(get_attribute(properties.find("{*}rStyle"), "val"))
        alignment = properties.find("{*}vertAlign")
        if alignment is None and style is not None:
            alignment = style.find("{*}rPr/{*}vertAlign")
        if mark_script := SCRIPT_MARKERS.get(
            get_attribute(alignment, "val") or _infer_alignment(text)
        ):
            text.text = mark_script(text.text or "")


def _infer_alignment(text: Element) -> str:
    """Return "superscript" or "subscript" for a short number with a vertical offset, or "".

    Offsets on other text are ignored, because they usually only adjust the layout.
    """
    run = text.getparent()
    if (
        run is None
        or not (offset := _get_vertical_offset(run))
        or not _SHORT_NUMBER.fullmatch(text.text or "")
    ):
        return ""
    previous_run = next(run.itersiblings("{*}r", preceding=True), None)
    if (
        previous_run is None
        or _get_vertical_offset(previous_run) == offset
        or not "".join(previous_run.itertext())[-1:].strip()
    ):
        return ""
    return "superscript" if offset > _get_vertical_offset(previous_run) else "subscript"


def _get_vertical_offset(run: Element) -> float:
    return float(get_attribute(run.find("{*}rPr/{*}position"), "val").rstrip(ascii_lowercase) or 0)


def _mark_headings(tree: Element, styles: dict[str, Element]) -> None:
    """Set the outline level of built-in heading styles, which generated files often omit."""
    for style in list(tree.iter("{*}pStyle")):
        name = get_attribute(style, "val")
        if name not in styles and (heading := _HEADING.fullmatch(name)):
            level = dict.fromkeys(style.keys(), str(int(heading[1]) - 1))
            style.addnext(append_child(style, "outlineLvl", None, **level))
