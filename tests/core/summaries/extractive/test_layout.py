"""Formatting the embedded summary, and parsing it again."""

import re
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st
from support.summaries import (
    APRIL,
    MARCH,
    build_summary,
    make_chat,
    make_tool_step,
    summarize_at_every_size,
)
from threadfold.core.summaries.parsing import parse_summary
from threadfold.core.summaries.request import Source, SummaryRequest


def test_code_keeps_its_line_breaks():
    code = "```python\ndef retry(job):\n    for attempt in range(3):\n        job.run()\n```"
    sources = [
        *make_chat("How do I retry?", f"Use this:\n{code}"),
        *make_tool_step(
            "write", {"path": "app/retry.py", "text": "import time\nDELAY = 5"}, "Saved."
        ),
    ]
    summary = build_summary(SummaryRequest(sources, 200))
    assert code in summary
    assert "write(path=app/retry.py, …) → Saved.\n```\nimport time\nDELAY = 5\n```" in summary


def test_a_comment_does_not_split_unfenced_code():
    code = "limit = read_limit()\n# Make sure that the limit is set\ntry:\n    check(limit)"
    assert code in build_summary(SummaryRequest([Source(1, "document", "Notes", code)], 100))


def test_disfluencies_are_removed_only_from_english():
    english = build_summary(SummaryRequest(make_chat("Um, the the case is uh made of rubber."), 64))
    assert english.endswith("user: the case is made of rubber.")
    portuguese = build_summary(SummaryRequest(make_chat("Comprei um carro em Lisboa."), 64))
    assert portuguese == "[2026-03-02]\nuser: Comprei um carro em Lisboa."


def test_summarising_an_embedded_summary_is_idempotent():
    sources = [
        Source(
            1,
            "user",
            "Ana Silva",
            "I moved to Porto in 2019.\nNote: my visa ends.\n- in 2027",
            MARCH,
        ),
        Source(2, "assistant", "assistant", "Run this:\n```sh\nvisa check\nuser: root\n```", MARCH),
        Source(3, "user", "Ben", "My sister opened a clinic in Leeds.", APRIL),
        Source(4, "user", "Ben", "Her clinic has 12 beds.", APRIL),
    ]
    first = build_summary(SummaryRequest(sources, 500))
    earlier = Source(5, "summary", "user", first, datetime(2027, 1, 1, tzinfo=UTC))
    assert build_summary(SummaryRequest([earlier], 500)) == first


def test_a_models_markdown_keeps_each_fact_under_its_date():
    facts = {
        "### 2 March 2026": "- Ana chose Postgres 16. She ruled out MySQL.",
        "9 April 2026:": "- Ben opened ticket OPS-1182.",
    }
    text = "## Goal\nMove the shop to a new database.\n\n" + "\n\n".join(
        map("\n".join, facts.items())
    )
    summaries = summarize_at_every_size([Source(1, "summary", "user", text, APRIL)])
    assert summaries[-1] == text
    for summary in summaries:
        assert "Postgres" not in summary or "### 2 March 2026\n- Ana" in summary
        assert "OPS-1182" not in summary or "9 April 2026:\n- Ben" in summary


def test_a_partial_list_has_an_ellipsis_and_no_heading_is_empty():
    items = [f"- Crate {n} holds the {thing}" for n, thing in enumerate(["lamp", "rug", "vase"])]
    text = "\n".join(["## Packed", *items, "## Sold", "The sofa went to Ana for 80."])
    for summary in summarize_at_every_size([Source(1, "document", "Move", text)]):
        kept = [item for item in items if item in summary]
        assert ("- …" in summary) == (0 < len(kept) < len(items))
        assert ("## Packed" in summary) == bool(kept)
        assert ("## Sold" in summary) == ("sofa" in summary)


def test_a_summary_of_release_0_1_0_keeps_its_dates_and_speakers():
    old = (
        "[2 March 2026]\nuser: I live in Porto. … My visa ends in 2027.\n\n"
        "tool:\n```\n3 failed in 0.8s\n```\n\n[9 April 2026, open request]\nuser: Renew it."
    )
    assert build_summary(SummaryRequest([Source(1, "summary", "summary", old)], 200)) == (
        "[2 March 2026]\nuser: I live in Porto.\n My visa ends in 2027.\n"
        "tool: result → 3 failed in 0.8s\n\n[9 April 2026]\nuser: Renew it."
    )


TEMPLATES = [
    "The code is {}.",
    "Note: {} stays",
    "1. **Cost**: {} euros",
    "- Owner: {}",
    "### Plan\nShip {} today.",
    "| id | n |\n|---|---|\n| {} | 2 |",
    "```\nuser: {}\n```",
    "[{}]",
    "> Quoted: {}",
]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["user", "assistant", "Ana Lee"]),
            st.lists(st.sampled_from(TEMPLATES), min_size=1, max_size=3),
        ),
        max_size=6,
    ),
    st.integers(40, 300),
)
def test_every_line_keeps_its_speaker_however_often_it_is_compacted(messages, max_tokens):
    sources = [
        Source(
            seq,
            "assistant" if speaker == "assistant" else "user",
            speaker,
            "\n".join(template.format(f"KEY-{seq}-{n}") for n, template in enumerate(templates)),
        )
        for seq, (speaker, templates) in enumerate(messages)
    ]
    for token_limit in (max_tokens, max_tokens - 10, max_tokens - 20):
        summary = build_summary(SummaryRequest(sources, token_limit))
        for _, (speaker, text) in parse_summary(summary):
            assert {messages[int(seq)][0] for seq in re.findall(r"KEY-(\d)", text)} <= {speaker}
        sources = [Source(0, "summary", "summary", summary)]
