"""Tests of the content that the embedded summary retains from typical conversations."""

import json
import re
from pathlib import Path

import pytest
from support import agent_run, formats
from support.messages import make_assistant, make_dialogue, make_tool_result, make_user

EXAMPLE = json.loads((Path(__file__).parents[2] / "web/example.json").read_bytes())["messages"]
RULE = "never run a statement that writes or locks on production"
SIZES = pytest.mark.parametrize("size", ["SMALL", "MEDIUM", "LARGE"])
BEFORE = make_dialogue(
    [
        "How many chairs do we need?",
        "With 64 guests and two spare tables, order 72 chairs. The hall lends 40, so hire the "
        "other 32 from the school.",
        "What about the music?",
        "The quartet can play from 18:00 to 19:30. After that a playlist is enough, and the hall "
        "has its own speakers.",
    ]
)
AFTER = make_dialogue(
    [
        "And parking?",
        "There are 25 spaces behind the hall. The rest can use the library car park, which is "
        "free in the evening.",
        "Who does the flowers?",
        "Marta offered to bring dahlias from her garden. She needs eight vases and about an hour "
        "to set them out.",
    ]
)


def make_sql_step(id, query, result):
    function = {"name": "sql", "arguments": json.dumps({"q": query})}
    calls = [{"id": id, "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        make_tool_result(id, result),
    ]


def compact_example(api, size="SMALL", **options):
    return api.compact(api.create(EXAMPLE), size=size, **options)


@SIZES
def test_a_plan_is_kept_with_the_reply_that_cancels_it(api, size):
    plan = [
        "Email all 64 guests the menu from Bistro Verde tonight.",
        "I will draft the email to the 64 guests with the Bistro Verde menu and send it tonight.",
        "Hold off on that.",
        "Sure.",
    ]
    summary = api.compact(api.create([*BEFORE, *make_dialogue(plan), *AFTER]), size=size)["summary"]
    assert "Hold off on that." in summary
    assert summary.rfind("Bistro Verde") < summary.index("Hold off")


@SIZES
def test_a_tool_call_is_kept_with_its_refusal(api, size):
    messages = [
        make_user("Tidy up the staging database before the demo."),
        *make_sql_step("a", "SELECT count(*) FROM orders_old", "48211"),
        make_assistant("orders_old has 48211 stale rows."),
        *make_sql_step("b", "DROP TABLE orders_old", "The user declined this action."),
        make_assistant("All right."),
        *make_sql_step("c", "VACUUM sessions", "VACUUM"),
        make_assistant("I vacuumed sessions, which went from 900 MB to 120 MB."),
        *BEFORE,
        *AFTER,
        make_user("What is left to tidy?"),
    ]
    summary = api.compact(api.create(messages), size=size)["summary"]
    rejected = "sql(q=DROP TABLE orders_old) → The user declined this action."
    assert rejected in summary or (size == "SMALL" and "DROP" not in summary)


def test_the_users_request_outranks_text_sent_with_anthropic_tool_results(api):
    request = "Please rename the orders table to purchases, and update every query that reads it."
    call = {"type": "tool_use", "id": "a", "name": "grep", "input": {"pattern": "orders"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "db/schema.sql:14"}
    text = "Reminder: 3 tasks are overdue. Never edit ledger.py. The sandbox expires on 4 May."
    reminder = {"type": "text", "text": text}
    id = api.create([*BEFORE, *AFTER, make_user(request)])
    messages = [{"role": "assistant", "content": [call]}, make_user([result, reminder])]
    formats.append_items(api, id, messages, "ANTHROPIC")
    assert request in api.compact(id, maxTokens=50)["summary"]


def test_agent_findings_are_retained_through_fifty_compactions(api):
    id, steps = api.create(tokenBudget=32_000), list(agent_run.generate_steps())
    for start in range(0, len(steps), 6):
        api.append(
            id, [message for step in steps[start : start + 6] for message in step], fields="id"
        )
        summary = api.compact(id, "summary", autoConfirm=True)["summary"]

    expected = [text for _, text in sorted((agent_run.USER_MESSAGES | agent_run.NOTES).items())]
    assert sorted(expected, key=summary.index) == expected
    calls = [step[-2]["tool_calls"][0]["function"] for step in steps]
    edited = {json.loads(c["arguments"])["path"] for c in calls if c["name"] == "edit_file"}
    assert set(re.findall(r"edit_file\(path=(\S+),", summary)) == edited
    assert re.findall(r"\d+ failed, \d+ passed", summary) == ["0 failed, 200 passed"]
    assert "test_backoff" not in summary


@SIZES
def test_the_example_keeps_the_users_rule_and_the_corrected_date(api, size):
    preview = compact_example(api, size)
    assert RULE in preview["summary"]
    assert "The cutover is now Tuesday 24 March" in preview["summary"]
    assert preview["warnings"] == []


@pytest.mark.parametrize(
    ("instructions", "pattern"),
    [
        ("Keep the numerical data.", r"\d[\d,.:]*"),
        ("Focus on deadlines", r"March|April|\w+day\b"),
        ("Preserve the action items", r"\bI will|\bmust|needs? to|ha(?:ve|s) to|still open"),
        ("Keep the decisions", r"(?i)recommend|agree|approved|it is\."),
        ("Keep all code.", "```"),
    ],
)
def test_a_common_instruction_selects_more_items_of_its_kind(api, instructions, pattern):
    # A smaller summary is already full of figures, and none is given up for another.
    max_tokens = 1400 if "numerical" in instructions else 600
    baseline = compact_example(api, maxTokens=max_tokens)
    focused = compact_example(api, maxTokens=max_tokens, instructions=instructions)
    before, after = (
        len(re.findall(pattern, preview["summary"])) for preview in (baseline, focused)
    )
    assert after > 1.2 * before
    assert RULE in focused["summary"]
    assert focused["warnings"] == []


@pytest.mark.parametrize(
    ("instructions", "phrase"),
    [
        ("Focus on business outcomes.", "business outcomes"),
        ("Favour technical decisions", "technical decisions"),
        ("Keep the dates, and write it in French.", "write it in French"),
        ("Leave out the gossip", "the gossip"),
    ],
)
def test_an_instruction_that_needs_a_model_causes_a_warning(api, instructions, phrase):
    [warning] = compact_example(api, instructions=instructions)["warnings"]
    assert f'follow "{phrase}".' in warning
    assert "needs a model" in warning


@SIZES
def test_a_list_of_prohibitions_is_kept_completely(api, size):
    forbidden = "The following are forbidden:\n- alcohol\n- upgrades\n- gifts\n- family travel"
    prose = " ".join(f"Office {n} in Bergen opened in {2000 + n} with {n} desks." for n in range(9))
    id = api.create()
    blocks = [
        api.add_block(id, title=title, content=content)["id"]
        for title, content in (("Travel", f"{prose}\n\n{forbidden}"), ("Offices", prose))
    ]
    assert forbidden in api.compact(id, size=size, blockIds=blocks)["summary"]


def test_an_empty_summary_is_never_auto_confirmed(api):
    picture = [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]
    id = api.create([make_user(picture)] * 4)

    rejected = api.compact(id, autoConfirm=True)
    assert (rejected["status"], rejected["error"]["code"]) == ("FAILED", "NOTHING_TO_COMPACT")
    assert len(api.list_messages(id)) == 4

    preview = api.compact(id)
    assert preview["status"] == "READY"
    assert "is empty" in preview["warnings"][0]
