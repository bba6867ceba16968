"""Converting a PowerPoint presentation: numbered slides with their notes and comments."""

from lxml import etree

from ..markup import format_placeholder, mark_struck, mark_subscript, mark_superscript
from .markdown import render_blocks
from .package import Element, Package, append_child, extract_element_text, get_attribute

# anydoc concatenates slides, so each slide gets a first text box with this sentinel.
_SLIDE_SENTINEL = "\ufdd3"


def read_pptx(package: Package) -> str:
    slide_parts = package.find_related_parts(package.main_part, "slide")
    slide_ids = package.parse_part(package.main_part).iterfind("{*}sldIdLst/{*}sldId")
    heading_suffixes = [
        _prepare_slide(package, slide_parts[get_attribute(slide, "id")]) for slide in slide_ids
    ]
    if not heading_suffixes:
        return ""
    paragraphs: list[str] = []
    slide_number = 0
    for block in package.convert_package("pptx").blocks:
        text = render_blocks([block])
        if _SLIDE_SENTINEL in text:
            slide_number += 1
            paragraphs.append(f"# Slide {slide_number}{heading_suffixes[slide_number - 1]}")
        elif block.kind == "block_quote":
            paragraphs.append(f"Notes: {render_blocks(block.blocks or [])}")
        elif text:
            paragraphs.append(text)
    return "\n\n".join(paragraphs)


def _prepare_slide(package: Package, part: str) -> str:
    """Rewrite the slide `part` for anydoc, and return the suffix of its heading."""
    slide = package.parse_part(part)
    for tree in (slide, *package.parse_related_parts(part, "notesSlide")):
        for properties in tree.iterfind(".//{*}rPr[@baseline]"):
            offset = float(properties.get("baseline", "").rstrip("%"))
            for text in properties.itersiblings("{*}t") if offset else ():
                text.text = (mark_superscript if offset > 0 else mark_subscript)(text.text or "")
        _mark_struck_runs(tree)
    for shapes in slide.iterfind("{*}cSld/{*}spTree"):
        shapes.insert(0, _append_text_box(shapes, _SLIDE_SENTINEL))
        for comments in package.parse_related_parts(part, "comments"):
            for comment in comments:
                _append_text_box(
                    shapes,
                    format_placeholder(
                        "Comment", extract_element_text(comment) or comment.findtext("{*}text")
                    ),
                )
    return " (hidden)" if slide.get("show") in ("0", "false") else ""


def _mark_struck_runs(tree: Element) -> None:
    """Mark struck runs. A run without `strike` inherits it from its text box's list style."""
    for body in tree.iter("{*}txBody"):
        for paragraph in body.iterfind("{*}p"):
            level = next((int(item.get("lvl", 0)) for item in paragraph.iterfind("{*}pPr")), 0)
            defaults = body.findall(f"{{*}}lstStyle/{{*}}lvl{level + 1}pPr/{{*}}defRPr[@strike]")
            for run in paragraph.iterchildren("{*}r", "{*}fld"):
                styles = run.findall("{*}rPr[@strike]") or defaults
                if styles and styles[0].get("strike") != "noStrike":
                    for text in run.iterfind("{*}t"):
                        text.text = mark_struck(text.text or "")
        # Otherwise anydoc would mark some of the runs a second time.
        etree.strip_attributes(body, "strike")


def _append_text_box(shapes: Element, text: str) -> Element:
    box = append_child(shapes, "sp")
    drawing = str(etree.QName(shapes).namespace).replace("presentationml", "drawingml")
    paragraph = etree.SubElement(append_child(box, "txBody"), f"{{{drawing}}}p")
    append_child(append_child(paragraph, "r"), "t", text)
    return box
