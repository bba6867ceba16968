import pytest
from threadfold.core.text.terms import compute_rarities, extract_index_terms, extract_terms


@pytest.mark.parametrize(
    ("text", "variant"),
    [("Painted", "paintings"), ("café", "CAFE"), ("İstanbul", "istanbul"), ("ＡＢＣ", "abc")],
)
def test_case_accents_width_and_english_suffixes_are_ignored(text, variant):
    assert extract_terms(text) == extract_terms(variant) != []


def test_cjk_text_gives_bigrams_and_the_index_also_has_single_characters():
    assert extract_terms("会议室 ok") == ["会议", "议室", "ok"]
    assert {"会议", "室"} <= extract_index_terms("会议室")


def test_inflections_in_another_language_share_an_index_term():
    assert extract_index_terms("книга") & extract_index_terms("книги")


def test_english_text_has_no_foreign_forms():
    assert extract_index_terms("What about the trains?") == {"what", "about", "the", "train"}


def test_rarity_increases_from_function_words_to_unknown_words():
    function_word, noun, unknown_word = compute_rarities("the garden xylophonist").values()
    assert 0 < function_word < noun < unknown_word == 1
