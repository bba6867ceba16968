"""Struck text is written between `~~` in every document format."""

from io import BytesIO
from zipfile import ZipFile

import pytest
from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DictionaryObject, FloatObject, NameObject
from support.documents import (
    FIXTURE_DIRECTORY,
    make_docx_from_xml,
    make_pdf,
    make_pptx,
    make_xlsx,
    make_zip,
)
from threadfold.adapters.documents import html, office
from threadfold.adapters.documents.pdf import parse_pdf

# "not" spans x = 98.7 to 115.4, on the baseline y = 400.
SENTENCE = b"BT /F1 12 Tf 72 400 Td (may not keep) Tj ET "
SPREADSHEET = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def read_parts(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_struck_text_is_marked_in_sample_files():
    pdf_data, html_data, xlsx_data = (
        (FIXTURE_DIRECTORY / f"struck-text.{suffix}").read_bytes()
        for suffix in ("pdf", "html", "xlsx")
    )
    assert parse_pdf(pdf_data).text == "The tenant may ~~not~~ keep a dog."
    assert html.parse_html(html_data, None).text == "The fee is ~~90~~ 70 euros."
    assert office.parse_office(xlsx_data).text.endswith("| Ilse | 12 |\n| ~~Tomas~~ | ~~14~~ |")


@pytest.mark.parametrize("matrix", [b"", b"0 1 -1 0 600 0 cm ", b"0.5 0 0 0.5 9 9 cm "])
@pytest.mark.parametrize(
    ("drawing", "expected"),
    [
        (b"98.7 404 m 115.4 404 l S", "may ~~not~~ keep"),
        (b"98.7 403 16.7 0.7 re f", "may ~~not~~ keep"),
        (b"98.7 403 m 115.4 403 l 98.7 405 m 115.4 405 l S", "may ~~not~~ keep"),
        (b"72 404 m 95 404 l 119 404 m 145 404 l S", "~~may~~ not ~~keep~~"),
        (b"72 404 m 145 404 l S", "~~may not keep~~"),
        (b"98.7 398.5 m 115.4 398.5 l S", "may not keep"),
        (b"98.7 410 m 115.4 410 l S", "may not keep"),
        (b"98.7 397 16.7 14 re f", "may not keep"),
        (b"20 404 m 590 404 l S", "may not keep"),
    ],
    ids=[
        "line",
        "rectangle",
        "double",
        "subpaths",
        "words",
        "underline",
        "overline",
        "highlight",
        "gridline",
    ],
)
def test_only_pdf_rules_through_text_mark_it_as_struck(drawing, expected, matrix):
    assert parse_pdf(make_pdf(matrix + SENTENCE + drawing)).text == expected


def test_a_pdf_strikeout_annotation_marks_the_covered_text():
    annotation = DictionaryObject(
        {
            NameObject("/Subtype"): NameObject("/StrikeOut"),
            NameObject("/Rect"): ArrayObject(map(FloatObject, (70, 390, 150, 420))),
            NameObject("/QuadPoints"): ArrayObject(
                map(FloatObject, (98, 411, 116, 411, 98, 397, 116, 397))
            ),
        }
    )
    assert parse_pdf(make_pdf(SENTENCE, annotations=[annotation])).text == "may ~~not~~ keep"


def test_pdf_struck_right_to_left_line_stays_in_reading_order():
    writer = PdfWriter(clone_from=FIXTURE_DIRECTORY / "rtl.pdf")
    corners = ArrayObject(map(FloatObject, writer.pages[0].mediabox))
    annotation = {"/Subtype": "/StrikeOut", "/Rect": corners}
    writer.add_annotation(0, annotation)
    writer.write(file := BytesIO())

    lines = parse_pdf((FIXTURE_DIRECTORY / "rtl.pdf").read_bytes()).text.splitlines()
    assert parse_pdf(file.getvalue()).text.splitlines() == [f"~~{line}~~" for line in lines]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<s>a</s> b <strike>c </strike>d <del>e</del>", "~~a~~ b ~~c~~ d ~~e~~"),
        ('<del><i style="TEXT-DECORATION-LINE: underline line-through">a</i></del>', "*~~a~~*"),
        ('<div style="text-decoration:line-through"><p>a<p>b</div>c', "~~a~~\n\n~~b~~\n\nc"),
        ("<style>/* x */ .y, .c1{text-decoration:line-through}</style><p class=c1>a", "~~a~~"),
        (
            "<style>.c{text-decoration:line-through}p{text-decoration:none}</style><p class=c>a",
            "~~a~~",
        ),
        ("<style>p{text-decoration:line-through}.c{text-decoration:none}</style><p class=c>a", "a"),
        ("<style>p:hover,p::after,p[{text-decoration:line-through}</style><p>a", "a"),
        ('<s style="text-decoration:none">a</s>', "a"),
        ("<table><tr class=line-through><td>a<td>b</table>", "| ~~a~~ | ~~b~~ |\n| --- | --- |"),
    ],
)
def test_html_tags_and_css_mark_text_as_struck(source, expected):
    assert html.parse_html(source.encode(), None).text == expected


