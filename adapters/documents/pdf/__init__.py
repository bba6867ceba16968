"""Extracting the text layer and form values of a PDF, page by page."""

from pypdfium2 import PdfDocument, PdfiumError, PdfPage, raw

from ....core.errors import InvalidInput
from ..text import Document, build_document, check_length
from .annotations import read_annotations
from .characters import TextPage
from .lines import render_page
from .rules import find_rules, find_strikeout_boxes

# Images that cover more than this fraction of a page are content rather than logos.
_MIN_IMAGE_AREA = 0.1


def parse_pdf(data: bytes) -> Document:
    document = _open_document(data)
    pages: list[str] = []
    length = image_page_count = 0
    for number, page in enumerate(document, 1):
        text = _extract_page_text(page)
        if not text and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
            image_page_count += 1
            text = f"[Page {number} is an image, and was not read.]"
        elif not text and any(page.get_objects([raw.FPDF_PAGEOBJ_PATH])):
            text = f"[Page {number} has no text. What is drawn on it was not read.]"
            image_page_count += 1
        elif _has_large_image(page):
            text += f"\n[An image on page {number} was not read.]"
        page.close()
        if text:
            pages.append(text)
            check_length(length := length + len(text))
    if image_page_count and image_page_count == len(pages):
        raise InvalidInput("the PDF is scanned: its pages are images. Run it through OCR first.")
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        pages.append("[This is an XFA form, whose fields were not read.]")
    return build_document("\n\n".join(pages))


def _open_document(data: bytes) -> PdfDocument:
    try:
        document = PdfDocument(data)
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InvalidInput("the PDF is encrypted. Save a copy without the password.") from None
        raise
    document.init_forms()
    return document


def _extract_page_text(page: PdfPage) -> str:
    characters = TextPage(page.get_textpage())
    if characters.rotation != page.get_rotation():  # PDFium would put its words out of order.
        page.set_rotation(characters.rotation)
        characters = TextPage(page.get_textpage())
    strikeout_boxes = list(find_strikeout_boxes(page, characters))
    text = render_page(
        characters, read_annotations(page), find_rules(page, characters), strikeout_boxes
    )
    if characters.lacks_unicode_mapping():
        text += "\n[This page's font does not name its letters, so they may be wrong.]"
    return text


def _has_large_image(page: PdfPage) -> bool:
    width, height = page.get_size()
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return area > _MIN_IMAGE_AREA * width * height
