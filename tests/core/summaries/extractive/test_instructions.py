"""How instructions and pins affect the embedded summary."""

import json
import re
from pathlib import Path

import pytest
from support.summaries import SMALL_TALK, build_summary, make_chat
from threadfold.core.summaries.extractive.embedded import append_quotes
from threadfold.core.summaries.request import Background, Source, SummaryRequest

EXAMPLE = [
    Source(seq, message["role"], message["role"], message["content"] or "")
    for seq, message in enumerate(
        json.loads((Path(__file__).parents[4] / "web/example.json").read_bytes())["messages"]
    )
]
TICKET = r"\b[A-Z]{2,}-\d+"


@pytest.mark.parametrize("instructions", ["Focus on the fence.", "Don't leave out the fence"])
def test_instructions_prioritise_the_topics_that_they_name(instructions):
    sources = make_chat(
        "Ticket OPS-1182 is due on 4 May for Acme.", "Maria Chen owns OPS-77.", *SMALL_TALK
    )
    assert "fence" not in build_summary(SummaryRequest(sources, 45))
    assert "fence" in build_summary(SummaryRequest(sources, 45, instructions=instructions))


@pytest.mark.parametrize(
    "instructions",
    ["Leave out the password.", "Keep the bread, but do not mention passwords", "No passwords."],
)
def test_instructions_exclude_topics(instructions):
    sources = make_chat("I set a new password. It is hunter22.", "Okay.", *SMALL_TALK)
    summary = build_summary(SummaryRequest(sources, 300, instructions=instructions))
    assert "bread" in summary
    assert "password" not in summary
    assert "hunter22" not in summary


@pytest.mark.parametrize(
    ("instructions", "pattern"),
    [
        ("keep every ticket number", TICKET),
        ("Keep the tickets", TICKET),
        ("Preserve all numerical data and metrics", r"\d+"),
        ("keep every date", r"\d+ (?:March|April)"),
    ],
)
def test_an_instruction_never_drops_items_that_the_baseline_keeps(instructions, pattern):
    for max_tokens in range(100, 1500, 170):
        baseline = build_summary(SummaryRequest(EXAMPLE, max_tokens))
        focused = build_summary(SummaryRequest(EXAMPLE, max_tokens, instructions=instructions))
        assert set(re.findall(pattern, baseline)) <= set(re.findall(pattern, focused))


def test_references_in_the_format_of_a_named_one_are_kept():
    summary = build_summary(SummaryRequest(EXAMPLE, 450, instructions="keep every ticket number"))
    assert len(set(re.findall(TICKET, summary))) == 6


@pytest.mark.parametrize(
    ("instructions", "has_quotes"),
    [
        ("Please keep all figures and dates.", True),
        ("Keep the figures, and leave out anything private.", False),
        ("Keep money out of it.", False),
        ("Keep the figures. Write in German.", False),
        ("Ne mentionne pas le loyer.", False),
    ],
)
def test_quotes_are_appended_only_if_the_instructions_exclude_nothing(instructions, has_quotes):
    request = SummaryRequest(
        make_chat("The rent is 950 euros.", "Okay."), 200, instructions=instructions
    )
    assert ("950" in append_quotes(request, "They talked.")) == has_quotes


def test_pinned_text_is_not_repeated_in_the_summary():
    rule = "Never deploy Atlas on Friday after 15:00."
    sources = make_chat(rule, "Okay.", *SMALL_TALK)
    assert rule in build_summary(SummaryRequest(sources, 45))
    assert rule not in build_summary(
        SummaryRequest(sources, 45, background=Background(pins=[rule]))
    )