def test_xlsx_strikes_apply_to_formatted_values_merged_cells_and_rich_text():
    parts = read_parts(make_xlsx(merged="A3:B3", S={"A1": 1}))
    parts["xl/S.xml"] = parts["xl/S.xml"].replace(
        '<row r="1"><c r="A1"><v>1</v></c></row>',
        '<row r="1"><c r="A1" s="1"><v>0.5</v></c><c r="B1" s="2"><v>7</v></c>'
        '<c r="E1" s="1" t="s"><v>0</v></c></row>'
        '<row r="2"><c r="A2" t="s"><v>0</v></c><c r="B2" t="s"><v>1</v></c></row>'
        '<row r="3"><c r="A3" s="1"><v>1</v></c><c r="E3" s="1"><v>2</v></c></row>',
    )
    parts["xl/styles.xml"] = (
        f"<styleSheet {SPREADSHEET}><fonts><font/><font><strike/></font>"
        '<font><strike val="0"/></font></fonts><cellXfs><xf fontId="0"/>'
        '<xf fontId="1" numFmtId="9"/><xf fontId="2"/></cellXfs></styleSheet>'
    )
    parts["xl/sharedStrings.xml"] = (
        f"<sst {SPREADSHEET}><si><r><t>90</t></r><r><rPr/><t>/70</t></r></si>"
        "<si><r><t>a</t></r><r><rPr><strike/></rPr><t>b</t></r></si></sst>"
    )
    links = "".join(
        f'<Relationship Id="{kind}" Type="{RELATIONSHIPS}/{kind}" Target="{kind}.xml"/>'
        for kind in ("styles", "sharedStrings")
    )
    name = "xl/_rels/workbook.xml.rels"
    parts[name] = parts[name].replace("</Rel", f"{links}</Rel")

    assert office.parse_office(make_zip(parts)).text.splitlines()[2:] == [
        "| ~~50%~~ | 7 | ~~90~~/70 |",
        "| --- | --- | --- |",
        "| 90/70 | a~~b~~ |  |",
        "| ~~100%~~ | ~~100%~~ | ~~200%~~ |",
    ]


@pytest.mark.parametrize(
    ("strike", "expected"),
    [("sngStrike", "~~90~~ 70"), ("dblStrike", "~~90~~ 70"), ("noStrike", "90 70")],
)
def test_the_pptx_strike_attribute_marks_a_run(strike, expected):
    runs = f'</a:t></a:r><a:r><a:rPr strike="{strike}"/><a:t>90 </a:t></a:r><a:r><a:t>70'
    assert office.parse_office(make_pptx(runs)).text == f"# Slide 1\n\n{expected}"


def test_pptx_run_inherits_the_strike_of_its_text_box():
    style = '<a:lstStyle><a:lvl1pPr><a:defRPr strike="sngStrike"/></a:lvl1pPr></a:lstStyle>'
    parts = read_parts(make_pptx("90"))
    parts["ppt/slide1.xml"] = parts["ppt/slide1.xml"].replace("<a:p>", f"{style}<a:p>")
    assert office.parse_office(make_zip(parts)).text == "# Slide 1\n\n~~90~~"


@pytest.mark.parametrize("tag", ["strike", "dstrike"])
def test_docx_strike_properties_mark_a_run(tag):
    body = f"<w:p><w:r><w:rPr><w:{tag}/></w:rPr><w:t>90</w:t></w:r></w:p>"
    assert office.parse_office(make_docx_from_xml(body)).text == "~~90~~"
