"""Columns of prose are read column by column, and tables row by row."""

from itertools import chain
from textwrap import wrap

import pytest
from pypdf.annotations import FreeText
from support.documents import FIXTURE_DIRECTORY, make_pdf
from threadfold.adapters.documents.pdf import parse_pdf

PARAGRAPHS = (
    "The orchard was planted by the first owners, who brought the trees over the pass on mules. "
    "Most of them still bear fruit, although the oldest pear has been hollow for many years.",
    "Pressing starts in the last week of September and goes on until the frost. Neighbours may "
    "bring their own apples, as long as they wash them first and take the pulp home again.",
    "Bottles are stored in the cellar under the barn, where it is cool all year. Visitors who want "
    "to see it should ask at the gate, and ought to bring a torch and a warm coat with them.",
)


def draw_columns(*columns, top=700, leadings=(13, 13, 13)):
    """Return a content stream that draws `columns` from the top row to the bottom row."""
    cells = sorted(
        (index * leading - top, 40 + column_index * 540 // len(columns), text)
        for column_index, (lines, leading) in enumerate(zip(columns, leadings, strict=False))
        for index, text in enumerate(lines)
        if text
    )
    return "".join(f"BT /F1 10 Tf {x} {-y} Td ({text}) Tj ET " for y, x, text in cells).encode()


def read_lines(stream, **options):
    return parse_pdf(make_pdf(stream, **options)).text.splitlines()


def test_columns_drawn_by_row_in_a_sample_file_are_read_by_column():
    text = " ".join(parse_pdf((FIXTURE_DIRECTORY / "columns-by-row.pdf").read_bytes()).text.split())
    assert text.startswith("The ferry leaves the north pier at seven each morning from April")
    assert "valid on the next crossing. The island museum opens at ten and closes at four." in text


@pytest.mark.parametrize("leadings", [(13, 13, 13), (12, 15, 13), (14, 12, 12)])
@pytest.mark.parametrize(("column_count", "width"), [(2, 48), (2, 30), (3, 32)])
def test_prose_is_read_by_column_for_any_leading(column_count, width, leadings):
    columns = [wrap(text, width) for text in PARAGRAPHS[:column_count]]
    assert read_lines(draw_columns(*columns, leadings=leadings)) == list(chain(*columns))


def test_headings_and_paragraph_breaks_stay_in_their_columns():
    first, second, third = (wrap(text, 48) for text in PARAGRAPHS)
    left, right = ["Trees", *first, "", *third], ["Cider", *second, "", *first]
    assert read_lines(draw_columns(left, right)) == list(filter(None, left + right))


def test_title_table_and_footer_keep_their_positions():
    left, right = (wrap(text, 48) for text in PARAGRAPHS[:2])
    title = "A title that is long enough to run across the gutter between both of the columns"
    stream = (
        draw_columns([title], top=715)
        + draw_columns(left, right)
        + draw_columns(["Pears", "Plums"], ["12", "30"], top=635)
        + draw_columns(["Page 1"], top=40)
    )
    assert read_lines(stream) == [title, *left, *right, "Pears 12", "Plums 30", "Page 1"]


def test_a_free_text_annotation_stays_in_its_column():
    left, right = (wrap(text, 48) for text in PARAGRAPHS[:2])
    note = FreeText(text="Check", rect=(560, 698, 600, 708))
    lines = read_lines(draw_columns(left, right), annotations=[note])
    assert lines == [*left, f"{right[0]} Check", *right[1:]]


TABLES = {
    "figures": [("Pears", "12"), ("Plums", "30"), ("Quinces", "4"), ("Apples", "118")],
    "sentences": [
        ("When does the shop open on Sundays?", "It opens at ten, and closes at two."),
        ("Can I pay for the cider by card?", "Yes, but only inside the main barn."),
        ("Are dogs allowed in the orchard?", "They are, if they stay on a lead."),
    ],
    "phrases": [
        ("Replace the seal of the press", "Workshop team, before the harvest"),
        ("Order more bottles and corks", "Office staff, by the end of May"),
        ("Paint the doors of the barn", "Volunteers, on any dry weekend"),
    ],
    "lowercase": [
        ("the motor does not start at all", "check the fuse in the main box"),
        ("the juice is cloudy and brown", "clean the cloths with hot water"),
        ("the belt slips under full load", "tighten the wheel by one turn"),
    ],
    "wrapped cells": [
        row
        for index in range(3)
        for row in zip(wrap(PARAGRAPHS[index], 48), wrap(PARAGRAPHS[index], 48), strict=True)
    ],
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_stay_in_row_order(name):
    rows = TABLES[name]
    assert read_lines(draw_columns(*zip(*rows, strict=True))) == list(map(" ".join, rows))
