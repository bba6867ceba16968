"""Tests of Word, Excel and PowerPoint conversion, and of the table rendering shared with HTML."""

import random

import pytest
from support.documents import FIXTURE_DIRECTORY, make_docx_from_xml, make_pptx, make_xlsx
from threadfold.adapters.documents import html, tables
from threadfold.adapters.documents.office import parse_office
from threadfold.core.errors import InvalidInput, LimitExceeded


def extract_fixture(name):
    return parse_office((FIXTURE_DIRECTORY / name).read_bytes()).text


def make_run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def make_list_item(level, list_id=1):
    properties = f'<w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/>'
    return f"<w:p><w:pPr><w:numPr>{properties}</w:numPr></w:pPr>{make_run('x')}</w:p>"


def make_numbering(*levels, overrides=""):
    definitions = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="{start}"/><w:numFmt w:val="{number_format}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for level, (number_format, text, start) in enumerate(levels)
    )
    return (
        f'<w:abstractNum w:abstractNumId="0">{definitions}</w:abstractNum>'
        f'<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
        f'<w:num w:numId="2"><w:abstractNumId w:val="0"/>{overrides}</w:num>'
    )


def extract_list_labels(body, definitions):
    lines = parse_office(make_docx_from_xml(body, numbering=definitions)).text.splitlines()
    return [line.strip().removesuffix(" x") for line in lines if line]


def test_a_merged_cell_is_repeated_in_each_row_that_it_covers():
    assert extract_fixture("merged.docx").splitlines()[2:] == [
        "| Loft | 2 | 0 |",
        "| Loft | 1 | 3 |",
    ]


def test_a_web_pages_merged_and_nested_cells_keep_their_columns():
    page = b"""<table><caption>Rooms</caption><tr><th colspan=3>May
        <tr><td rowspan=2>Loft<td colspan=2>a|b<tr><td>1<td><table><tr><td>2<td>3</table></table>"""
    assert html.parse_html(page, None).text == (
        "Rooms\n\n| May |  |  |\n| --- | --- | --- |\n"
        "| Loft | a\\|b | a\\|b |\n| Loft | 1 | 2 / 3 |"
    )


def test_every_row_of_any_table_is_as_wide_as_the_first():
    generator = random.Random(3)
    for _ in range(200):
        spans = [(generator.randint(1, 3), generator.randint(1, 3)) for _ in range(9)]
        rows = [[tables.Cell("a", *span) for span in spans[start::4]] for start in range(4)]
        assert len({line.count("|") for line in tables.render_table(rows).splitlines()}) == 1


def test_html_formulas_and_superscripts_stay_separate_from_adjacent_text():
    page = b"""2<sup>n</sup> $4<span style="vertical-align: super">1</span>
        <math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> <math alttext="x^2"><mi>x</mi></math>"""
    assert html.parse_html(page, None).text.split() == ["2^n", "$4^1", "[Equation]", "$x^2$"]


def test_clauses_are_numbered_as_word_shows_them():
    numbered = [line.strip() for line in extract_fixture("clauses.docx").splitlines()]
    assert [line for line in numbered if line[:1].isdigit()] == [
        "1. Rent",
        "2. Deposit",
        "2.1 It is returned in 14 days.",
        "3. Notice",
    ]


def test_each_list_level_has_its_own_number_format_and_restarts():
    levels = make_numbering(
        ("upperRoman", "Article %1", 4), ("lowerLetter", "(%2)", 1), ("lowerRoman", "%3.", 8)
    )
    body = "".join(map(make_list_item, [0, 1, 1, 2, 2, 0, 1]))
    assert extract_list_labels(body, levels) == [
        "Article IV",
        "(a)",
        "(b)",
        "viii.",
        "ix.",
        "Article V",
        "(a)",
    ]


def test_lists_of_one_definition_share_a_counter_unless_one_restarts():
    body = make_list_item(0) + make_list_item(0, 2) + make_list_item(0, 2)
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    assert extract_list_labels(body, make_numbering(("decimal", "%1.", 1))) == ["1.", "2.", "3."]
    assert extract_list_labels(body, make_numbering(("decimal", "%1.", 1), overrides=restart)) == [
        "1.",
        "1.",
        "2.",
    ]


SUPERSCRIPT = '<w:vertAlign w:val="superscript"/>'
FRACTION = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
CHECKED_BOX = (
    '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:checked/></w:checkBox>'
    '</w:ffData></w:fldChar></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
)


