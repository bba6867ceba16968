"""Inline reasoning is never summarised, applied as a summary, or recalled."""

import pytest
from support.messages import make_assistant, make_ticket_chat, make_user
from support.model_server import Reply, get_prompt_text

REASONING = "<think>\nIt might be dock 90 at Harwich. Wait, no, that was closed in 2010.\n</think>"
CHAT = [
    message
    for number in range(6)
    for message in (
        make_user(f"Which dock takes crate {number}?"),
        make_assistant(f"{REASONING}\nCrate {number} goes to dock {3 * number + 1}."),
    )
]


@pytest.mark.parametrize("opening_tag", ["<think>\n", ""])
def test_inline_reasoning_is_excluded_from_a_model_summary(model_api, model, opening_tag):
    model.script = lambda _: Reply(f"{opening_tag}Was it dock 99?\n</think>\n\nSix crates left.")
    summary = model_api.compact(model_api.create(CHAT))["summary"]
    assert summary.startswith("Six crates left.") and "Harwich" not in summary
    assert "Harwich" not in get_prompt_text(model.requests[0])


def test_a_reply_that_is_only_reasoning_fails_the_compaction(model_api, model):
    model.script = lambda _: Reply("<think>\nWas it dock 99?")
    assert model_api.compact(model_api.create(CHAT))["error"]["code"] == "MODEL_FAILED"


def test_the_embedded_summary_and_its_fidelity_ignore_reasoning(api):
    compaction = api.compact(api.create(CHAT), "summary fidelity { missing { text } }")
    assert "goes to dock 16" in compaction["summary"] and "Harwich" not in str(compaction)


def test_recall_quotes_the_answer_and_a_users_literal_tag(api):
    literal = make_user("<think>My crate label is ZX-12.</think>")
    messages = [
        literal,
        *CHAT,
        *make_ticket_chat(40),
        make_user("Which dock takes crate 2, and its label?"),
    ]
    prompt = str(api.get_prompt(api.create(messages, windowSize="SHORT", recallTokens=1000)))
    assert "goes to dock 7" in prompt and "ZX-12" in prompt and "Harwich" not in prompt
