import pytest
from threadfold.core.text import words


@pytest.mark.parametrize(
    ("raw_word", "cue"),
    [
        ("don’t", words.NEGATION),
        ("(Actually,", words.CHANGE),
        ("会议改到", words.CHANGE),
        ("Tuesday.", words.TIME),
        ("Lisbon", words.NAME),
        ("$5,000", words.NUMBER),
        ("parse_header", words.IDENTIFIER),
    ],
)
def test_a_word_has_its_cue(raw_word, cue):
    assert words.analyze_word(raw_word).cues & cue
    assert not words.analyze_word("table").cues & cue


@pytest.mark.parametrize("raw_word", ["The", "thanks!", "A" * 400])
def test_stop_words_and_encoded_data_have_no_terms(raw_word):
    assert words.analyze_word(raw_word).terms == {}


def test_a_path_has_the_term_of_its_base_name():
    assert words.analyze_word("src/app/main.py").terms == {"`main.py": 1}
    assert words.analyze_word("`main.py`,").terms == {"`main.py": 1}
