import pytest
from threadfold.core.titles import derive_block_title, derive_title

FLAG = "\U0001f1f5\U0001f1f9"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Plan\n\tthe   trip ", "Plan the trip"),
        (" \n\u200b\0", ""),
        ("a\u202eb", "a b"),
        ("x" * 60, "x" * 60),
        ("word, " * 20, ("word, " * 10).rstrip(", ") + "…"),
        ("See " + "x" * 100, "See " + "x" * 55 + "…"),
        (FLAG * 70, FLAG * 59 + "…"),
        ("字" * 40 + "。" + "字" * 40, "字" * 40 + "…"),
    ],
    ids=["whitespace", "invisible", "bidi", "limit", "words", "long word", "graphemes", "chinese"],
)
def test_a_title_is_one_line_that_is_truncated_at_a_boundary(text, expected):
    assert derive_title(text) == expected


def test_a_block_title_is_the_start_of_the_first_line():
    assert derive_block_title("\n Prices \nTea: 3") == "Prices"
    assert derive_block_title("x" * 100) == "x" * 60
