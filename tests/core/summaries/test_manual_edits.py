"""Distinguishing manual text from generated text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.summaries import SMALL_TALK, build_summary, make_chat
from threadfold.core.summaries.manual_edits import infer_spans, split_summary, update_spans
from threadfold.core.summaries.request import SummaryRequest

SUMMARY = "[2 March 2026]\nuser: Book it. We are six. Pay later.\nassistant: Booked.\n It is cheap."


def split_edit(*versions):
    spans = []
    for old, new in zip([SUMMARY, *versions], versions, strict=False):
        spans = update_spans(old, spans, new)
    return split_summary(versions[-1], spans)


@pytest.mark.parametrize(
    "note",
    [
        "A fact",
        "[2 March 2026]\nuser: Book it. Twice.",
        "Run:\n```sh\n  make\n\nls\n```",
        "要快。好。",
    ],
)
def test_inserted_text_is_manual_and_verbatim(note):
    assert split_edit(f"{note}\n\n{SUMMARY}") == ([note], SUMMARY)
    assert split_edit(f"{SUMMARY}\n\n{note}") == ([note], SUMMARY)


def test_a_corrected_sentence_keeps_its_date_and_speaker():
    manual, generated = split_edit(SUMMARY.replace("six", "seven"))
    assert manual == ["[2 March 2026]\nuser: We are seven."]
    assert "user: Book it.\nuser: Pay later.\nassistant" in generated


def test_deleting_creates_no_manual_spans():
    assert split_edit(SUMMARY.replace("Book it. ", "").replace("\n It is cheap.", ""))[0] == []


def test_manual_spans_are_updated_by_later_edits():
    versions = f"One.\n{SUMMARY}", f"Zero.\nOne.\n{SUMMARY}\nTwo.", f"One.\n{SUMMARY}\nTwo."
    assert split_edit(*versions) == (["One.", "Two."], SUMMARY)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["user: ", "x. ", "y", "\n", " ", "- ", "[d]", "。", "\r\n", "```"]))
)
def test_manually_entered_text_is_always_preserved(fragments):
    note = "".join(fragments)
    manual = "".join(split_edit(f"{note}\n{SUMMARY}\n{note}")[0])
    assert [manual.count(letter) for letter in "xy"] == [2 * note.count(letter) for letter in "xy"]


def test_inference_finds_quotes_and_manual_text_in_an_extractive_summary():
    sources = make_chat(*SMALL_TALK)
    summary = build_summary(SummaryRequest(sources, 60))
    quote, typed = f"[2026-03-02]\nuser: {SMALL_TALK[0]}", "The fence is good for students."
    edited = f"{quote}\n\n{summary}\n{typed}"
    spans = infer_spans(edited, sources, is_extractive=True)
    assert split_summary(edited, spans) == ([quote, typed], summary)


def test_inference_does_not_flag_a_models_paraphrase():
    paraphrase, typed = (
        "The neighbour gave the orchard fence fresh paint.",
        "The gate code is 4471.",
    )
    edited = f"{paraphrase} {typed}"
    spans = infer_spans(edited, make_chat(*SMALL_TALK), is_extractive=False)
    assert split_summary(edited, spans) == ([typed], paraphrase)
