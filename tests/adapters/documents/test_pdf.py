"""PDF layout analysis: superscripts, reading order and filled forms."""

import pytest
from pypdf.annotations import FreeText, Text
from support.documents import FIXTURE_DIRECTORY, make_pdf
from threadfold.adapters.documents.pdf import parse_pdf

LARGE_IMAGE = b"q 400 0 0 400 100 100 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q "


def extract_fixture(name):
    return parse_pdf((FIXTURE_DIRECTORY / name).read_bytes()).text


def extract_from_operators(operators, matrix=b"1 0 0 1 72 400", **options):
    return parse_pdf(
        make_pdf(b"BT /F1 12 Tf " + matrix + b" Tm " + operators + b" ET", **options)
    ).text


def test_a_footnote_marker_or_an_exponent_stays_separate_from_a_number():
    assert (
        extract_fixture("footnote.pdf")
        == "The fee is $450^1 a year, for 10^6 calls.\n^1 Before tax."
    )


@pytest.mark.parametrize(
    "matrix", [b"1 0 0 1 72 400", b"0 1 -1 0 300 72"], ids=["level", "sideways"]
)
@pytest.mark.parametrize(
    ("operators", "text"),
    [
        (b"(10) Tj /F1 8 Tf 4 Ts (-3) Tj /F1 12 Tf 0 Ts (5) Tj", "10^-3 5"),
        (b"(450) Tj 5 Ts (2) Tj 0 Ts ( each) Tj", "450^2 each"),
        (b"(2) Tj /F1 8 Tf 4 Ts (n+1) Tj", "2^(n+1)"),
        (b"(H) Tj /F1 8 Tf -2 Ts (2) Tj /F1 12 Tf 0 Ts (O) Tj", "H2O"),
        (b"(12) Tj /F1 8 Tf (34) Tj", "1234"),
        (b"(12) Tj 0.4 Ts (34) Tj", "1234"),
    ],
)
def test_only_superscripts_are_marked(operators, text, matrix):
    assert extract_from_operators(operators, matrix) == text


def test_a_column_of_digits_is_not_joined_into_one_number():
    assert extract_from_operators(b"(1) Tj 0 -13 Td (2) Tj 0 -13 Td (3) Tj") == "1\n2\n3"


def test_right_to_left_text_is_in_reading_order_and_plain_letters():
    assert extract_fixture("rtl.pdf").splitlines() == [
        "الإيجار 950 دينار لمدة 12 شهرا فقط",
        "שכר הדירה הוא 4200 שקלים למשך 12 חודשים",
        "יש לשלוח את הטופס אל Acme Ltd עד יום שני",
    ]


@pytest.mark.parametrize("name", ["chromium.pdf", "libreoffice.pdf"])
def test_a_printed_web_page_or_document_yields_its_original_text(name):
    text = extract_fixture(name)
    for expected in (
        "$450^1 a year, for 10^6 calls, 10^-3 m^2, H2O, 101_2, the 1st, 2024.^12 Next 😀",
        "^1 20 days before tax.",
        "السلام عليكم، لا يوجد خصم (15%) في عام ٢٠٢٤. الله",
        'שכר הדירה הוא 4,200.50 שקלים (כולל מע"מ) למשך 12 חודשים.',
        "مَرْحَبًا بِكُمْ",
        "טלפון 03-1234567 בתאריך 12/03/2026",
        "He said שלום עולם to 3 people.",
    ):
        assert expected in text


def test_a_form_has_each_value_beside_its_label():
    assert (
        extract_fixture("form.pdf") == "Claimant: Ines Varga\nAmount claimed: 1,840.00\nUrgent: [x]"
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (b"/V /Yes/AS/Yes", b"/V /Off/AS/Off", "Urgent: [ ]"),
        (b"160 665 360 683", b"160 565 360 583", "Urgent: [x]\namount: 1,840.00"),
        (b"160 635 360 653", b"030 635 045 653", "[x] Urgent:"),
        (b"/F 4/P 3 0 R/FT/Tx/T(c", b"/F 2/P 3 0 R/FT/Tx/T(c", "Claimant:\n"),
    ],
    ids=["unticked", "no label beside it", "before its label", "hidden"],
)
def test_form_values_follow_field_state_position_and_visibility(before, after, expected):
    assert (
        expected
        in parse_pdf((FIXTURE_DIRECTORY / "form.pdf").read_bytes().replace(before, after)).text
    )


def test_a_field_above_the_baseline_of_its_label_is_on_the_same_line():
    assert extract_fixture("libreoffice-form.pdf").splitlines()[1:] == [
        "Name: Zoe Varga Urgent [x]",
        "[ ] Cash [x] Card Bergen",
    ]


def test_free_text_annotations_and_comments_are_extracted():
    annotations = [
        FreeText(text="Ines", rect=(120, 395, 200, 412)),
        Text(text="Sure?", rect=(0, 0, 9, 9)),
    ]
    assert (
        extract_from_operators(b"(Name:) Tj", annotations=annotations)
        == "Name: Ines\n[Comment: Sure?]"
    )


def test_a_large_image_or_a_page_of_vector_graphics_has_a_placeholder():
    file = make_pdf(LARGE_IMAGE + b"BT /F1 12 Tf 72 720 Td (Sales) Tj ET", b"0 0 m 90 90 l S")
    assert parse_pdf(file).text == (
        "Sales\n[An image on page 1 was not read.]\n\n"
        "[Page 2 has no text. What is drawn on it was not read.]"
    )