@pytest.mark.parametrize(
    ("following", "text"),
    [
        (make_run("1", SUPERSCRIPT) + make_run("2", SUPERSCRIPT), "^12"),
        (make_run("1", '<w:rStyle w:val="Up"/>'), "^1"),
        (make_run("1", '<w:position w:val="8"/>'), "^1"),
        (make_run("2", '<w:position w:val="-1.5pt"/>'), "_2"),
        (make_run(" or ") + make_run("9", '<w:position w:val="1"/>'), " or 9"),
        (f"<m:oMath>{FRACTION}</m:oMath>", r"$\frac{1}{2}$"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B3"/></w:r>', "≥"),
        ('<w:r><w:sym w:font="Webdings" w:char="F021"/></w:r>', "[Symbol]"),
        ('<w:r><w:commentReference w:id="7"/></w:r>', " [Comment: Too much]"),
        ('<w:r><w:footnoteReference w:id="2"/></w:r>', "[^fn2]\n\n[^fn2]: Net"),
        (CHECKED_BOX, "[x]"),
        (f"<w:del><w:r><w:delText>0</w:delText></w:r></w:del><w:ins>{make_run('9')}</w:ins>", "9"),
    ],
    ids=lambda value: value[-12:],
)
def test_inline_elements_are_kept_and_stay_separate_from_a_preceding_number(following, text):
    file = make_docx_from_xml(
        f"<w:p>{make_run('$450')}{following}</w:p>",
        styles=f'<w:style w:type="character" w:styleId="Up"><w:rPr>{SUPERSCRIPT}</w:rPr></w:style>',
        comments=f'<w:comment w:id="7"><w:p>{make_run("Too much")}</w:p></w:comment>',
        footnotes=f'<w:footnote w:id="2"><w:p>{make_run("Net")}</w:p></w:footnote>'
        * ("fn2" in text),
    )
    assert parse_office(file).text == f"$450{text}"


def test_a_page_header_appears_once_and_an_embedded_document_has_a_placeholder():
    file = make_docx_from_xml("<w:altChunk/>", header=f"<w:p>{make_run('Draft')}</w:p>")
    assert parse_office(file).text == "[An embedded document was not read.]\n\n[Page header: Draft]"


def test_a_workbook_has_every_sheet_with_values_as_shown_and_dates_in_one_order():
    text = extract_fixture("libreoffice.xlsx")
    for expected in ("7.5%", "$1,840.50", "2026-03-04", "00501", "0.15", "#DIV/0!", "4.20 €"):
        assert f"| {expected} | x |" in text
    assert text.startswith("## Costs\n\n| Title |  |  |  |\n")
    assert "[Comment: cell note]" in text
    assert text.endswith(
        "## Hid (hidden)\n\n| secret |\n| --- |\n\n"
        "## Merged\n\n| Room | N |\n| --- | --- |\n| Loft | 1 |\n| Loft | 2 |"
    )


def test_a_sheet_after_an_empty_sheet_keeps_its_name():
    assert parse_office(make_xlsx(Empty={}, Data={"A1": 1})).text == "## Data\n\n| 1 |\n| --- |"


def test_an_uncalculated_formula_has_a_placeholder():
    assert (
        "| 2 | [Not calculated: =A1*2] |"
        in parse_office(make_xlsx(S={"A1": 2, "B1": "=A1*2"})).text
    )


def test_the_cell_limit_ignores_empty_rows_and_columns():
    file = make_xlsx(S={"A1": 1, "XFD1": 2, "XFD1048576": 3}, merged="A1:XFC1048576")
    assert parse_office(file).text == "## S\n\n| 1 | 2 |\n| --- | --- |\n| 1 | 3 |"
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    diagonal = {f"A{letters[n // 26 % 26]}{letters[n % 26]}{n + 1}": 1 for n in range(2000)}
    with pytest.raises(LimitExceeded, match="250,000 cells"):
        parse_office(make_xlsx(S=diagonal))


def test_a_presentation_has_every_slide_with_its_notes_tables_and_charts():
    text = extract_fixture("libreoffice.pptx")
    assert text.startswith("# Slide 1\n\n## Q3\n\n- Rev $450^1\n")
    for expected in (
        "Notes: Say this\n\n# Slide 2",
        "| N | 1.5 |",
        "[Image: p.png]",
        "| 10 | 21 |",
    ):
        assert expected in text
    assert text.endswith("grouped\n\n# Slide 3\n\n# Slide 4 (hidden)\n\n## hidden")


def test_slides_are_in_presentation_order():
    assert parse_office(make_pptx("One", "Two")).text == "# Slide 1\n\nOne\n\n# Slide 2\n\nTwo"


@pytest.mark.parametrize(
    "file", [make_xlsx(S={}), make_pptx(), make_docx_from_xml("")], ids=["xlsx", "pptx", "docx"]
)
def test_an_empty_file_is_refused(file):
    with pytest.raises(InvalidInput, match="is empty"):
        parse_office(file)
