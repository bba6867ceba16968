"""The fingerprints and heuristics that identify a chat."""

import pytest
from support.messages import make_assistant, make_system, make_user
from threadfold.core.fingerprints import (
    HistoryFingerprints,
    are_system_prompts_similar,
    is_wrapped_in_template,
)

HISTORY = [make_user("Hi"), make_assistant("Hello."), make_user("More")]


def test_a_stored_answer_is_found_after_the_client_trims_it():
    stored = HistoryFingerprints("group", None, HISTORY[:1]).hash_new_answer(
        make_assistant("<think>Greet.</think>\nHello.\n")
    )
    fingerprints = HistoryFingerprints("group", None, HISTORY)
    assert fingerprints.list_answer_ends() == [2]
    assert stored == [fingerprints.hash_prefix(2), fingerprints.hash_answers(2)]


def test_only_the_answer_fingerprint_is_unchanged_by_a_rewrite():
    original = HistoryFingerprints("group", None, HISTORY)
    rewritten = original._replace(messages=[make_user("Hey"), make_system("Noon."), HISTORY[1]])
    assert original.hash_answers(2) == rewritten.hash_answers(3)
    assert original.hash_prefix(2) != rewritten.hash_prefix(3)


def test_groups_and_owners_have_distinct_fingerprints():
    scopes = [("a", None), ("b", None), ("a", "ann"), ("a", "bo")]
    assert len({HistoryFingerprints(*scope, HISTORY).hash_prefix(2) for scope in scopes}) == 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<sources>The lease.</sources>\nWhen is rent due?", True),
        ("Question: When is rent due?", True),
        ("When is rent due?\n\nBe brief.", True),
        ("When is rent due, and how much is it?", False),
        ("Question: When is the deposit due?", False),
    ],
)
def test_a_template_is_distinguished_from_an_edit(text, expected):
    assert is_wrapped_in_template(text, "When is rent due?") == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [("You are a helpful assistant. It is 10:05.", True), ("Write a title.", False), (None, False)],
)
def test_system_prompts_that_differ_only_in_a_time_are_similar(second, expected):
    first = "You are a helpful assistant. It is 09:00."
    assert are_system_prompts_similar(first, second) == expected
