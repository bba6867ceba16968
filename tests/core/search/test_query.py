import pytest
from threadfold.core.search.query import (
    FORM_WEIGHT,
    QueryTerm,
    parse_dates,
    parse_query,
    score_match,
)


def list_terms(query):
    return [query_term.term for query_term in query]


def test_terms_are_sorted_by_rarity_without_function_words():
    assert list_terms(parse_query("What is the name of the xylophonist?")) == [
        "xylophonist",
        "name",
    ]


def test_a_query_of_only_function_words_keeps_them():
    assert set(list_terms(parse_query("Who is she?"))) == {"who", "is", "she"}


def test_a_long_query_is_limited_and_keeps_the_question_after_pasted_text():
    pasted = " ".join(f"item{number}" for number in range(5000))
    terms = list_terms(parse_query(f"{pasted} Which house is cheap?"))
    assert len(terms) == 28
    assert {"hous", "cheap"} <= set(terms)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What did I say on 8th of May 2023?", ["§5", "§5§8", "§2023"]),
        ("March 2", ["§3", "§3§2"]),
        ("2026-03-02", ["§3", "§3§2", "§2026"]),
        ("3月2日", ["§3", "§3§2"]),
        ("in May", ["§5"]),
        ("May I ask about port 8080?", []),
    ],
)
def test_dates_become_date_terms(text, expected):
    assert list_terms(parse_dates(text)) == expected


def test_a_foreign_form_scores_less_than_the_term():
    query = [QueryTerm("buch", ("~buch",), 2), QueryTerm("van", (), 3)]
    assert score_match(query, {"buch", "~buch", "van"}) == 5
    assert score_match(query, {"~buch"}) == 2 * FORM_WEIGHT < 2
    assert score_match(query, {"car"}) == 0
