"""Tool records in the embedded summary."""

import json

import pytest
from support.summaries import make_tool_step
from threadfold.core.summaries.extractive.embedded import append_quotes, summarize_sources
from threadfold.core.summaries.request import Source, SummaryRequest
from threadfold.core.tokens import count_tokens

SOURCE = "\n".join(f"function f{n}() {{\n  throw new Error('invalid');\n}}" for n in range(40))
PASSING_TESTS = "\n".join(f"PASS suite_{n} in {n} ms" for n in range(80))


def make_undated_step(*arguments):
    return make_tool_step(*arguments, created_at=None)


def summarize_steps(*steps, max_tokens=2000):
    return summarize_sources(
        SummaryRequest([source for pair in steps for source in pair], max_tokens)
    ).text


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "record"),
    [
        ("Read", {"file_path": "a.ts", "offset": 9}, SOURCE, "Read(file_path=a.ts) → (120 lines)"),
        ("sh", {"cmd": "git show"}, SOURCE, "sh(cmd=git show) → (120 lines)"),
        ("Edit", {"path": "Makefile", "old": "a", "new": "b"}, "ok", "Edit(path=Makefile, …) → ok"),
        (
            "sh",
            {"command": "npm test", "description": "Run the tests"},
            f"{PASSING_TESTS}\nTests: 2 failed, 78 passed\nTime: 3 s\nRan all suites.",
            "Tests: 2 failed, 78 passed",
        ),
        (
            "sh",
            {"cmd": "make"},
            json.dumps({"stdout": f"{SOURCE}\nld: error: no such symbol", "exit_code": 2}),
            "sh(cmd=make) → … ld: error: no such symbol | exit_code: 2",
        ),
        (
            "apply_patch",
            "*** Begin Patch\n*** Update File: src/cart.ts\n@@\n-old\n+useRef(null)",
            "Done",
            "apply_patch(*** Begin Patch src/cart.ts, …) → Done\n```\n+useRef(null)\n```",
        ),
        (
            "get_order",
            {"id": "A-17"},
            '{"status": "shipped", "tracking": {"code": "ZX91"}}',
            "get_order(id=A-17) → status: shipped | code: ZX91",
        ),
        ("sh", {"cmd": "git push"}, "Abgelehnt.", "sh(cmd=git push) → Abgelehnt."),
    ],
)
def test_a_call_and_its_outcome_are_one_line(tool, arguments, result, record):
    summary = summarize_steps(make_undated_step(tool, arguments, result))
    assert summary.endswith(record)
    assert (
        summarize_sources(SummaryRequest([Source(1, "summary", "summary", summary)], 2000)).text
        == summary
    )


def test_only_a_commands_latest_result_is_kept():
    runs = [
        make_undated_step("sh", {"command": "pytest", "description": label}, label)
        for label in "ABC"
    ]
    assert summarize_steps(*runs) == "tool: sh(command=pytest) → C"


def test_a_failed_edit_does_not_supersede_a_successful_edit():
    edits = [
        make_undated_step("edit", {"path": "a.py"}, result)
        for result in ("Error 1", "Saved", "Error 2")
    ]
    assert summarize_steps(*edits).splitlines() == [
        "tool: edit(path=a.py, …) → Saved",
        "tool: edit(path=a.py, …) → Error 2",
    ]


def test_narration_is_dropped_in_any_language_and_findings_are_kept():
    finding = "Der Fehler liegt in mod_3.py: Der Schlüssel ist falsch."
    texts = [*(f"Ich schaue mir mod_{n}.py an." for n in range(3)), finding, "Let me open it."]
    steps = [
        make_undated_step("read", {"path": f"mod_{n}.py"}, SOURCE, text)
        for n, text in enumerate(texts)
    ]
    assistant_lines = [
        line for line in summarize_steps(*steps).splitlines() if line.startswith("assistant")
    ]
    assert assistant_lines == [f"assistant: {finding}"]


def test_raw_output_is_not_used_to_fill_the_budget():
    log = "\n".join(f"request {n} from host_{n * 7} took {n % 90} ms" for n in range(10_000))
    user_message = Source(0, "user", "user", "Find out why checkout is slow.")
    request = SummaryRequest(
        [user_message, *make_undated_step("logs", {"service": "checkout"}, log)], 8000
    )
    assert count_tokens(summarize_sources(request).text) < 100
    assert append_quotes(request, "It is slow.").endswith(f"]\nuser: {user_message.text}")
    assert "host_" not in append_quotes(request, "It is slow.")


@pytest.mark.parametrize("lines", [5, 200])
def test_a_repeated_line_is_shown_once(lines):
    summary = summarize_steps(make_undated_step("fetch", {"id": 1}, "line of code\n" * lines))
    assert summary.count("line of code") == 1


def test_a_long_json_result_shows_its_content_and_not_only_its_status():
    result = {"status": "success", "owner": "Ines", "points": [{"v": n} for n in range(99)]}
    assert "owner: Ines | v: 0 | …" in summarize_steps(
        make_undated_step("query", {"q": "up"}, json.dumps(result))
    )


def test_findings_and_edits_are_retained_through_fifty_compactions_of_similar_results():
    notes = {
        3: "The retry wrapper leaks.",
        20: "A larger pool did not help.",
        40: "Billing is left.",
    }
    points = json.dumps([{"time": n, "value": n * n} for n in range(60)])
    summary, expected = "", []
    for n in range(50):
        sources = [Source(0, "summary", "summary", summary)]
        sources += make_undated_step("metrics", {"query": f"conns_{n}"}, points, notes.get(n, ""))
        expected += [notes[n]] if n in notes else []
        if n % 5 == 0:
            sources += make_undated_step(
                "ApplyDiff", {"target": f"svc/f{n}.go", "diff": "@@\n+a"}, "ok"
            )
            sources += make_undated_step("save", {"filename": f"doc{n}.md", "text": "x"}, "saved")
            expected += [f"ApplyDiff(target=svc/f{n}.go, …)", f"save(filename=doc{n}.md, …)"]
        summary = summarize_sources(SummaryRequest(sources, 520)).text
    assert sorted(expected, key=summary.index) == expected
    assert summary.count("metrics(") <= 3
