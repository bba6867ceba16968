"""Tests of signed thinking blocks, against a mock of the validation in Anthropic's docs."""

import json

import pytest
from support.messages import make_assistant, make_chat, make_tool_call, make_tool_result, make_user
from support.prompts import (
    add_signed_thinking,
    apply_compaction,
    assert_thinking_is_bound,
    count_prompt_tokens,
)

BLOCKS = [
    {"type": "thinking", "thinking": "First…", "signature": "EqQBCgIYAhIM+/=="},
    {"type": "redacted_thinking", "data": "EmwKAhgBEgy3va3p"},
    {"type": "thinking", "thinking": "", "signature": "ErUBCkYIBBgC"},
]
TEXT = {"type": "text", "text": "Yes."}
# Pairs of a message and its expected form without thinking blocks.
FORMS = [
    (make_assistant("Yes.") | {"thinking_blocks": BLOCKS}, make_assistant("Yes.")),
    (make_assistant([*BLOCKS, TEXT]), make_assistant([TEXT])),
    (
        make_assistant("Yes.") | {"provider_specific_fields": {"thinking_blocks": BLOCKS, "n": 1}},
        make_assistant("Yes.") | {"provider_specific_fields": {"n": 1}},
    ),
    (make_assistant(None) | {"thinking_blocks": BLOCKS}, make_assistant("[thinking]")),
    (make_assistant("") | {"thinking_blocks": BLOCKS}, make_assistant("[thinking]")),
    (make_assistant(BLOCKS), make_assistant("[thinking]")),
    (make_assistant("thinking") | {"thinking_blocks": None},) * 2,
    (make_tool_call("a") | {"content": BLOCKS}, make_tool_call("a")),
]


def append_signed_reply(api, id, message=None):
    message = add_signed_thinking(message or make_assistant("Done."), api.get_prompt(id))
    return api.append(id, [message])[0]["id"]


def append_turns(api, id, count):
    for _ in range(count):
        api.append(id, [make_user("And the next thing, please?" + " More." * 10)])
        append_signed_reply(api, id)


def list_thinking_flags(api, id):
    """Validate the prompt, and return whether each assistant message has thinking blocks."""
    prompt = api.get_prompt(id)
    assert_thinking_is_bound(prompt)
    return ["thinking_blocks" in message for message in prompt if message["role"] == "assistant"]


def test_blocks_are_removed_from_the_prompt_but_not_from_stored_messages(api):
    full, stripped = (
        [make_user("Hi"), *forms, make_tool_result("a")] for forms in zip(*FORMS, strict=True)
    )
    id = api.create(full)
    assert json.dumps(api.get_prompt(id)) == json.dumps(full)
    api.edit(api.list_messages(id)[0]["id"], "Hello")
    assert api.get_prompt(id)[1:] == stripped[1:]
    stored = [message["chatMessage"] for message in api.list_messages(id)]
    assert json.dumps(stored[1:]) == json.dumps(full[1:])


def get_first_message_id(api, id):
    return api.list_messages(id)[0]["id"]


PREFIX_PRESERVING_CHANGES = {
    "title": lambda api, id: api.update(id, title="Renamed"),
    "window": lambda api, id: api.update(id, windowSize="FULL", windowMode="STEPPED"),
    "budget": lambda api, id: api.update(id, tokenBudget=200_000),
    "recall with nothing to recall": lambda api, id: api.update(id, recallTokens=500),
    "pin": lambda api, id: api.run_mutation("pinMessage", get_first_message_id(api, id)),
    "preview": lambda api, id: api.compact(id),
}
PREFIX_REWRITING_CHANGES = {
    "edit": lambda api, id: api.edit(get_first_message_id(api, id), "Other words"),
    "delete": lambda api, id: api.run_mutation(
        "deleteMessage", get_first_message_id(api, id), None
    ),
    "system prompt": lambda api, id: api.update(id, systemPrompt="Be brief."),
    "block": lambda api, id: api.add_block(id, content="Notes"),
    "compaction": lambda api, id: apply_compaction(api, id, keepRecent=2),
}


def test_blocks_are_kept_while_the_prompt_only_grows(api):
    id = api.create()
    for change in PREFIX_PRESERVING_CHANGES.values():
        append_turns(api, id, 1)
        change(api, id)
    assert list_thinking_flags(api, id) == [True] * 6


