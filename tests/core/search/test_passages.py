import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.search_chunks import make_chunk
from threadfold.core.search.passages import split_passages
from threadfold.core.search.query import parse_query
from threadfold.core.tokens import count_tokens


def split_text(text, query=""):
    return split_passages(make_chunk(1, text), parse_query(query))


def test_a_short_message_is_one_passage_and_a_blank_one_has_none():
    [passage] = split_text("One. Two.")
    assert passage.is_whole
    assert split_text(" \n") == []


@pytest.mark.parametrize(
    "sentence",
    [
        "The van is here, so we load it. ",
        'She said, "load it now, please." ',
        "We know that 3! is six, and step 2. is next. ",
        "车到了，我们装货吧。",
        "बैठक कल है, सब लोग समय पर आइए। ",
    ],
)
def test_passages_end_at_sentence_ends(sentence):
    passages = split_text(sentence * 40)
    assert len(passages) > 1
    assert {passage.text.replace(sentence, "") for passage in passages} == {""}


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["word " * 30, "x" * 300, ". ", "\n\n", "会议" * 60, "。"])))
def test_passages_cover_the_text_in_order(fragments):
    text = "".join(fragments)
    covered = "".join(passage.text for passage in split_text(text))
    assert "".join(covered.split()) == "".join(text.split())


def test_truncation_keeps_the_match_and_whole_words():
    [passage] = split_text("lorem ipsum " * 20 + "the zebra " + "lorem ipsum " * 10, "zebra")
    truncated = passage.truncate_at_match(15).text
    assert count_tokens(truncated) <= 15
    assert set(truncated.split()) == {"lorem", "ipsum", "the", "zebra"}
    assert passage.truncate_at_match(500) is passage
