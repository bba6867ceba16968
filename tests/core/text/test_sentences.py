import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadfold.core.text.punctuation import SENTENCE_END, TERMINATORS
from threadfold.core.text.sentences import (
    MAX_SEGMENT_LENGTH,
    split_clauses,
    split_long_text,
    split_sentences,
)


@pytest.mark.parametrize(
    "sentences",
    [
        ["It works.", "Does it?", "Yes!"],
        ['She said "stop."', "We stopped."],
        ["Ask Dr. Okafor, e.g. on Monday.", "It costs 4.50 at example.com."],
        ["1. Pack the van.", "Then drive."],
        ["هل وصلت؟", "نعم."],
        ["बैठक कल है।", "ठीक है।"],
    ],
)
def test_a_line_is_split_only_at_sentence_ends(sentences):
    assert list(split_sentences(" ".join(sentences))) == sentences


def test_cjk_sentences_need_no_space_and_keep_their_closing_marks():
    sentences = ["他说“好。”", "真的吗？！", "是的。"]
    assert list(split_sentences("".join(sentences))) == sentences


@pytest.mark.parametrize("terminator", TERMINATORS)
def test_the_pattern_matches_every_terminator(terminator):
    assert re.findall(SENTENCE_END, f"a{terminator} b") == [terminator]


def test_only_a_long_sentence_is_split_into_clauses():
    fact = "I signed the lease for Mill Lane on 3 May at 950 a month,"
    question = "can you help me work out what else there is to think about?"
    assert split_clauses(f"{fact} {question}") == [fact, question]
    assert split_clauses(f"{fact} can you help?") == [f"{fact} can you help?"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["word ", "x" * 450, ". ", ", ", "。", "Dr. ", '"', "3"])))
def test_splitting_drops_only_spaces(fragments):
    text = "".join(fragments)
    for split in (split_sentences, split_clauses, split_long_text):
        assert "".join(split(text)).replace(" ", "") == text.replace(" ", "")
    assert all(len(part) <= MAX_SEGMENT_LENGTH for part in split_long_text(text))