@pytest.mark.parametrize("change", PREFIX_REWRITING_CHANGES)
def test_a_change_removes_earlier_blocks_and_keeps_later_blocks(api, change):
    id = api.create()
    append_turns(api, id, 3)
    PREFIX_REWRITING_CHANGES[change](api, id)
    before = list_thinking_flags(api, id)
    assert before and not any(before)
    append_turns(api, id, 2)
    assert list_thinking_flags(api, id) == [*before, True, True]


def test_a_preview_excludes_the_blocks_that_it_will_remove_from_its_token_count(api):
    id = api.create()
    append_turns(api, id, 4)
    preview = api.compact(id, keepRecent=4)
    api.run_mutation("confirmCompaction", preview["id"])
    assert preview["promptTokensAfter"] == count_prompt_tokens(api.get_prompt(id))


def test_a_reply_in_progress_during_a_change_loses_its_blocks(api):
    id = api.create([*make_chat(6, words=20), make_user("Go")])
    in_flight = add_signed_thinking(make_tool_call("a"), api.get_prompt(id))
    apply_compaction(api, id, keepRecent=1)
    api.append(id, [in_flight, make_tool_result("a")])
    append_signed_reply(api, id)
    assert list_thinking_flags(api, id) == [False, True]


def test_blocks_are_removed_when_the_window_slides_and_not_restored_when_it_grows(api):
    id = api.create(windowSize="SHORT")
    append_turns(api, id, 5)
    assert list_thinking_flags(api, id) == [True] * 5
    append_turns(api, id, 2)
    assert list_thinking_flags(api, id) == [False] * 5
    api.update(id, windowSize="FULL")
    append_turns(api, id, 1)
    assert list_thinking_flags(api, id) == [False] * 7 + [True]


def test_a_stepped_window_keeps_the_blocks_written_since_its_last_step(api):
    id = api.create(windowSize="SHORT", windowMode="STEPPED")
    append_turns(api, id, 13)
    assert list_thinking_flags(api, id) == [False] * 5 + [True] * 3
    api.run_mutation("pinMessage", api.list_messages(id)[-3]["id"])
    assert list_thinking_flags(api, id) == [False] * 5 + [True] * 3
    api.run_mutation("pinMessage", get_first_message_id(api, id))
    assert list_thinking_flags(api, id) == [False] * 8


@pytest.mark.parametrize("extra_settings", [{}, {"windowSize": "FULL"}])
def test_blocks_after_a_truncated_result_are_not_restored_when_the_budget_grows(
    api, extra_settings
):
    id = api.create(
        [make_user("Go"), make_tool_call("a"), make_tool_result("a", "line " * 900)],
        tokenBudget=500,
    )
    append_signed_reply(api, id)
    context = api.get_context(id)
    assert context["tokens"] == count_prompt_tokens(context["chatMessages"]) <= 500
    assert list_thinking_flags(api, id) == [False, False]
    api.update(id, tokenBudget=5000, **extra_settings)
    assert list_thinking_flags(api, id) == [False, False]


def test_recalled_text_removes_blocks_even_after_recall_is_disabled(api):
    id = api.create(
        [make_user("The next thing is the roof."), *make_chat(5, words=20)], recallTokens=200
    )
    apply_compaction(api, id)
    append_turns(api, id, 2)
    assert api.get_context(id)["recalled"]
    assert list_thinking_flags(api, id) == [False, False]
    api.update(id, recallTokens=0)
    assert list_thinking_flags(api, id) == [False, False]


@pytest.mark.parametrize("folded", [False, True])
def test_a_late_result_removes_the_blocks_written_before_it(api, folded):
    id = api.create([make_user("Go"), make_tool_call("a"), *make_chat(4, words=20)])
    if folded:
        apply_compaction(api, id)
    append_turns(api, id, 1)
    assert list_thinking_flags(api, id)[-1]
    api.append(id, [make_tool_result("a")])
    assert not any(list_thinking_flags(api, id))
    append_signed_reply(api, id)
    assert list_thinking_flags(api, id)[-1]


def test_blocks_after_a_folded_request_are_removed_when_it_leaves_the_prompt(api):
    id = api.create([*make_chat(6, words=20), make_user("Go")])
    apply_compaction(api, id)
    for name in "ab":
        append_signed_reply(api, id, make_tool_call(name))
        api.append(id, [make_tool_result(name)])
    assert list_thinking_flags(api, id) == [False, True]
    append_signed_reply(api, id)
    assert list_thinking_flags(api, id) == [False] * 3
    append_turns(api, id, 1)
    assert list_thinking_flags(api, id) == [False] * 3 + [True]
