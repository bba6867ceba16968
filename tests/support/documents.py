"""Small, real PDF and Office files."""

from io import BytesIO
from itertools import groupby
from pathlib import Path
from string import ascii_uppercase
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "files"
# Passed instead of a page's text to create a page that contains only an image.
SCANNED_PAGE = object()

_INLINE_IMAGE = b"BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI"
_FONT = {
    "/Type": "/Font",
    "/Subtype": "/Type1",
    "/BaseFont": "/Helvetica",
    "/Encoding": "/WinAnsiEncoding",
}
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_OFFICE = "http://schemas.openxmlformats.org"
_RELATIONSHIPS = f"{_OFFICE}/officeDocument/2006/relationships"


def make_pdf(*pages, password=None, annotations=()):
    """Return a PDF of `pages`, each a text or a content stream, with `annotations` on the last."""
    writer = PdfWriter()
    font = _make_dictionary({key: NameObject(value) for key, value in _FONT.items()})
    for text in pages:
        page = writer.add_blank_page(612, 792)
        page[NameObject("/Resources")] = _make_dictionary(
            {"/Font": _make_dictionary({"/F1": font})}
        )
        stream = DecodedStreamObject()
        stream.set_data(_INLINE_IMAGE if text is SCANNED_PAGE else _make_content_stream(text))
        page.replace_contents(stream.flate_encode())
    for annotation in annotations:
        writer.add_annotation(len(pages) - 1, annotation)
    if password is not None:
        writer.encrypt(password, owner_password="owner", algorithm="AES-128")
    file = BytesIO()
    writer.write(file)
    return file.getvalue()


def make_docx(*paragraphs, heading=None, table=()):
    body = _make_paragraph(heading, '<w:pStyle w:val="Heading1"/>') if heading else ""
    body += "".join(map(_make_paragraph, paragraphs))
    if table:
        rows = ("".join(f"<w:tc>{_make_paragraph(cell)}</w:tc>" for cell in row) for row in table)
        body += "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"
    return make_docx_from_xml(body)


def make_docx_from_xml(body, **parts):
    """Return a DOCX with the XML `body`, and `parts` such as `numbering` and `comments`."""
    namespaces = f'xmlns:w="{_WORD}" xmlns:m="{_OFFICE}/officeDocument/2006/math"'
    files = {
        f"word/{kind}.xml": f"<w:{kind} {namespaces}>{xml}</w:{kind}>"
        for kind, xml in parts.items()
    }
    return make_zip(
        {
            "word/document.xml": f"<w:document {namespaces}><w:body>{body}</w:body></w:document>",
            "word/_rels/document.xml.rels": _make_relationships(
                (kind, f"{kind}.xml") for kind in parts
            ),
            **files,
        }
    )


def make_xlsx(merged=None, **sheets):
    """Return an XLSX whose `sheets` map ordered addresses to numbers or to "=" formulas."""
    namespaces = f'xmlns="{_OFFICE}/spreadsheetml/2006/main" xmlns:r="{_RELATIONSHIPS}"'
    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    entries = (f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>' for n, name in enumerate(sheets))
    files = {
        f"xl/{name}.xml": f"<worksheet {namespaces}>"
        f"<sheetData>{_make_rows(cells)}</sheetData>{merges}</worksheet>"
        for name, cells in sheets.items()
    }
    return make_zip(
        {
            "_rels/.rels": _make_relationships([("officeDocument", "xl/workbook.xml")]),
            "xl/workbook.xml": f"<workbook {namespaces}>"
            f"<sheets>{''.join(entries)}</sheets></workbook>",
            "xl/_rels/workbook.xml.rels": _make_relationships(
                ("worksheet", f"{name}.xml") for name in sheets
            ),
            **files,
        }
    )


def _make_rows(cells):
    def make_cell(address):
        value = str(cells[address])
        content = f"<f>{value[1:]}</f>" if value.startswith("=") else f"<v>{value}</v>"
        return f'<c r="{address}">{content}</c>'

    rows = groupby(cells, lambda address: address.lstrip(ascii_uppercase))
    return "".join(
        f'<row r="{number}">{"".join(map(make_cell, row))}</row>' for number, row in rows
    )


def make_pptx(*slides):
    """Return a PPTX whose slide parts are numbered in reverse, as after reordering the slides."""
    namespaces = (
        f'xmlns:p="{_OFFICE}/presentationml/2006/main" xmlns:r="{_RELATIONSHIPS}" '
        f'xmlns:a="{_OFFICE}/drawingml/2006/main"'
    )
    names = [f"slide{number}.xml" for number in range(len(slides), 0, -1)]
    entries = "".join(f'<p:sldId id="{256 + n}" r:id="r{n}"/>' for n in range(len(slides)))
    files = {
        f"ppt/{name}": f"<p:sld {namespaces}><p:cSld><p:spTree><p:sp><p:txBody>"
        f"<a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp></p:spTree></p:cSld></p:sld>"
        for name, text in zip(names, slides, strict=True)
    }
    deck = f"<p:presentation {namespaces}><p:sldIdLst>{entries}</p:sldIdLst></p:presentation>"
    return make_zip(
        {
            "_rels/.rels": _make_relationships([("officeDocument", "ppt/presentation.xml")]),
            "ppt/presentation.xml": deck,
            "ppt/_rels/presentation.xml.rels": _make_relationships(
                ("slide", name) for name in names
            ),
            **files,
        }
    )


def _make_relationships(targets):
    links = "".join(
        f'<Relationship Id="r{number}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets)
    )
    return f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{links}</Relationships>'


def make_zip(files, method=ZIP_DEFLATED):
    file = BytesIO()
    with ZipFile(file, "w", method, compresslevel=1) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return file.getvalue()


def _make_dictionary(entries):
    return DictionaryObject({NameObject(key): value for key, value in entries.items()})


def _make_content_stream(text):
    if isinstance(text, bytes):
        return text
    return f"BT /F1 12 Tf 72 720 Td <{text.encode('cp1252').hex()}> Tj ET".encode()


def _make_paragraph(text, style=""):
    return f"<w:p><w:pPr>{style}</w:pPr><w:r><w:t>{escape(text)}</w:t></w:r></w:p>"
