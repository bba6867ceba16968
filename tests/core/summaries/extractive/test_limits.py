"""Invariants of the embedded summary for any input."""

import base64
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.summaries import (
    APRIL,
    CALLS,
    MARCH,
    SMALL_TALK,
    build_summary,
    make_chat,
    make_orders,
)
from threadfold.core.summaries.fidelity.report import check_fidelity
from threadfold.core.summaries.request import Source, SummaryRequest
from threadfold.core.tokens import count_tokens


@pytest.mark.parametrize("max_tokens", [1, 2, 5, 64])
@pytest.mark.parametrize("text", ["", " \n\t", "😀", "```", "语" * 500, "word " * 500])
def test_the_summary_is_never_blank(text, max_tokens):
    summary = build_summary(SummaryRequest(make_chat(text, text, text), max_tokens))
    assert summary.strip()
    assert count_tokens(summary) <= max_tokens


@pytest.mark.parametrize(
    "text",
    [
        "^" * 200_000,
        "a. " * 30_000,
        "- the same item\n" * 5000,
        "It is 1, " * 20_000,
        "f({\n" * 20_000,
        base64.b64encode(random.Random(1).randbytes(100_000)).decode(),
    ],
    ids=["carets", "dots", "items", "commas", "calls", "base64"],
)
def test_pathological_text_is_summarised(text):
    request = SummaryRequest([Source(1, "assistant", "assistant", text, MARCH, calls=CALLS)], 2000)
    summary = build_summary(request)
    assert 0 < count_tokens(summary) <= 2000
    assert check_fidelity(request, summary).unsupported == []


def test_the_summary_fills_max_tokens():
    assert 1900 < count_tokens(build_summary(SummaryRequest(make_orders(400), 2000))) <= 2000


def test_repeated_sentences_are_kept_once():
    summary = build_summary(
        SummaryRequest(make_chat(*["The build is green.", "Deploy at noon."] * 200), 900)
    )
    assert summary.count("The build is green.") == 1


def test_progress_rises_to_one_and_can_cancel():
    fractions = []
    build_summary(SummaryRequest(make_orders(3000), 5000), fractions.append)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert len(set(fractions)) > 15

    def raise_interrupt(fraction):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        build_summary(SummaryRequest(make_orders(10), 64), raise_interrupt)


def test_the_summary_is_independent_of_the_hash_seed():
    script = "from support.summaries import *; "
    script += "print(build_summary(SummaryRequest(make_chat(*SMALL_TALK) + make_orders(60), 300)))"
    summaries = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[3],
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    }
    assert len(summaries) == 1


FRAGMENTS = [
    *SMALL_TALK,
    *["\n", "\n\n", "```", "- ", "# ", "1. ", "user: ", "[8 May 2023]", " … ", "?", "    x = 1"],
    *["Actually, ", "It ", "uh ", "May ", "8 ", "OPS-12", "/srv/app.py", "Zurich ", "价格是35元。"],
    'run({"a": "b\\nc"})',
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=12), max_size=12).map("".join)
sources = st.builds(
    Source,
    seq=st.integers(1, 99),
    kind=st.sampled_from(["user", "assistant", "tool", "summary", "document"]),
    speaker=st.sampled_from(["user", "assistant", "Ana Lee", "Agent 7", ""]),
    text=texts,
    created_at=st.sampled_from([None, MARCH, APRIL]),
    calls=st.sampled_from([(), CALLS]),
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(sources, max_size=8), st.integers(1, 300), st.none() | texts)
def test_any_summary_fits_and_has_no_unsupported_details(sources, max_tokens, instructions):
    request = SummaryRequest(sources, max_tokens, instructions)
    summary = build_summary(request)
    assert summary.strip()
    assert count_tokens(summary) <= max_tokens
    assert check_fidelity(request, summary).unsupported == []
